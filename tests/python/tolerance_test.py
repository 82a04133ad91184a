"""Skipping keys of negligible weight."""

import pytest
import torch
from support import assert_same, randn

import flashmod

DECAY = "def score_mod(score, b, h, q, kv): return score - abs(q - kv) / 4"


def test_a_tolerance_keeps_the_results(device):
    q, k, v = qkv = [randn(1, 2, 640, 64, device=device) for _ in range(3)]
    exact = flashmod.load(DECAY)
    skipping = exact.with_tolerance(2**-20)
    scores = q.double() @ k.double().mT / 8
    positions = torch.arange(640, device=device)
    weights = (scores - (positions[:, None] - positions).abs() / 4).softmax(-1)
    assert_same(skipping(*qkv), weights @ v.double(), qkv)

    spoilt = v.detach().clone()
    spoilt[:, :, 0] = torch.nan
    if q.is_cuda:  # the last query then never reads the first key
        assert exact(q, k, spoilt)[:, :, -1].isnan().all()
        assert not skipping(q, k, spoilt)[:, :, -1].isnan().any()


@pytest.mark.parametrize("tolerance", [1, -0.1, float("nan"), "small", True])
def test_a_bad_tolerance_is_refused(tolerance):
    with pytest.raises(ValueError, match="tolerance"):
        flashmod.load(DECAY).with_tolerance(tolerance)
