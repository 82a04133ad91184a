"""What only a GPU has: streams, graphs, its allocator, and compiles."""

import pytest
import torch
from support import assert_near, dense, inputs, with_gradients

import flashmod

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
padded = flashmod.load("lengths: i64[B]\ndef mask_mod(b, h, q, kv): return kv < lengths[b]")


def expected(q, k, v, lengths):
    return dense(q, k, v, mask_mod=lambda b, h, q, kv: kv < lengths[b])


def test_a_cuda_graph_replays_both_passes_with_new_contents():
    q, k, v = inputs("cuda", q_len=300)
    lengths = torch.tensor([300, 20], device="cuda")
    dout = torch.randn_like(q)

    def step():
        out = flashmod.flex_attention(q, k, v, block_mask=mask)
        return out.detach(), *torch.autograd.grad(out, [q, k, v], dout)

    mask = flashmod.create_block_mask(lambda b, h, q, kv: kv < lengths[b], 2, None, 300, 300)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        results = step()
    lengths.copy_(torch.tensor([7, 290]))
    graph.replay()
    out = expected(q, k, v, lengths)
    for actual, right in zip(
        results, [out, *torch.autograd.grad(out, [q, k, v], dout)], strict=True
    ):
        assert_near(actual, right)


@torch.no_grad()
def test_each_replay_drops_other_weights():
    q, k, v = inputs("cuda")
    plain, graph = flashmod.load(""), torch.cuda.CUDAGraph()
    plain(q, k, v, dropout=0.25)
    with torch.cuda.graph(graph):
        out = plain(q, k, v, dropout=0.25)
    graph.replay()
    first = out.clone()
    graph.replay()
    assert not torch.equal(first, out)


@torch.no_grad()
def test_work_goes_on_the_current_stream_and_leaves_no_memory():
    q, k, v = inputs("cuda")
    lengths = torch.tensor([19, 5], device="cuda")
    right, late = padded(q, k, v, lengths=lengths), torch.zeros_like(q)
    torch.cuda.synchronize()
    held = torch.cuda.memory_allocated()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        assert torch.equal(padded(late.copy_(q), k, v, lengths=lengths), right)
    assert torch.cuda.memory_allocated() == held


def test_reduce_overhead():
    lengths = torch.tensor([19, 5], device="cuda")
    step = torch.compile(lambda *qkv: padded(*qkv, lengths=lengths), mode="reduce-overhead")
    for _ in range(3):
        qkv = inputs("cuda")
        right = with_gradients(expected(*qkv, lengths), qkv)
        for actual, wanted in zip(with_gradients(step(*qkv), qkv), right, strict=True):
            assert_near(actual, wanted)


@torch.no_grad()
def test_new_closures_and_lengths_compile_each_configuration_once():
    before = flashmod.compile_count()
    for length in range(100, 1500, 70):
        window = length // 3
        mask = flashmod.create_block_mask(
            lambda b, h, q, kv, window=window: q - kv < window, None, None, length, length
        )
        flashmod.flex_attention(*inputs("cuda", q_len=length), block_mask=mask)
    assert flashmod.compile_count() - before <= 4
