# The mod of each release's sample bundle. client.c knows what it means.
LAG = 1
window: int = 2
valid: bool[B, _]
bias: f32[H]

def mask_mod(b, h, q, kv):
    return 0 <= q - kv - LAG < window and valid[b, kv]

def score_mod(score, b, h, q, kv):
    return score + bias[h]
