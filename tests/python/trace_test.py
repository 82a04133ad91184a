"""The tracer gives each operation PyTorch's meaning, and explains what it cannot trace."""

import math

import pytest
import torch
import torch.nn.functional as F
from support import assert_near, assert_same, dense, inputs, randn

import flashmod

TABLE = torch.linspace(-1, 1, 60).view(20, 3)
IDS = torch.arange(20, dtype=torch.uint8) // 3
THREE, HALF = 3, 0.5


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class Doubled(StraightThrough):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


@torch.library.custom_op("flashmod_test::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x * x * x


cube.register_fake(torch.empty_like)


def in_place(s, q, kv):
    total = s.clone()
    alias = total
    total += q
    total.mul_(0.1)
    return alias


# Each gives a new score from the score and two positions.
FORMULAS = [
    lambda s, q, kv: s.atan() * s.detach() + torch.atan2(s, kv - 7.5) + torch.logaddexp(s, q / 9),
    lambda s, q, kv: s + (q - kv).sqrt().nan_to_num(HALF) + (1 / kv).nan_to_num(posinf=THREE),
    lambda s, q, kv: s + (q - kv) // THREE + (q - kv) % -THREE + (kv - q) / 4,
    lambda s, q, kv: s + (7 - q) // 2 + 9 // (q + 1) + 9 % (kv + 1) + 2 / (kv + 1),
    lambda s, q, kv: s + torch.div(q - kv, 3, rounding_mode="trunc") + torch.fmod(q - kv, 4),
    lambda s, q, kv: s + (q * HALF - kv) // 2 + (q * HALF - kv) % 1.5 + torch.fmod(s, 0.7),
    lambda s, q, kv: s + 2 ** (kv % 3) + (q % 3) ** 2 + (-1) ** kv + 0.5**kv + (q + 1) ** -HALF,
    lambda s, q, kv: s * ((q > 3) + (kv > 3)) + (q > 5) * (kv > 5) + ((q > 2) == (kv > 7)),
    lambda s, q, kv: s + ((q ^ kv) & 3 | 4) + (~q >> 1) % 3 + (1 << (kv % 3)) + (~(q > kv) ^ True),
    lambda s, q, kv: s + torch.logical_and(q % 2, kv) + torch.logical_not(kv % 3) - (q > kv).int(),
    lambda s, q, kv: s + (kv * 40).to(torch.int8) / 64 + (s * 2).long() + (q % 2).bool().float(),
    lambda s, q, kv: s.where(q > kv, 1) + torch.where(q > 3, 1, -s) + s.masked_fill(kv == 2, -2.0),
    lambda s, q, kv: s.clamp(-0.5, HALF) + s.clamp(max=0.2) + torch.clip(q - kv, min=-2, max=THREE),
    lambda s, q, kv: torch.max(s, -s * HALF) + torch.minimum(q, kv) / 9 + s.clamp_min(0.1),
    lambda s, q, kv: (
        torch.add(s, kv, alpha=HALF) - torch.sub(s, q, alpha=2) + torch.lerp(s, -s, 0.2)
    ),
    lambda s, q, kv: (q / 2).round() * s + (kv / 3).ceil() + (q / 3 - 2).trunc() + (-kv / 3).frac(),
    lambda s, q, kv: s.sin() + s.cos() + s.erf() + s.sigmoid() + (s / 4).tan() + s.erfc(),
    lambda s, q, kv: (s / 3).sinh() - (s / 3).cosh() + (s / 99).expm1() + s.square().add(1).log10(),
    lambda s, q, kv: (kv + 1).rsqrt() + kv.sqrt() * s + kv.log1p() + (kv + 1).reciprocal().log2(),
    lambda s, q, kv: F.gelu(s, approximate="tanh") + F.silu(s) + F.softplus(s) + F.logsigmoid(s),
    lambda s, q, kv: F.elu(s) + F.leaky_relu(s, 0.2) + F.mish(s) + F.hardtanh(s) + F.relu6(s),
    lambda s, q, kv: torch.where(q >= kv, s, -math.inf),
    lambda s, q, kv: torch.where(kv != 1, s, torch.tensor(float("-inf"), device=s.device)),
    lambda s, q, kv: torch.where(kv != 1, s, torch.finfo(torch.float32).min),
    lambda s, q, kv: s + torch.zeros_like(s) + torch.full_like(q, 2) * kv / 9 + s.new_ones(()),
    lambda s, q, kv: s + TABLE[kv - q, 1] + TABLE[:, 2][kv] + TABLE.double()[q, -1] * TABLE[3, 0],
    lambda s, q, kv: s + (TABLE[q] * TABLE[kv]).sum(-1) + TABLE[kv][..., 1:].amax(-1),
    lambda s, q, kv: s + (TABLE[q] - TABLE[kv]).abs().mean(dim=-1) + (TABLE[kv] > 0).any(-1),
    lambda s, q, kv: s + torch.stack([q, kv, q - kv], -1).amin(-1) / 5 + (IDS[q] == IDS[kv]),
    lambda s, q, kv: s + F.embedding(kv, TABLE)[..., 0] + torch.arange(20)[kv] / TABLE.shape[0],
    lambda s, q, kv: Doubled.apply(s) + cube(kv / 9),
    in_place,
]


@pytest.mark.filterwarnings("ignore:Error detected in")  # cube has no backward pass
@pytest.mark.parametrize("formula", FORMULAS, ids=range(len(FORMULAS)))
def test_means_what_it_does_in_pytorch(formula):
    def score_mod(score, b, h, q, kv):
        return formula(score, q, kv)

    qkv = inputs("cpu", batch=1, heads=1)
    expected = dense(*qkv, score_mod)
    flashmod.flex_attention(*qkv, score_mod)  # so that the one compared is a replay
    assert_same(flashmod.flex_attention(*qkv, score_mod), expected, qkv)
    compiled = torch.compile(flashmod.flex_attention, fullgraph=True, backend="aot_eager")
    assert_near(compiled(*qkv, score_mod), expected)


def test_rows_that_are_read_whole_get_gradients():
    left, right = randn(19, 5), randn(19, 5)
    qkv = inputs("cpu")
    out = flashmod.flex_attention(*qkv, lambda s, b, h, q, kv: s + torch.dot(left[q], right[kv]))
    assert_same(out, dense(*qkv, lambda s, *_: s + left @ right.T), [*qkv, left, right])


def test_the_text_is_readable_and_can_be_saved(tmp_path):
    window, lengths = 5, torch.tensor([19, 7])
    traced = flashmod.trace(
        mask_mod=flashmod.and_masks(
            lambda b, h, q, kv: q - kv < window, lambda b, h, q, kv: kv < lengths[b]
        ),
        score_mod=lambda score, b, h, q, kv: 30 * torch.tanh(score / 30),
    )
    assert str(traced) == (
        "window: int = 5\n"
        "lengths: i64[_]\n\n"
        "def mask_mod(b, h, q, kv):\n"
        "    return ((q - kv) < window) and (kv < lengths[b])\n\n"
        "def score_mod(score, b, h, q, kv):\n"
        "    return tanh(score / 30) * 30\n"
    )
    traced.save(tmp_path / "saved.mod")
    qkv = inputs("cpu")
    assert torch.equal(flashmod.load(tmp_path / "saved.mod")(*qkv, lengths=lengths), traced(*qkv))


def test_captured_names_hide_nothing():
    def make(q, tanh, B, größe):
        return lambda s, b, h, i, j: (s * q).tanh() * tanh + B * j / größe

    qkv = inputs("cpu")
    score_mod = make(0.5, 2.0, 1, 9)
    assert_same(flashmod.flex_attention(*qkv, score_mod), dense(*qkv, score_mod), qkv)


@pytest.mark.parametrize(
    ("score_mod", "message"),
    [
        (lambda s, b, h, q, kv: s if q > kv else -s, "a branch on a traced value"),
        (lambda s, b, h, q, kv: s * (0 <= q - kv < 4), "chained comparison"),
        (lambda s, b, h, q, kv: s + [1, 2][h], "a traced value as a Python index"),
        (lambda s, b, h, q, kv: s + math.exp(kv), "math function"),
        (lambda s, b, h, q, kv: s + q.item(), r"\.item\(\)"),
        (lambda s, b, h, q, kv: torch.lgamma(s), "'lgamma'"),
        (lambda s, b, h, q, kv: TABLE[q].softmax(0)[0], "'softmax'"),
        (lambda s, b, h, q, kv: s + TABLE[q / 2, 0], "an index that is not an int"),
        (lambda s, b, h, q, kv: StraightThrough.apply(s), "autograd.Function"),
        (lambda s, b, h, q, kv: TABLE[q], r"returned shape \[3\]"),
        (lambda s, b, h, q, kv: None, "returned None"),
    ],
)
def test_a_refusal_names_the_operation_and_the_line(score_mod, message):
    for _ in range(2):
        with pytest.raises(flashmod.TraceError, match=message) as caught:
            flashmod.flex_attention(*inputs("cpu"), score_mod)
        is_in_helper = message == "autograd.Function"
        line = (StraightThrough.forward if is_in_helper else score_mod).__code__.co_firstlineno
        assert str(caught.value).startswith(f"{__file__}:{line + 2 * is_in_helper}: ")


def test_a_mods_own_error_passes_through():
    with pytest.raises(ZeroDivisionError):
        flashmod.trace(score_mod=lambda s, b, h, q, kv: s + 1 / (THREE - 3))
    with pytest.raises(flashmod.TraceError, match="expected a bool"):
        flashmod.trace(mask_mod=lambda b, h, q, kv: q - kv)
