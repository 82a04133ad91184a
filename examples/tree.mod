# Verifies a tree of draft tokens, given as queries at the end: each sees the cache and its ancestors.
# Miao et al. 2023, arXiv:2305.09781
ancestors: bool[B, _, _]  # true at [b, i, j] where draft j is draft i or lies above it

def mask_mod(b, h, q, kv):
    return kv < Q_OFFSET or ancestors[b, q - Q_OFFSET, kv - Q_OFFSET]
