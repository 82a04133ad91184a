"""Values in a traced mod round and wrap as PyTorch's do, and float64 loses nothing unnoticed."""

import math

import pytest
import torch
from support import assert_near, assert_same, dense, inputs

import flashmod

LENGTH = 19
AT = torch.arange(LENGTH)
BYTES = (AT * 13).to(torch.uint8)
WORDS = (AT * 110_000_000).int()
HALVES = (AT / 3).bfloat16()
TIMES = AT.double() + 1.7e9
EDGES = torch.tensor(
    [0, -0.0, 1e-8, 3e-8, 6.1e-5, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 2 - 2**-12, -2049, 65519,
     65520, -7e4, 3.39e38, 3.4e38, math.inf, -math.inf, math.nan, 1e-30]
)  # fmt: skip


def kept_pairs(rule, device="cpu", wrap=lambda function: function):
    """With equal scores and V the identity, the output shows the mask."""
    q = torch.zeros(1, 1, LENGTH, 32, device=device)
    v = torch.eye(LENGTH, 32, device=device)[None, None]
    mask = flashmod.create_block_mask(lambda b, h, q, kv: rule(q, kv), None, None, LENGTH, LENGTH)
    return wrap(flashmod.flex_attention)(q, q, v, block_mask=mask)[0, 0, :, :LENGTH] > 0


def assert_same_mask(rule, device="cpu", **options):
    at = AT.to(device)
    expected = rule(*torch.meshgrid(at, at, indexing="ij"))
    assert 0 < expected.sum() < expected.numel()
    for _ in range(2):
        assert torch.equal(kept_pairs(rule, device, **options), expected)


RULES = [
    lambda q, kv: ((q * 31 + kv + 7) * 2654435761).int() > 0,
    lambda q, kv: (q.to(torch.int32) * 1000003 + kv.int()) * 1000003 % 7 < 3,
    lambda q, kv: (q * 99991 * kv).type(torch.ShortTensor) > 0,
    lambda q, kv: (q.byte() - kv.byte() < 4) | (~kv.byte() == 250) | (-q.byte() == 253),
    lambda q, kv: ((q * 7).char() << 1).abs() > kv * 6,
    lambda q, kv: (q * kv * 999).to(torch.uint16).long() < 30000,
    lambda q, kv: BYTES[q] - BYTES[kv] < 60,
    lambda q, kv: WORDS[q] + WORDS[kv] > 0,
    lambda q, kv: (WORDS[q] ^ (WORDS[kv] << 3)) * 5 > kv,
    lambda q, kv: (q * 20).type_as(BYTES) > (kv * 20).to(BYTES[kv].dtype),
    lambda q, kv: torch.stack([BYTES[q], BYTES[kv]], -1).sum(-1) > 256,
    lambda q, kv: BYTES[q].clone().add_(BYTES[kv]) > 128,
    lambda q, kv: (q / 4).to(int) == (kv / 4).to(dtype=int),
    lambda q, kv: (3 ** (q * 9 + kv) > 0) ^ (2 ** (q * kv) > 0),
    lambda q, kv: (q + 1000).bfloat16() == (kv + 1000).to(HALVES.dtype),
    lambda q, kv: (q + 4096).half() >= kv + 4096,
    lambda q, kv: q.bfloat16() + 1024 > (kv + 1024).type_as(HALVES),
    lambda q, kv: (q / 10).half() + kv > 0.1,
    lambda q, kv: torch.full_like(q, 1001, dtype=torch.bfloat16).float() + q == 1000 + kv,
    lambda q, kv: TIMES[q] >= TIMES[kv],
    lambda q, kv: (TIMES[kv] < 1.7e9 + 7.5) & ((-TIMES)[q] < -1.7e9 - 3),
]


@pytest.mark.parametrize("rule", RULES, ids=range(len(RULES)))
def test_masks_agree_exactly(rule):
    assert_same_mask(rule)


