"""Each way in works under torch.compile(fullgraph=True), in both passes."""

import pytest
import torch
from support import EXAMPLES, assert_near, assert_same, dense, inputs, randn, with_gradients
from torch._dynamo import compiled_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

import flashmod
from flashmod import Extent

window = flashmod.load(EXAMPLES / "window.mod")
scaled = flashmod.load("gain: float\ndef score_mod(s, b, h, q, kv): return s * gain")


class Layer(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.slopes = torch.nn.Parameter(randn(4, device=device).detach() / 9)
        self.cap = 3.0

    def forward(self, q, k, v, lengths, width):
        length = q.shape[2]

        def score_mod(score, b, h, q, kv):
            return self.cap * torch.tanh(score / self.cap) + self.slopes[h] * (kv - q) / length

        mask_mod = flashmod.and_masks(
            lambda b, h, q, kv: kv < lengths[b], lambda b, h, q, kv: q - kv < width
        )
        mask = flashmod.create_block_mask(mask_mod, 2, None, length, length)
        return flashmod.flex_attention(q, k, v, score_mod, mask)


@pytest.mark.parametrize("backend", ["eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_closures_with_new_lengths_and_values(device, backend):
    layer, counter = Layer(device), CompileCounterWithBackend(backend)
    compiled = torch.compile(layer, fullgraph=True, backend=counter)
    for length in 19, 23, 30, 11:
        qkv = inputs(device, q_len=length)
        rest = torch.tensor([length, 7], device=device), length - 3
        assert_same(compiled(*qkv, *rest), layer(*qkv, *rest), [*qkv, layer.slopes])
    assert counter.frame_count <= 2


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_loaded_mods_and_sdpa(device, backend):
    def model(q, k, v, keep, width, gain):
        lengths = keep.sum(-1, dtype=torch.int32)
        x, lse = window(q, k, v, window=width, keys=Extent(lengths=lengths), return_lse=True)
        x = scaled(x, k, v, gain=gain, scale=0.1) + lse[..., None].clamp(min=0).to(x.dtype)
        return flashmod.scaled_dot_product_attention(x, k, v, keep[:, None, None])

    compiled = torch.compile(model, fullgraph=True, backend=backend)
    for length, gain in (19, 0.5), (25, 1.5), (12, 0.7):
        qkv = inputs(device, q_len=length)
        rest = torch.ones(2, length, dtype=torch.bool, device=device).tril(9), length // 2, gain
        assert_same(compiled(*qkv, *rest), model(*qkv, *rest), qkv)


def test_autocast_dropout_and_a_checkpoint():
    def attention(q, k, v):
        return flashmod.scaled_dot_product_attention(q, k, v, dropout_p=0.5, is_causal=True)

    @torch.compile(fullgraph=True, backend="aot_eager")
    def model(*qkv):
        with torch.autocast("cpu", torch.bfloat16):
            return checkpoint(attention, *qkv, use_reentrant=False)

    q, k, _ = inputs("cpu")
    v = torch.eye(19).expand(2, 4, 19, 19).clone().requires_grad_()
    weights = model(q, k, v)
    assert weights.dtype == torch.bfloat16
    assert not torch.equal(weights, model(q, k, v))
    # dV is made of the very weights that the forward pass kept.
    (dv,) = torch.autograd.grad(weights, v, v.detach().bfloat16())
    assert_near(dv.mT, weights, 1e-2)


def test_a_checkpoint_around_closures():
    layer, qkv, rest = Layer("cpu"), inputs("cpu"), (torch.tensor([19, 7]), 5)

    def model(*qkv):
        return checkpoint(layer, *qkv, *rest, use_reentrant=False)

    expected = with_gradients(layer(*qkv, *rest), [*qkv, layer.slopes])
    for run in model, torch.compile(model, fullgraph=True, backend="aot_eager"):
        actual = with_gradients(run(*qkv), [*qkv, layer.slopes])
        assert all(map(torch.equal, actual, expected))


def test_a_graph_break_inside_a_mod():
    def score_mod(score, b, h, q, kv):
        biased = score + kv / 9
        torch._dynamo.graph_break()
        return biased * 2

    def model(*qkv):
        return flashmod.flex_attention(*qkv, score_mod) + 1

    qkv = inputs("cpu")
    assert_same(torch.compile(model, backend="aot_eager")(*qkv), model(*qkv), qkv)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x * x / 9

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.saved_tensors[0] ** 2 / 3


def test_a_custom_function_inside_a_mod():
    def score_mod(score, b, h, q, kv):
        return Cube.apply(score)

    qkv = inputs("cpu")
    compiled = torch.compile(flashmod.flex_attention, fullgraph=True, backend="aot_eager")
    assert_same(compiled(*qkv, score_mod), dense(*qkv, score_mod), qkv)


def test_compiled_autograd_after_an_eager_forward_pass():
    layer, qkv, rest = Layer("cpu"), inputs("cpu"), (torch.tensor([19, 7]), 5)
    leaves = [*qkv, layer.slopes]
    expected = torch.autograd.grad(layer(*qkv, *rest).square().sum(), leaves)
    loss = layer(*qkv, *rest).square().sum()
    with compiled_autograd._enable(torch.compile(fullgraph=True, backend="aot_eager")):
        loss.backward()
    for leaf, right in zip(leaves, expected, strict=True):
        assert_near(leaf.grad, right)


def test_what_cannot_be_traced_is_named():
    def model(*qkv):
        return flashmod.flex_attention(*qkv, lambda s, b, h, q, kv: torch.lgamma(s))

    with pytest.raises(Exception, match=r"(?s)cannot trace 'lgamma'.*compile_test\.py"):
        torch.compile(model, fullgraph=True, backend="aot_eager")(*inputs("cpu"))


def test_export():
    layer, arguments = Layer("cpu"), (*inputs("cpu"), torch.tensor([19, 7]), 5)
    exported = torch.export.export(layer, arguments).module()
    assert torch.equal(exported(*arguments), layer(*arguments))


def test_the_operator_is_registered_correctly():
    arguments = window._program.key, ".q .k .v", inputs("cpu", kv_heads=2), "window", [4]
    torch.library.opcheck(torch.ops.flashmod.attention.default, arguments)
