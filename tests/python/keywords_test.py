"""Every keyword that Transformers gives an attention function is honoured, or is named."""

import sys
import warnings

import pytest
import torch
import transformers as hf
from support import assert_near, assert_same, dense, inputs, randn

import flashmod.transformers


def attend(q, k, v, mask=None, **keywords):
    return hf.AttentionInterface()["flashmod"](None, q, k, v, mask, **keywords)[0].transpose(1, 2)


@pytest.mark.parametrize("shape", [(4,), (2, 4, 19, 1), (1, 4, 1, 1), (2, 1, 19, 3)])
@pytest.mark.parametrize("name", ["sinks", "s_aux"])
def test_sinks(device, name, shape):
    (q, k, v), sinks = inputs(device), randn(*shape, device=device)
    logits = (sinks if sinks.ndim > 1 else sinks[:, None, None]).double().expand(2, 4, 19, -1)
    weights = torch.cat([q.double() @ k.double().mT / 8, logits], -1).softmax(-1)
    out = attend(q, k, v, is_causal=False, **{name: sinks})
    assert_same(out, weights[..., :19] @ v.double(), [q, k, v, sinks])


@pytest.mark.parametrize(
    ("keywords", "mask_mod"),
    [
        ({"is_causal": True, "sliding_window": 3}, lambda q, kv: (kv <= q) & (q - kv < 3)),
        ({"is_causal": False, "sliding_window": 3}, lambda q, kv: (q - kv).abs() < 3),
        ({"is_causal": False, "sliding_window": (-1, 2)}, lambda q, kv: kv - q <= 2),
    ],
)
@pytest.mark.parametrize("q_len", [1, 19])
def test_a_window_without_a_mask(keywords, mask_mod, q_len):
    qkv = inputs("cpu", q_len=q_len, kv_len=19)
    expected = dense(*qkv, mask_mod=lambda b, h, q, kv: mask_mod(q + 19 - q_len, kv))
    assert_same(attend(*qkv, **keywords), expected, qkv)


@pytest.mark.parametrize("shape", [(19, 19), (4, 19, 19), (2, 1, 19, 1), (1, 1, 1, 19)])
def test_biases_broadcast(shape):
    qkv, bias = inputs("cpu"), randn(*shape)
    out = attend(*qkv, is_causal=False, position_bias=bias)
    assert_same(out, dense(*qkv, lambda score, *_: score + bias), qkv)
    with pytest.raises(flashmod.ArgumentError, match="does not broadcast"):
        attend(*qkv, position_bias=torch.zeros(3, 19, 19))


@pytest.mark.parametrize(
    ("batch", "q_starts", "kv_starts"),
    [(1, [0, 5, 5, 12], None), (2, [0, 7, 12, 13, 24], None), (1, [0, 1, 9, 12], [0, 6, 15, 20])],
)
def test_packed_sequences_with_a_bias_and_sinks(device, batch, q_starts, kv_starts):
    kv_len = kv_starts[-1] if kv_starts else 12
    q, k, v = inputs(device, batch, q_len=12, kv_len=kv_len)
    bias, sinks = randn(batch, 4, 12, kv_len, device=device), randn(4, device=device)
    q_starts, kv_starts = (
        torch.tensor(x or q_starts, device=device) for x in (q_starts, kv_starts)
    )

    def mask_mod(b, h, q, kv):
        q, kv = q + 12 * b, kv + kv_len * b
        own = torch.bucketize(q, q_starts, right=True)
        is_past = kv - kv_starts[own] <= q - q_starts[own]
        return (own == torch.bucketize(kv, kv_starts, right=True)) & is_past

    starts = {"cu_seq_lens_q": q_starts, "cu_seq_lens_k": kv_starts}
    out = attend(q, k, v, position_bias=bias, s_aux=sinks, **starts)
    expected = dense(q, k, v, lambda score, *_: score + bias, mask_mod, sinks)
    assert_same(out, expected, [q, k, v, bias, sinks])


def test_deterministic_reaches_the_library(monkeypatch):
    flags, run = [], flashmod._launch.run
    monkeypatch.setattr(
        flashmod._launch,
        "run",
        lambda *args: flags.append(args[2].get(".gradients.flags")) or run(*args),
    )
    attend(*inputs("cpu"), deterministic=True).sum().backward()
    assert flags == [None, 1]


def test_an_unknown_tensor_is_named_once():
    qkv = inputs("cpu")
    with pytest.warns(UserWarning, match="'key_decay'"):
        out = attend(*qkv, key_decay=torch.ones(3))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        known = {"position_ids": torch.arange(19)[None], "num_items_in_batch": torch.tensor(3)}
        assert_near(attend(*qkv, key_decay=torch.ones(3), use_cache=True, **known), out)


@pytest.mark.parametrize("names", [["block_table"], ["indices", "block_indices"]])
def test_keywords_that_cannot_be_honoured_are_refused(names):
    keywords = dict.fromkeys(names, torch.zeros(2, 19, 1, dtype=torch.int32))
    with pytest.raises(flashmod.ArgumentError, match=names[-1]):
        attend(*inputs("cpu"), **keywords)


def test_an_old_release_is_refused_at_import(monkeypatch):
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "5.3.0")
    monkeypatch.delitem(sys.modules, "flashmod.transformers")
    with pytest.raises(ImportError, match=r"Transformers 5\.4 or later, and 5\.3\.0"):
        import flashmod.transformers  # noqa: F401


@torch.no_grad()
def test_a_decode_step_over_a_block_table(device):
    """The last sequence is padding, which continuous batching adds for a CUDA graph."""
    q, k, v = inputs(device, kv_heads=2, q_len=1, kv_len=8)
    ints, sinks = {"dtype": torch.int32, "device": device}, randn(4, device=device)
    lengths = torch.tensor([8, 3], **ints)
    pools = [each.transpose(1, 2).reshape(4, 4, 2, 64).clone() for each in (k, v)]
    filled = [each.clone() for each in pools]
    for pool in pools:
        pool[1, 3] = pool[2, 2] = 0
    rows = [
        x[[0, 1, 0], :, last].transpose(0, 1)[None]
        for x, last in ((q, 0), (k, [7, 2, 0]), (v, [7, 2, 0]))
    ]
    out = attend(
        *rows,
        s_aux=sinks,
        cu_seq_lens_q=torch.tensor([0, 1, 2, 2], **ints),
        cu_seq_lens_k=torch.tensor([0, 8, 11, 11], **ints),
        max_length_q=1,
        max_length_k=1,
        block_table=torch.tensor([[0, 1], [2, -1], [-1, -1]], **ints),
        k_cache=pools[0],
        v_cache=pools[1],
    )
    assert_near(
        out[:, :, :2].transpose(0, 2),
        dense(q, k, v, None, lambda b, h, q, kv: kv < lengths[b], sinks),
    )
    assert all(map(torch.equal, pools, filled))
