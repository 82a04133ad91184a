# Transfusion: text is causal, and the patches of one image all see each other.
# Zhou et al. 2024, arXiv:2408.11039
patches: int = 256
images: i32[B, 4]  # where each one starts

def mask_mod(b, h, q, kv):
    return q >= kv or any(start <= q and kv < start + patches for start in images[b])
