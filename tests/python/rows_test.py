"""The tracer's reductions, products and searches over rows."""

import math

import pytest
import torch
import torch.nn.functional as F
from support import assert_near, assert_same, dense, inputs, randn

import flashmod

X, Y, W, BIAS = randn(19, 12), randn(19, 12), randn(10, 12), randn(10)
CUBE = randn(19, 3, 4)
EDGES = torch.tensor([[1, 4, 4, 9, 17], [0, 2, 3, 5, 7]], dtype=torch.int32)
LEVELS = torch.tensor([-0.5, 0.0, 0.25, 2.0])

# Each gives a bias from two positions.
BIASES = [
    lambda q, kv: (X[q] * Y[kv]).mean() + (CUBE[q] * CUBE[kv]).sum() + CUBE[q].sum(0).amax(),
    lambda q, kv: ((X[q] > 1) & (Y[kv] > 1)).any() * 2.0 + (X[q] - Y[kv] < 2).all(),
    lambda q, kv: (X[q] - X[kv]).norm() + torch.norm(Y[q] - X[kv], p=1) / 9,
    lambda q, kv: torch.linalg.vector_norm(X[q, :3] - Y[kv, 1:4], 3) + torch.linalg.norm(CUBE[kv]),
    lambda q, kv: torch.linalg.norm(X[q] + Y[kv], ord=math.inf) + CUBE[kv].norm(dim=1)[q % 3],
    lambda q, kv: F.linear(F.linear(X[q] * Y[kv], W, BIAS).relu(), BIAS) / 9,
    lambda q, kv: ((W @ X[q]) @ (Y[kv, :10] @ W[:, 2:])).tanh() + (BIAS @ W)[kv % 12] / 9,
    lambda q, kv: ((t := X[q] * (kv - q) / 9) * t.sin() + t).sum() / 9,
    lambda q, kv: torch.bucketize(kv, EDGES[q % 2], right=True) - torch.bucketize(q - kv, EDGES[0]),
    lambda q, kv: torch.searchsorted(LEVELS, (q - kv) / 4, side="right", out_int32=True) / 2,
    lambda q, kv: torch.bucketize(kv, EDGES[0, 1:].contiguous() + q) / 2,
]


@pytest.mark.parametrize("bias", BIASES, ids=range(len(BIASES)))
def test_rows_mean_what_they_do_in_pytorch(bias):
    def score_mod(score, b, h, q, kv):
        return score + bias(q, kv)

    positions = torch.arange(19)
    table = torch.stack([torch.stack([bias(q, kv) for kv in positions]) for q in positions])
    qkv = inputs("cpu", batch=1, heads=1)
    expected = dense(*qkv, lambda score, *_: score + table)
    flashmod.flex_attention(*qkv, score_mod)  # so that the one compared is a replay
    assert_same(flashmod.flex_attention(*qkv, score_mod), expected, [*qkv, X, Y, W, BIAS, CUBE])
    compiled = torch.compile(flashmod.flex_attention, fullgraph=True, backend="aot_eager")
    assert_near(compiled(*qkv, score_mod), expected)


def test_a_long_reduction_is_a_loop_and_a_search_is_one_call():
    starts, edges = torch.arange(4096), torch.arange(9)
    traced = flashmod.trace(
        mask_mod=lambda b, h, q, kv: (starts == kv + 1).any() & (torch.bucketize(q, edges) > 0)
    )
    assert "any(t1 == starts[i] for i in range(4096))" in str(traced)
    assert "bucketize(q, edges)" in str(traced)
