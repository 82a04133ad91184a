# StreamingLLM: a causal window that never lets go of the first few tokens.
# Xiao et al. 2023, arXiv:2309.17453
first: int = 4
window: int = 1020

def mask_mod(b, h, q, kv):
    return q >= kv and (kv < first or q - kv < window)
