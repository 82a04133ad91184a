# Sliding tile attention on a video stored tile by tile: each tile sees the 3 x 3 x 3 around it.
# Zhang et al. 2025, arXiv:2502.04507
TILE = 128                      # tokens
DEPTH, HEIGHT, WIDTH = 4, 4, 8  # tiles

def near(q, kv, stride, size):
    return abs(clamp(q // stride % size, 1, size - 2) - kv // stride % size) <= 1

def mask_mod(b, h, q, kv):
    return (near(q, kv, TILE, WIDTH) and near(q, kv, TILE * WIDTH, HEIGHT)
            and near(q, kv, TILE * WIDTH * HEIGHT, DEPTH))
