# BigBird: each block sees its neighbours, two global blocks, and three that are drawn at random.
# Zaheer et al. 2020, arXiv:2007.14062
BLOCK = 64
draws: i32[H, (Q_LEN + BLOCK - 1) // BLOCK, 3]  # any random ints

def mask_mod(b, h, q, kv):
    row, column, columns = q // BLOCK, kv // BLOCK, (KV_LEN + BLOCK - 1) // BLOCK
    is_drawn = any(column == draw % columns for draw in draws[h, row])
    return abs(row - column) <= 1 or row < 2 or column < 2 or is_drawn
