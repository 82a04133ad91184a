# The Forgetting Transformer: a key's weight fades by the forget gate of each token after it.
# Lin et al. 2025, arXiv:2503.02130
decay: f32[B, H, KV_LEN]  # the running sum of the gates' logarithms

def mask_mod(b, h, q, kv):
    return q >= kv

def score_mod(score, b, h, q, kv):
    return score + (decay[b, h, q] - decay[b, h, kv])
