"""The drop-ins take PyTorch's arguments, and give its results."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from support import assert_near, assert_same, dense, inputs, randn
from torch.nn.attention import flex_attention as pytorch
from torch.nn.attention.bias import causal_lower_right

import flashmod


def compare(q, k, v, mask=None, **options):
    leaves = [each for each in (q, k, v, mask) if each is not None and each.requires_grad]
    wide = [each.double() if each in set(leaves) else each for each in (q, k, v, mask)]
    out = flashmod.scaled_dot_product_attention(q, k, v, mask, **options)
    assert_same(out, F.scaled_dot_product_attention(*wide, **options), leaves)


@pytest.mark.parametrize("name", ["flex_attention", "create_block_mask", "and_masks", "or_masks"])
def test_signatures(name):
    ours, theirs = (
        inspect.signature(getattr(each, name)).parameters for each in (flashmod, pytorch)
    )
    assert list(ours)[: len(theirs)] == list(theirs)


@pytest.mark.parametrize("options", [{}, {"is_causal": True, "scale": 0.3}])
def test_grouped_heads(device, options):
    compare(*inputs(device, kv_heads=2, kv_len=23), enable_gqa=True, **options)


@pytest.mark.parametrize("shape", [(2, 1, 1, 23), (19, 23), (4, 19, 1)])
def test_masks(device, shape):
    qkv = inputs(device, kv_len=23)
    keep = (torch.rand(shape) < 0.7).to(device)
    compare(*qkv, keep)
    compare(*qkv, keep.expand(2, 4, 19, 23))
    if shape[-1] > 1:
        bias = randn(*shape, device=device).detach().masked_fill(~keep, -torch.inf)
        compare(*qkv, bias.requires_grad_())


@pytest.mark.parametrize(
    ("q", "k", "mask"),
    [
        ((5, 8), (7, 8), (5, 7)),
        ((3, 5, 8), (3, 7, 8), (3, 1, 7)),
        ((2, 3, 5, 8), (1, 1, 7, 8), (1, 7)),
        ((2, 1, 5, 8), (3, 7, 8), (5, 7)),
        ((2, 2, 3, 5, 8), (2, 1, 3, 7, 8), (2, 1, 5, 7)),
    ],
)
def test_other_ranks_and_broadcasts(q, k, mask):
    compare(randn(*q), randn(*k), randn(*k), randn(*mask))


def test_a_causal_bias():
    qkv = inputs("cpu", q_len=5, kv_len=9)
    out = flashmod.scaled_dot_product_attention(*qkv, causal_lower_right(5, 9))
    assert_same(out, dense(*qkv, mask_mod=lambda b, h, q, kv: kv <= q + 4), qkv)
    out = flashmod.scaled_dot_product_attention(*qkv, causal_lower_right(9, 9))
    assert_same(out, dense(*qkv, mask_mod=lambda b, h, q, kv: kv <= q), qkv)


def test_flex_options_and_pytorchs_own_combinators(device):
    q, k, v = inputs(device, kv_heads=2)
    k, v = k[:1], v[:1]
    mask_mod = pytorch.and_masks(
        flashmod.or_masks(lambda b, h, q, kv: kv <= q, lambda b, h, q, kv: kv == 7 + b),
        pytorch.noop_mask,
    )
    mask = flashmod.create_block_mask(mask_mod, 2, None, 19, 19, device=device).to(device)
    request = getattr(pytorch, "AuxRequest", flashmod.AuxRequest)(lse=True)  # new in PyTorch 2.9
    out, aux = flashmod.flex_attention(q, k, v, None, mask, 0.1, True, return_aux=request)
    expected, lse = dense(q, k, v, mask_mod=mask_mod, scale=0.1, with_lse=True)
    assert_near(aux.lse, lse)
    assert_same(out, expected, [q, k, v])


def test_refusals():
    q, k, v = inputs("cpu", kv_heads=2)
    for attention in flashmod.flex_attention, flashmod.scaled_dot_product_attention:
        with pytest.raises(ValueError, match="enable_gqa=True"):
            attention(q, k, v)
    with pytest.raises(ValueError, match=r"\[19, 18\], which does not broadcast"):
        flashmod.scaled_dot_product_attention(q, q, q, torch.ones(19, 18))
    with pytest.raises(ValueError, match=r"created for lengths \(8, 8\)"):
        flashmod.flex_attention(q, q, q, None, flashmod.create_block_mask(max, 1, 1, 8, 8))


@pytest.mark.skipif(
    not hasattr(torch.nn.attention, "activate_flash_attention_impl"), reason="PyTorch lacks it"
)
def test_one_line_moves_pytorchs_own_calls():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    qkv, keep = inputs(device), torch.ones(19, 19, device=device).tril().bool()
    layer = torch.nn.MultiheadAttention(128, 2, device=device, dtype=qkv[0].dtype)
    x = randn(5, 1, 128, device=device)

    def launches(action):
        with flashmod.record_kernels() as kernels:
            action()
        return len(kernels)

    def check(function=F.scaled_dot_product_attention):
        out = function(*qkv, keep, scale=0.2)
        assert_same(out, dense(*qkv, None, lambda b, h, q, kv: kv <= q, scale=0.2), qkv)

    torch.nn.attention.activate_flash_attention_impl("flashmod")
    try:
        assert launches(check) == 2
        check(torch.compile(F.scaled_dot_product_attention, fullgraph=True, backend="aot_eager"))
        assert launches(lambda: layer(x, x, x, need_weights=False)) == 1
        with torch.inference_mode():
            assert launches(lambda: F.scaled_dot_product_attention(*qkv, is_causal=True)) == 1
        assert launches(lambda: F.scaled_dot_product_attention(*(x.double() for x in qkv))) == 0
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            assert launches(check) == 0
    finally:
        torch.nn.attention.restore_flash_attention_impl()
    assert launches(check) == 0


def test_slips_are_named():
    q, k, v = inputs("cpu", dim=8)
    sdpa, flex = flashmod.scaled_dot_product_attention, flashmod.flex_attention
    plain, mask = flashmod.load(""), flashmod.create_block_mask(lambda q, kv: q > kv, 1, 1, 19, 19)
    cases = {
        "score_mod must be .* this function": lambda: flex(q, k, v, flashmod.noop_mask),
        "score_mod must be .* this BlockMask": lambda: flex(q, k, v, mask),
        "score_mod must be .* this Mod": lambda: flex(q, k, v, plain),
        r"mask_mod must be a function of \(b, h, q, kv\)": lambda: flex(q, k, v, block_mask=mask),
        "attn_mask is list": lambda: sdpa(q, k, v, [[True]]),
        "do not broadcast": lambda: sdpa(q, *inputs("cpu", batch=3, dim=8)[1:]),
        "k is NoneType": lambda: plain(q, None, v),
        "page_table is list": lambda: plain(q, k, v, page_table=[[0], [1]]),
        "keys is Tensor": lambda: plain(q, k, v, keys=torch.tensor([3, 4], dtype=torch.int32)),
    }
    for message, action in cases.items():
        with pytest.raises(flashmod.Error, match=message):
            action()
