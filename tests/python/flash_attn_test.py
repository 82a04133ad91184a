"""flash-attn's calls and PyTorch's varlen call have their documented meanings."""

import inspect

import pytest
import torch
from support import assert_near, assert_same, dense, ints, randn

import flashmod
from flashmod import flash_attn as fa
from flashmod import varlen

OPTIONS = [
    {},
    {"causal": True, "softmax_scale": 0.2},
    {"causal": True, "window_size": (3, 5), "alibi_slopes": (4,)},
    {"window_size": (-1, 2), "softcap": 1.5, "deterministic": True},
    {"window_size": (2, -1), "softcap": 2.0, "alibi_slopes": (2, 4)},
]
EVEN_KEYS = flashmod.load(
    "gain: float\n"
    "def mask_mod(b, h, q, kv): return kv % 2 == 0 or kv == q\n"
    "def score_mod(s, b, h, q, kv): return gain * s + b * kv / 9\n"
).bind(gain=0.5)


def with_slopes(options, device):
    shape = options.get("alibi_slopes")
    return options | {"alibi_slopes": torch.rand(shape, device=device)} if shape else options


def expected(q, k, v, b, causal=False, window_size=(-1, -1), softcap=0, alibi_slopes=None, **rest):
    """For sequence b alone, as [length, heads, D]: its out and its lse."""
    shift, (left, right) = len(k) - len(q), window_size
    right = 0 if causal else right

    def mask_mod(_, h, i, j):
        kept = ((left < 0) | (j >= i + shift - left)) & ((right < 0) | (j <= i + shift + right))
        return kept & ((j % 2 == 0) | (j == i + max(shift, 0))) if rest.get("mod") else kept

    def score_mod(score, _, h, i, j):
        score = softcap * (score / softcap).tanh() if softcap else score
        if alibi_slopes is not None:
            score = score - alibi_slopes.expand(2, -1)[b, h] * (i + shift - j).abs()
        return 0.5 * score + b * j / 9 if rest.get("mod") else score

    heads_first = (each.transpose(0, 1)[None] for each in (q, k, v))
    out, lse = dense(*heads_first, score_mod, mask_mod, None, rest.get("softmax_scale"), True)
    return out[0].transpose(0, 1), lse[0]


def for_each(sequences, **options):
    return zip(*(expected(*each, b, **options) for b, each in enumerate(sequences)), strict=True)


@pytest.mark.parametrize("mod", [None, EVEN_KEYS], ids=["plain", "mod"])
@pytest.mark.parametrize("options", OPTIONS)
def test_dense_and_varlen(device, options, mod):
    options = with_slopes(options, device) | {"mod": mod}
    for q_len, kv_len in (5, 11), (9, 6):
        q, k, v = (randn(2, *each, 64, device=device) for each in [(q_len, 4), *[(kv_len, 2)] * 2])
        out, lse, _ = fa.flash_attn_func(q, k, v, return_attn_probs=True, **options)
        outs, lses = for_each(zip(q, k, v, strict=True), **options)
        assert out.is_contiguous()
        assert_near(lse, torch.stack(lses))
        assert_same(out, torch.stack(outs), [q, k, v])
    q, k, v = (each.flatten(0, 1) for each in (q, k, v))
    layout = ints([0, 4, 18], device), ints([0, 9, 12], device), 14, 9
    out, lse, _ = fa.flash_attn_varlen_func(q, k, v, *layout, return_attn_probs=True, **options)
    outs, lses = for_each([(q[:4], k[:9], v[:9]), (q[4:], k[9:], v[9:])], **options)
    assert_near(lse, torch.cat(lses, 1))
    assert_same(out, torch.cat(outs), [q, k, v])


def test_packed_forms(device):
    qkv, options = randn(2, 7, 3, 4, 64, device=device), (0.0, 0.3, True, (2, 0))
    rows, starts = qkv.flatten(0, 1), ints([0, 7, 14], device)
    for out in (
        fa.flash_attn_qkvpacked_func(qkv, *options),
        fa.flash_attn_kvpacked_func(qkv[:, :, 0], qkv[:, :, 1:], *options),
        fa.flash_attn_varlen_qkvpacked_func(rows, starts, 7, *options),
        fa.flash_attn_varlen_kvpacked_func(rows[:, 0], rows[:, 1:], starts, starts, 7, 7, *options),
    ):
        outs, _ = for_each((x.unbind(1) for x in qkv), softmax_scale=0.3, window_size=(2, 0))
        assert_same(out.view(2, 7, 4, 64), torch.stack(outs), [qkv])


