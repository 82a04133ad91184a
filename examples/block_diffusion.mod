# Block diffusion trains on a noisy copy of a text and then a clean one. A block sees itself, and the
# clean blocks before it.
# Arriola et al. 2025, arXiv:2503.09573
BLOCK = 16
HALF = KV_LEN // 2

def mask_mod(b, h, q, kv):
    q_block, kv_block = q % HALF // BLOCK, kv % HALF // BLOCK
    return (q_block == kv_block and (q < HALF) == (kv < HALF)) or (q_block > kv_block and kv >= HALF)