@pytest.mark.parametrize(
    "rule",
    [
        pytest.param(each, marks=pytest.mark.slow) if index % 7 else each
        for index, each in enumerate(RULES)
    ],
    ids=range(len(RULES)),
)
def test_compiled_masks_agree_exactly(rule):
    assert_same_mask(rule, wrap=torch.compile(fullgraph=True, backend="aot_eager"))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_rounding_at_the_edges(device, dtype):
    values = EDGES.to(device)
    rounded = values.to(dtype).float()
    assert_same_mask(lambda q, kv: values[q].to(dtype).float() == rounded[kv], device)


def test_a_rounded_score_keeps_its_gradient():
    def score_mod(score, b, h, q, kv):
        return (score * 8 + 40).bfloat16().float()

    q, k, v = (each.detach().round().requires_grad_() for each in inputs("cpu"))
    out = flashmod.flex_attention(q, k, v, score_mod, scale=0.0171)
    # PyTorch rounds the gradient too.
    expected = dense(
        q, k, v, lambda s, *at: 8 * s + (score_mod(s, *at) - 8 * s).detach(), scale=0.0171
    )
    assert_same(out, expected, [q, k, v])


def test_what_cannot_overflow_is_not_wrapped():
    traced = flashmod.trace(mask_mod=lambda b, h, q, kv: (q.int() - kv.int()) // 2 < WORDS[b])
    assert ">>" not in traced.source


@pytest.mark.parametrize("compare", [torch.eq, torch.ne, torch.lt, torch.ge])
def test_float64_elements_are_compared_exactly(device, compare):
    values = EDGES.double().to(device)
    values[2:5] = torch.tensor([1e300, 1 + 2**-52, 1], dtype=torch.float64)
    assert_same_mask(lambda q, kv: compare(values[q], values[kv]), device)


@pytest.mark.filterwarnings("ignore:a mod computes in float32")
def test_float64_that_would_be_lost_is_refused():
    times, qkv = AT.double(), inputs("cpu")
    with pytest.warns(UserWarning, match="asks for float64"):
        assert_same_mask(lambda q, kv: times[q] - times[kv] < 4)
    mod = flashmod.load("times: f32[_]\ndef mask_mod(b, h, q, kv): return times[q] >= times[kv]")
    actions = [
        lambda: kept_pairs(lambda q, kv: times[q] - times[kv] < 4),
        lambda: kept_pairs(lambda q, kv: times[q].long() % 2 == kv % 2),
        lambda: flashmod.flex_attention(*qkv, lambda s, b, h, q, kv: s - (times[q] - times[kv])),
        lambda: mod(*qkv, times=times),
    ]
    for action in actions:
        action()
    times += 1.7e9
    for action in actions:
        with pytest.raises(flashmod.ArgumentError, match="'times' holds float64"):
            action()
    assert kept_pairs(lambda q, kv: times[q].float() == times[kv].float()).all()


def test_an_ordinary_float64_bias_is_narrowed():
    qkv, table = inputs("cpu"), torch.randn(LENGTH, dtype=torch.float64, requires_grad=True)

    def score_mod(score, b, h, q, kv):
        return (score + table[q - kv]).clamp(min=-1)

    assert_same(flashmod.flex_attention(*qkv, score_mod), dense(*qkv, score_mod), [*qkv, table])
    compiled = torch.compile(flashmod.flex_attention, fullgraph=True, backend="aot_eager")
    assert_near(compiled(*qkv, score_mod), dense(*qkv, score_mod))


def test_casts_that_the_language_cannot_make():
    with pytest.warns(UserWarning, match="asks for float64"):
        flashmod.trace(score_mod=lambda s, b, h, q, kv: s + WORDS[q].double())
    for cast in (lambda x: x.to(torch.float8_e4m3fn)), (lambda x: x.type("Int")):
        with pytest.raises(flashmod.TraceError, match=r"float8|Int"):
            flashmod.trace(score_mod=lambda s, b, h, q, kv, cast=cast: cast(s))
