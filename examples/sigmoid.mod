# Sigmoid attention: each pair has a weight of its own, and no softmax ties a row together.
# Ramapuram et al. 2024, arXiv:2409.04431
def mask_mod(b, h, q, kv):
    return q >= kv

def weight_mod(score, b, h, q, kv):
    return sigmoid(score - log(KV_LEN))
