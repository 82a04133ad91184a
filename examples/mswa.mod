# Multi-scale window attention: each quarter of the heads has a causal window of its own width.
# Xu et al. 2025, arXiv:2501.01039
WINDOWS = [256, 512, 1024, 2048]

def mask_mod(b, h, q, kv):
    return 0 <= q - kv < WINDOWS[h * len(WINDOWS) // H]
