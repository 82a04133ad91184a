"""Appending to a cache, compiling ahead of the first call, and tuning."""

import pytest
import torch
from support import EXAMPLES, assert_near, dense, dtype_on, inputs, ints

import flashmod
from flashmod import Extent

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def tables(pairs, device):
    angles = torch.arange(64.0)[:, None] * 100 ** -(torch.arange(pairs) / pairs)
    return dict(cos=angles.cos().to(device), sin=angles.sin().to(device))


def rotated(x, positions, cos, sin, interleaved=False):
    """As a product of complex numbers."""
    pairs = cos.shape[1]
    part, rest = x.double().split([2 * pairs, x.shape[-1] - 2 * pairs], -1)
    real, imaginary = (part[..., ::2], part[..., 1::2]) if interleaved else part.chunk(2, -1)
    turned = torch.complex(real, imaginary) * torch.complex(cos, sin)[positions]
    part = torch.stack([turned.real, turned.imag], -1 if interleaved else -2).flatten(-2)
    return torch.cat([part, rest], -1)


@pytest.mark.parametrize("interleaved", [False, True])
@torch.no_grad()
def test_steps_over_pages_equal_one_pass(device, interleaved):
    q, k, v = inputs(device, kv_heads=2, q_len=11)
    rotary = tables(16, device) | dict(interleaved=interleaved)
    turned = (rotated(each, torch.arange(11), **rotary) for each in (q, k))
    expected = dense(*turned, v, mask_mod=lambda b, h, q, kv: kv <= q)
    pools = torch.full((2, 7, 2, 4, 64), torch.nan, dtype=q.dtype, device=device).unbind()
    table = ints([[6, 0, 3], [2, 5, 1]], device)
    mod = flashmod.load(EXAMPLES / "causal.mod")
    for first, end in (0, 7), (7, 8), (8, 11):
        cache = dict(keys=Extent(lengths=ints([end, end], device)), page_table=table)
        new_q, new_k, new_v = (each[:, :, first:end] for each in (q, k, v))
        flashmod.append(new_k, new_v, *pools, q=new_q, **cache, **rotary)
        assert_near(mod(new_q, *pools, queries_at_end=True, **cache), expected[:, :, first:end])


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("in_place", [False, True])
def test_packed_rows_with_their_own_positions(device, compiled, in_place):
    q, k = (torch.randn(5, heads, 16).to(device, dtype_on(device)) for heads in (3, 1))
    cache, rotary = k.new_zeros(2, 1, 8, 16), tables(8, device)
    positions = torch.tensor([9, 3, 3, 40, 0], device=device)
    expected_q, expected_k = (rotated(each, positions[:, None], **rotary) for each in (q, k))
    q_out = None if in_place else torch.empty_like(q)
    extents = dict(queries=Extent(ints([0, 3, 5], device)), keys=Extent(None, ints([4, 0], device)))

    def step():
        options = dict(q=q, q_out=q_out, positions=positions, after_lengths=True)
        flashmod.append(k, None, cache, None, **options, **extents, **rotary)

    (torch.compile(step, backend="aot_eager", fullgraph=True) if compiled else step)()
    expected = torch.zeros_like(cache, dtype=torch.float64)
    expected[0, 0, 4:7], expected[1, 0, :2] = expected_k[:3, 0], expected_k[3:, 0]
    assert_near(cache, expected)
    assert_near(q if in_place else q_out, expected_q)
    assert cache._version


def test_refusals():
    k, cache = torch.zeros(1, 1, 1, 8), torch.zeros(1, 1, 4, 8)
    mod = flashmod.load(EXAMPLES / "causal.mod")
    for words, call in {
        "no gradient": lambda: flashmod.append(k.clone().requires_grad_(), None, cache, None),
        "k_cache is f32": lambda: flashmod.append(k.half(), None, cache, None),
        "need cos and sin": lambda: flashmod.append(k, None, cache, None, q=k.clone()),
        "is on meta": lambda: flashmod.append(k, None, cache.to("meta"), None),
        "features has 'paged'": lambda: mod.precompile(torch.float16, 64, "paged"),
        "head_dims has 0": lambda: mod.precompile(torch.float16, [0]),
        "learned needs backward": lambda: mod.precompile(torch.float16, 64, learned="bias"),
    }.items():
        with pytest.raises(flashmod.ArgumentError, match=words):
            call()


@needs_gpu
@torch.no_grad()
def test_cuda_calls_compile_nothing_after_precompile():
    mod = flashmod.load("def mask_mod(b, h, q, kv): return kv <= q + 7")
    mod.precompile(torch.bfloat16, 32, "ragged")
    compiles = flashmod.compile_count()
    for q_len, kv_len in (1, 9000), (50, 50), (2000, 2000):
        q, k, v = inputs("cuda", q_len=q_len, kv_len=kv_len, dim=32)
        flashmod.append(q, None, k, None)
        mod(q, k, v, queries_at_end=True)
    assert flashmod.compile_count() == compiles


@needs_gpu
def test_cuda_tuning_keeps_a_winner_that_can_be_pinned():
    mod = flashmod.load("def mask_mod(b, h, q, kv): return kv <= q + 9")
    q, k, v = inputs("cuda", q_len=700, dim=32)
    with flashmod.record_kernels() as kernels:
        with flashmod.tuning(again=True):
            tuned = mod(q, k, v)
            tuned.sum().backward()
        assert torch.equal(mod(q, k, v), tuned)
    assert kernels[-1] == kernels[0]
    assert_near(tuned, dense(q, k, v, mask_mod=lambda b, h, q, kv: kv <= q + 9))
    assert_near(mod.pin(config=kernels[0].config_name, spare_multiprocessors=8)(q, k, v), tuned)
