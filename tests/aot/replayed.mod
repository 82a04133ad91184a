# Has each kind of argument, a tensor to learn, and names that C would not take as they are.
register: int = 128
NULL: float = 0.5
call: bool = True
errno: f32[H]

def score_mod(score, b, h, q, kv):
    return score * NULL + errno[h]

def mask_mod(b, h, q, kv):
    return (q >= kv or not call) and abs(q - kv) < register
