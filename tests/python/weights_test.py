"""weight_mod, and each row's greatest score."""

import math

import pytest
import torch
from support import assert_near, assert_same, dense, inputs, randn

import flashmod

SIGMOID = """
bias: f32[H]
def mask_mod(b, h, q, kv): return kv <= q
def weight_mod(score, b, h, q, kv): return sigmoid(score + bias[h])
"""
WRAPS = [lambda f: f, lambda f: torch.compile(f, fullgraph=True, backend="aot_eager")]


@pytest.mark.parametrize("wrap", WRAPS, ids=["eager", "compiled"])
def test_sigmoid_attention(device, wrap):
    q, k, v = qkv = inputs(device)
    bias = randn(4, device=device)
    weights = (q.double() @ k.double().mT / 8 + bias[:, None, None]).sigmoid().tril()
    loaded = flashmod.load(SIGMOID).bind(bias=bias)
    traced = flashmod.trace(
        mask_mod=lambda b, h, q, kv: kv <= q,
        weight_mod=lambda score, b, h, q, kv: (score + bias[h]).sigmoid(),
    )
    expected = weights @ v.double()
    assert_near(wrap(traced)(*qkv), expected)
    assert_same(wrap(loaded)(*qkv), expected, [*qkv, bias])
    with pytest.raises(ValueError, match="no softmax"):
        loaded(*qkv, return_lse=True)


@pytest.mark.parametrize("keys", [384, 16384])
def test_small_sigmoids_after_large_ones(device, keys):
    """A row's last keys are met first, and pay for a little tanh. Its others share one weight."""
    rows = 2**17 if device == "cuda" else 64
    logits = torch.linspace(-20, 4, rows, device=device)
    mod = flashmod.load("""
logits: f32[Q_LEN]
def weight_mod(score, b, h, q, kv): return sigmoid(logits[q] if kv < KV_LEN - 128 else -4.0)
""")
    q, v = (torch.zeros(1, 1, size, 64, device=device).half() for size in (rows, keys))
    v[..., :-128, :] = 1
    small = logits.double().sigmoid() * (keys - 128)
    error = mod.bind(logits=logits)(q, v, v)[0, 0, :, 0] - small
    large = 128 / (1 + math.exp(4))
    rounding = 2**-11  # of the weights and of the output; the budget for tanh is two more
    assert (error.abs() <= (2 * rounding + 1 / 7000) * small + 1.2e-6 * (keys - 128)).all()
    assert (error.abs() <= (4 * rounding + 1 / 7000) * (small + large)).all()


@pytest.mark.parametrize("wrap", WRAPS, ids=["eager", "compiled"])
def test_max_scores(device, wrap):
    def score_mod(score, b, h, q, kv):
        return 2 * score + h

    q, k, _ = qkv = inputs(device)
    scores = q.double() @ k.double().mT / 4 + torch.arange(4, device=device)[:, None, None]
    request = flashmod.AuxRequest(lse=True, max_scores=True)
    out, aux = wrap(flashmod.flex_attention)(*qkv, score_mod, return_aux=request)
    assert_near(aux.max_scores, scores.amax(-1))
    assert not aux.max_scores.requires_grad
    expected, lse = dense(*qkv, score_mod, with_lse=True)
    assert_same(out + aux.lse[..., None], expected + lse[..., None], qkv)
    _, _, max_scores = wrap(flashmod.trace(score_mod=score_mod).attend_with_max_scores)(*qkv)
    assert_near(max_scores, scores.amax(-1))