def rotated(x, positions, cos, sin, interleaved):
    half = cos.shape[1]
    columns = (
        torch.arange(2 * half).view(half, 2).T
        if interleaved
        else torch.arange(2 * half).view(2, half)
    )
    first, second = x[..., columns[0]].double(), x[..., columns[1]].double()
    cos, sin, result = cos[positions, None], sin[positions, None], x.double().clone()
    result[..., columns[0]], result[..., columns[1]] = (
        first * cos - second * sin,
        first * sin + second * cos,
    )
    return result


@pytest.mark.parametrize("layout", ["padded", "indexed", "paged", "left-padded"])
@pytest.mark.parametrize(
    ("q_len", "interleaved", "options"),
    [
        (3, True, OPTIONS[2]),
        (3, False, {"softcap": 2.0}),
        (1, False, {"num_splits": 1}),
        (2, None, OPTIONS[1]),
    ],
)
@torch.no_grad()
def test_a_cache(device, layout, q_len, interleaved, options):
    options, lengths = with_slopes(options, device), [9, 4]
    q, k, v = (randn(2, q_len, heads, 64, device=device) for heads in (4, 2, 2))
    whole = randn(2, 2, 12, 2, 64, device=device)
    given, first = {"cache_seqlens": ints(lengths, device)}, [0, 0]
    if interleaved is not None:
        angles = torch.rand(12, 8, device=device) * 6
        tables = angles.cos().to(q.dtype), angles.sin().to(q.dtype)
        given |= dict(rotary_cos=tables[0], rotary_sin=tables[1], rotary_interleaved=interleaved)
    stored = torch.clone
    if layout == "indexed":
        given["cache_batch_idx"], stored = ints([1, 0], device), lambda x: x.flip(1)
    elif layout == "paged":
        given["block_table"] = ints([[5, 4, 3], [2, 1, 0]], device)
        stored = lambda x: x.reshape(2, 6, 4, 2, 64).flip(1)  # noqa: E731
    elif layout == "left-padded":
        given["cache_leftpad"] = ints(first := [2, 3], device)
    caches, q_before = stored(whole), q.clone()
    out, lse = fa.flash_attn_with_kvcache(
        q, *caches, k, v, return_softmax_lse=True, **given, **options
    )

    assert torch.equal(q, q_before)
    sequences = []
    for b, length in enumerate(lengths):
        at, rows, new = torch.arange(length, length + q_len), q[b], k[b]
        if interleaved is not None:
            new = rotated(new, at, *tables, interleaved)
            rows = rotated(
                rows, at if options.get("causal") else 0 * at + length, *tables, interleaved
            )
        whole[0, b, at], whole[1, b, at] = new.to(whole), v[b]
        sequences.append((rows, *whole[:, b, first[b] : length + q_len]))
    outs, lses = for_each(sequences, **options)
    assert_near(caches, stored(whole))
    assert_near(out, torch.stack(outs))
    assert_near(lse, torch.stack(lses), 2e-2 if device == "cuda" else None)


@torch.no_grad()
def test_a_cache_that_is_only_read(device):
    q, (k, v) = randn(2, 2, 4, 64, device=device), randn(2, 2, 8, 2, 64, device=device)
    for length in None, 5:
        out = fa.flash_attn_with_kvcache(q, k, v, cache_seqlens=length, causal=True, mod=EVEN_KEYS)
        sequences = zip(q, k[:, :length], v[:, :length], strict=True)
        assert_near(out, torch.stack(next(for_each(sequences, causal=True, mod=True))))
    starts, table = (
        (ints([0, 2, 4], device), ints([0, 5, 10], device)),
        ints([[0, 1], [2, 3]], device),
    )
    rows, pools = q.flatten(0, 1), [each.view(4, 4, 2, 64) for each in (k, v)]
    options = {"window_size": (-1, 0), "block_table": table, "mod": EVEN_KEYS}
    assert_near(
        fa.flash_attn_varlen_func(rows, *pools, *starts, 2, 5, **options), out.flatten(0, 1)
    )
    options |= {"enable_gqa": True, "seqused_k": ints([5, 5], device)}
    assert_near(
        varlen.varlen_attn(rows, *pools, starts[0], None, 2, 5, **options), out.flatten(0, 1)
    )


