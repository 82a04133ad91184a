"""Subclasses, lazy views and tracing modes, and reads out of range."""

import functools
import warnings

import pytest
import torch
from support import assert_near, assert_same, dense, inputs, randn
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import flashmod
from flashmod import Extent

sdpa = flashmod.scaled_dot_product_attention
biased = flashmod.load("bias: f32[_, _]\ndef score_mod(s, b, h, q, kv): return s + bias[q, kv]")
WAYS_IN = {
    "sdpa": sdpa,
    "flex": lambda q, k, v, bias: flashmod.flex_attention(q, k, v, adding(bias)),
    "file": lambda q, k, v, bias: biased(q, k, v, bias=bias),
}


class Tagged(torch.Tensor):
    pass


DISGUISES = {
    "collective": lambda x: AsyncCollectiveTensor(torch.stack([-x, x]))[1],
    "two": lambda x: TwoTensor(x, x.clone()),
    "tagged": lambda x: x.as_subclass(Tagged),
    "negated": lambda x: torch._neg_view(-x),
    "imaginary": lambda x: torch.complex(x, -x).conj().imag,
}


def adding(bias):
    return lambda s, b, h, q, kv: s + bias[q, kv]


def arguments():
    return [each.detach() for each in (*inputs("cpu", q_len=7), randn(7, 7))]


def unwrapped(tensor):
    return (tensor.b if isinstance(tensor, TwoTensor) else tensor + 0).as_subclass(torch.Tensor)


@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
@pytest.mark.parametrize("attention", WAYS_IN.values(), ids=WAYS_IN)
def test_a_disguise_in_each_position(attention, disguise):
    given = arguments()
    expected = attention(*given)
    for place in range(4):
        out = attention(*given[:place], disguise(given[place]), *given[place + 1 :])
        assert_near(unwrapped(out), expected)


@pytest.mark.parametrize("disguise", DISGUISES.values(), ids=DISGUISES)
def test_a_disguised_gradient(disguise):
    (q, k, v), dout = inputs("cpu"), torch.randn(2, 4, 19, 64)
    found, right = (
        torch.autograd.grad(sdpa(q, k, v), v, each)[0] for each in (disguise(dout), dout)
    )
    assert_near(unwrapped(found), right)


def test_tensors_with_no_memory_of_their_own():
    q, k, v, bias = arguments()
    assert_near(sdpa(q, torch._efficientzerotensor(k.shape), v), dense(q, 0 * k, v))
    with pytest.raises(flashmod.ArgumentError, match="sparse"):
        biased(q, k, v, bias=bias.to_sparse())
    nested = torch.nested.nested_tensor(list(k.transpose(1, 2)), layout=torch.jagged).transpose(
        1, 2
    )
    for attention in sdpa, flashmod.flex_attention, flashmod.load(""):
        with pytest.raises(flashmod.ArgumentError, match="nested"):
            attention(q, nested, nested)


@pytest.mark.parametrize("options", [{}, {"pre_dispatch": True}, {"tracing_mode": "symbolic"}])
@pytest.mark.parametrize("attention", WAYS_IN.values(), ids=WAYS_IN)
def test_a_recorded_graph_holds_the_call(attention, options):
    graph = make_fx(lambda q, k, v, bias: attention(q, k, v, bias), **options)(*arguments())
    others = arguments()
    assert_near(graph(*others), attention(*others))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="PyTorch has dropped it")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("attention", WAYS_IN.values(), ids=WAYS_IN)
def test_jit_trace_is_refused(attention):
    with pytest.raises(flashmod.Error, match=r"torch\.jit\.trace"):
        torch.jit.trace(attention, tuple(arguments()))


def test_selective_checkpointing_can_keep_the_result():
    kept = functools.partial(
        create_selective_checkpoint_contexts, [torch.ops.flashmod.attention.default]
    )
    qkv = inputs("cpu")
    with flashmod.record_kernels() as kernels:
        out = checkpoint(lambda *x: sdpa(*x).sin(), *qkv, use_reentrant=False, context_fn=kept)
        assert_same(out, dense(*qkv).sin(), qkv)
    assert [each.is_backward for each in kernels] == [False, True]


def test_meta_tensors():
    qkv = [torch.empty(2, 4, 9, 8, device="meta", requires_grad=True) for _ in range(3)]
    assert torch.autograd.grad(sdpa(*qkv).sum(), qkv)[1].shape == (2, 4, 9, 8)


def test_flops_are_counted_as_pytorch_counts_its_own():
    q, k, _ = inputs("cpu", kv_heads=2, kv_len=23)
    v = randn(2, 2, 23, 32)
    with FlopCounterMode(display=False) as counter:
        out = sdpa(q, k, v, enable_gqa=True)
        assert counter.get_total_flops() == 2 * 2 * 4 * 19 * 23 * (64 + 32)
        out.sum().backward()
    assert counter.get_total_flops() == 2 * 2 * 4 * 19 * 23 * (4 * 64 + 3 * 32)
    rows, packed = randn(9, 1, 8), Extent(starts=torch.tensor([0, 2, 9], dtype=torch.int32))
    with FlopCounterMode(display=False) as counter:
        flashmod.load("")(rows, rows, rows, queries=packed, keys=packed)
    assert counter.get_total_flops() == 2 * (2 * 2 + 7 * 7) * 16


def test_a_table_shorter_than_the_batch_or_the_heads(device):
    qkv, short = inputs(device, batch=3), torch.tensor([5.0, 6.0], device=device)
    mask = flashmod.create_block_mask(lambda b, h, q, kv: kv < short[b], 2, None, 19, 19)
    for _ in range(2):
        with pytest.raises(flashmod.ArgumentError, match="short"):
            flashmod.flex_attention(*qkv, block_mask=mask)
        with pytest.raises(flashmod.ArgumentError, match="short"):
            flashmod.flex_attention(*qkv, lambda s, b, h, q, kv: s * short[h])
    fitting = inputs(device)
    assert_same(
        flashmod.flex_attention(*fitting, None, mask), dense(*fitting, None, mask.mask_mod), fitting
    )
    mod = flashmod.load("short: f32[_]\ndef mask_mod(b, h, q, kv): return kv < short[b]")
    with pytest.warns(UserWarning, match="short") as heard:
        assert not mod(*qkv, short=short)[2].any()
    assert heard[0].filename == __file__


def test_a_read_past_the_end_that_decides_a_mask():
    q, k, v = inputs("cpu")
    mod = flashmod.load("tree: bool[_, _]\ndef mask_mod(b, h, q, kv): return tree[q, kv]")
    with pytest.warns(UserWarning, match="tree"):
        mod(q, k, v, tree=torch.ones(3, 19, dtype=torch.bool))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        mod(q, k, v, tree=torch.ones(19, 19, dtype=torch.bool))
