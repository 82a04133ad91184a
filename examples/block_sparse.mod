# Causal attention within the blocks that a table picks for each head, and on the diagonal.
# Dao et al. 2022, arXiv:2205.14135
BLOCK = 128
blocks: bool[B, H, (Q_LEN + BLOCK - 1) // BLOCK, (KV_LEN + BLOCK - 1) // BLOCK]

def mask_mod(b, h, q, kv):
    return q >= kv and (q // BLOCK == kv // BLOCK or blocks[b, h, q // BLOCK, kv // BLOCK])
