# The Sparse Transformer's strided pattern: the latest keys, and every STRIDE-th one before them.
# Child et al. 2019, arXiv:1904.10509
STRIDE = 128

def mask_mod(b, h, q, kv):
    return q >= kv and (q - kv <= STRIDE or (q - kv) % STRIDE == 0)
