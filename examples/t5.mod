# T5's encoder: a learned bias for each direction and bucket of distances. Far buckets are wider.
# Raffel et al. 2019, arXiv:1910.10683
EDGES = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 23, 32, 46, 64, 91]
table: f32[32, H]

def score_mod(score, b, h, q, kv):
    bucket = bucketize(abs(kv - q), EDGES, right=True) + 16 * (kv > q)
    return score + table[bucket, h]