def test_pytorchs_varlen_call(device):
    q, k, v = (randn(12, 4, 64, device=device) for _ in range(3))
    starts, aux = ints([0, 5, 12], device), varlen.AuxRequest(lse=True)
    out, lse = varlen.varlen_attn(q, k, v, starts, starts, 7, 7, window_size=(3, 0), return_aux=aux)
    outs, lses = for_each([(q[:5], k[:5], v[:5]), (q[5:], k[5:], v[5:])], window_size=(3, 0))
    assert_near(lse, torch.cat(lses, 1))
    assert_same(out, torch.cat(outs), [q, k, v])
    out, used = torch.empty_like(q), ints([2, 7], device)
    assert varlen.varlen_attn_out(out, q, k, v, starts, starts, 7, 7, seqused_k=used) is out
    assert_near(out, torch.cat(next(for_each([(q[:5], k[:2], v[:2]), (q[5:], k[5:], v[5:])]))))


def test_the_signature_holds_pytorchs():
    theirs = inspect.signature(pytest.importorskip("torch.nn.attention.varlen").varlen_attn)
    assert theirs.parameters.keys() <= inspect.signature(varlen.varlen_attn).parameters.keys()


def test_under_compile(device):
    def step(q, k, v, caches, lengths, cos):
        out = fa.flash_attn_func(
            q, k, v, causal=True, softcap=2.0, window_size=(2, 0), mod=EVEN_KEYS
        )
        return out + fa.flash_attn_with_kvcache(
            q, caches[0], caches[1], k, v, cos, cos, lengths, causal=True
        )

    qkv = [randn(2, 3, 4, 64, device=device) for _ in range(3)]
    caches, rest = (
        qkv[0].new_zeros(2, 2, 2, 8, 4, 64),
        (ints([2, 5], device), torch.rand(8, 4).to(qkv[0])),
    )
    ours, right = caches[0].clone(), caches[1].clone()
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    assert_same(compiled(*qkv, ours, *rest), step(*qkv, right, *rest), qkv)
    assert torch.equal(ours, right)
    assert ours.any()


def test_a_cache_with_room_for_more_sequences(device):
    q, k, v, *caches = (randn(size, 5, 2, 64, device=device).detach() for size in (1, 1, 1, 3, 3))
    before = [each.clone() for each in caches]
    out = fa.flash_attn_with_kvcache(q[:, :1], *caches, k[:, :1], v[:, :1], cache_seqlens=4)
    for cache, old, new in zip(caches, before, (k, v), strict=True):
        old[0, 4] = new[0, 0]
        assert torch.equal(cache, old)
    expected = dense(*(each[:1].transpose(1, 2) for each in (q[:, :1], *before)))
    assert_near(out.transpose(1, 2), expected)


def test_refusals():
    q, starts = randn(1, 3, 2, 8), torch.tensor([0, 3], dtype=torch.int32)
    cases = {
        "weights that dropout kept": lambda: fa.flash_attn_func(
            q, q, q, 0.1, return_attn_probs=True
        ),
        r"expected \(4, 4, 4\)": lambda: fa.flash_attn_func(q[0], q[0], q[0]),
        r"expected \[..., 3, heads, D\]": lambda: fa.flash_attn_qkvpacked_func(q[:, :2]),
        "with cache_seqlens": lambda: fa.flash_attn_with_kvcache(q, q, q, q, q),
        "flashmod.trace": lambda: fa.flash_attn_func(q, q, q, mod=flashmod.noop_mask),
        "alibi_slopes": lambda: fa.flash_attn_func(q, q, q, alibi_slopes=torch.ones(3)),
        "alibi_slopes has rank 0": lambda: fa.flash_attn_func(q, q, q, alibi_slopes=torch.ones(())),
        r"expected \(left, right\)": lambda: fa.flash_attn_func(q, q, q, window_size=2),
        "has 3 rows": lambda: fa.flash_attn_varlen_func(*[q[0]] * 3, starts, starts, 3, 2),
        "given as 2": lambda: varlen.varlen_attn(*[q[0]] * 3, starts, starts, 2, 3),
        "cannot be None": lambda: fa.flash_attn_varlen_func(*[q[0]] * 3, starts, starts, None, 3),
        "not 1 and 3 new": lambda: fa.flash_attn_with_kvcache(q, q, q, q, q, cache_seqlens=1),
        "not 4 and 0": lambda: fa.flash_attn_with_kvcache(q, q, q, cache_seqlens=starts[1:] + 1),
    }
    for message, action in cases.items():
        with pytest.raises(flashmod.ArgumentError, match=message):
            action()
