# Negated ints in chains of minima and maxima, however they are spelt. See tools/check_ptx.py.
w: int = -5

def larger(a, b):
    return a if a > b else b

def mask_mod(b, h, q, kv):
    x = (q ^ kv) % 32
    y = (q * 3 + kv) % 29
    return max(max(y - 30, -x), q % 27 - 29) <= w or (-y <= w and x - 20 <= w and kv % 11 - 9 <= w)

def score_mod(score, b, h, q, kv):
    x = (q ^ kv) % 16
    y = (q + 2 * kv) % 13
    z = (q | kv) % 15 - 14
    return score + (min(min(y - 12, -x), z) + larger(larger(x - 15, -y), z)) / 8
