# Neighbourhood attention on a video stored frame by frame, and each frame row by row.
# Hassani et al. 2022, arXiv:2204.07143
HEIGHT, WIDTH = 32, 64
FRAMES_AWAY, RADIUS = 2, 3

def near(centre, other, size, radius):
    return abs(clamp(centre, radius, size - 1 - radius) - other) <= radius

def mask_mod(b, h, q, kv):
    frame = HEIGHT * WIDTH
    return (near(q // frame, kv // frame, KV_LEN // frame, FRAMES_AWAY)
            and near(q // WIDTH % HEIGHT, kv // WIDTH % HEIGHT, HEIGHT, RADIUS)
            and near(q % WIDTH, kv % WIDTH, WIDTH, RADIUS))
