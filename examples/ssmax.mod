# Scalable-Softmax: scores grow with the logarithm of the number of keys, so attention stays sharp.
# Nakanishi 2025, arXiv:2501.19399
sharpness: f32[H]  # learned

def mask_mod(b, h, q, kv):
    return q >= kv

def score_mod(score, b, h, q, kv):
    return sharpness[h] * log(q + 1) * score
