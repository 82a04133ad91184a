# Longformer: a window to both sides, and leading global tokens that see all and that all see.
# Beltagy et al. 2020, arXiv:2004.05150
radius: int = 256
global_tokens: int = 16

def mask_mod(b, h, q, kv):
    return abs(q - kv) <= radius or q < global_tokens or kv < global_tokens
