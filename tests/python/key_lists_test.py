"""Key lists, against a softmax over the keys that they name."""

import pytest
import torch
from support import EXAMPLES, assert_near, ints

import flashmod
from flashmod.flash_attn import flash_attn_varlen_func

SLOPED = """
def mask_mod(b, h, q, kv): return kv <= q + 9
def score_mod(score, b, h, q, kv): return score + (kv - q) / (8 + h)
"""


def by_counts(q, k, v, indices, query_block, key_block):
    """A key that is listed n times weighs n times as much."""
    q, k, v = (each.double() for each in (q, k, v))
    queries, keys = (torch.arange(each.shape[2], device=q.device) for each in (q, k))
    lists = indices[:, :, queries // query_block]
    counts = (lists[..., None] == keys // key_block).sum(-2).expand(-1, k.shape[1], -1, -1)
    k, v, counts = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v, counts))
    distance, heads = keys - queries[:, None], torch.arange(q.shape[1], device=q.device)
    scores = q @ k.mT * q.shape[-1] ** -0.5 + distance / (8 + heads[:, None, None])
    weights = scores.exp() * counts * (distance <= 9)
    return weights / weights.sum(-1, keepdim=True).clamp_min(1e-300) @ v


def inputs(device):
    q = torch.randn(2, 4, 23, 16, device=device, requires_grad=True)
    return q, *(torch.randn(2, 2, 31, 16, device=device, requires_grad=True) for _ in "kv")


@pytest.mark.parametrize(
    ("shape", "query_block", "key_block", "dtype"),
    [((2, 2, 23, 9), 1, 1, torch.int64), ((1, 1, 5, 4), 5, 4, torch.int32)],
)
def test_outputs_and_gradients(device, shape, query_block, key_block, dtype):
    qkv = inputs(device)
    indices = torch.randint(-2, 31 // key_block + 3, shape, dtype=dtype, device=device)
    mod = flashmod.load(SLOPED).with_key_lists(
        indices, query_block=query_block, key_block=key_block
    )
    out, expected = mod(*qkv), by_counts(*qkv, indices, query_block, key_block)
    assert_near(out, expected)
    dout = torch.randn_like(out)
    gradients = (torch.autograd.grad(each, qkv, dout.to(each.dtype)) for each in (out, expected))
    for got, wanted in zip(*gradients, strict=True):
        assert_near(got, wanted)
    assert not mod.bindings


def test_packed_queries_over_pages(device):
    q, k, v = (each.detach() for each in inputs(device))
    indices = torch.randint(-1, 31, (2, 2, 23, 7), device=device)
    starts = torch.tensor([0, 23, 46], dtype=torch.int32, device=device)
    table = torch.randperm(62, device=device)
    pools = [each.transpose(1, 2).reshape(62, 2, 1, 16)[table.argsort()] for each in (k, v)]
    rows, lists = (each.transpose(1, 2).flatten(0, 1) for each in (q, indices))
    out = flashmod.load(SLOPED).with_key_lists(lists)(
        rows, *pools, queries=flashmod.Extent(starts=starts), page_table=table.int().view(2, 31)
    )
    assert_near(out, by_counts(q, k, v, indices, 1, 1).transpose(1, 2).flatten(0, 1))


def test_flash_attn_takes_packed_lists():
    qkv, indices = inputs("cpu"), torch.randint(-1, 31, (2, 2, 23, 7))
    *rows, lists = (each.transpose(1, 2).flatten(0, 1) for each in (*qkv, indices))
    starts = ints([0, 23, 46], "cpu"), ints([0, 31, 62], "cpu")
    plain = flashmod.load("")
    out = flash_attn_varlen_func(*rows, *starts, 23, 31, mod=plain.with_key_lists(lists))
    assert_near(out, plain.with_key_lists(indices)(*qkv).transpose(1, 2).flatten(0, 1))


def test_lists_may_be_made_in_a_compiled_function(device):
    mod, (q, k, v) = flashmod.load(SLOPED), inputs(device)

    def attend(ranks):
        return mod.with_key_lists(ranks.topk(5).indices)(q, k, v)

    ranks = torch.randn(2, 1, 23, 31, device=device)
    out = torch.compile(attend, fullgraph=True, backend="aot_eager")(ranks)
    assert_near(out, by_counts(q, k, v, ranks.topk(5).indices, 1, 1))


@pytest.mark.parametrize(
    ("indices", "blocks", "message"),
    [
        (torch.zeros(2, 2, 23, 3), {}, "is f32 of rank 4; expected i32 or i64"),
        (torch.zeros(2, 23, 3).int(), {}, "of rank 3"),
        (torch.zeros(2, 4, 23, 3).int(), {}, r"expected \[2 or 1, 2 or 1, 23, entries\]"),
        (torch.zeros(2, 2, 23, 3).int(), {"query_block": 4}, r"2 or 1, 6, entries\]"),
        (torch.zeros(2, 2, 23, 3).int(), {"key_block": 0}, "key_block is 0"),
        (torch.zeros(2, 2, 23, 3).int(), {"key_block": 1 << 29}, r"more than 2\^30 keys"),
        ([[1, 2]], {}, "expected a tensor"),
    ],
)
def test_bad_lists_are_refused(indices, blocks, message):
    with pytest.raises(flashmod.Error, match=message):
        flashmod.load(EXAMPLES / "dense.mod").with_key_lists(indices, **blocks)(*inputs("cpu"))
