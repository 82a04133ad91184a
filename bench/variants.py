"""The masks and scores that workloads.tsv names, as flashmod and each peer spell them.

Each function takes a workload, and any number that ends the name: window_128 is window(row, 128).
Tensors are made on PyTorch's default device.
"""

import dataclasses
import itertools
import pathlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from workloads import Workload

Function = Callable[..., Tensor]

EXAMPLES = pathlib.Path(__file__).resolve().parents[1] / "examples"
DOCUMENT_LENGTHS = (700, 3100, 150, 5200, 1900, 420, 2600)
CAP = 50.0


@dataclasses.dataclass
class Variant:
    # FlexAttention's two functions, which also define the reference. The score takes the tables
    # after its usual arguments, so that the reference can give it wider copies of them.
    mask: Function | None = None
    score: Function | None = None
    tables: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    head_axis: int = 0  # of each table
    mask_reads: str = ""  # which of b and h
    # A .mod file or its text. Without one, flashmod traces the two functions.
    mod: pathlib.Path | str = ""
    bindings: dict[str, Tensor | int] = dataclasses.field(default_factory=dict)
    lists: Tensor | None = None  # of keys, or of blocks of them; the mod then says what they do not
    key_block: int = 1
    # The arguments of the peers that can express the variant.
    sdpa: dict[str, Any] | None = None
    fa4: dict[str, Any] | None = None
    flex_block: int = 128

    def score_mod(self, tables: Sequence[Tensor] = ()) -> Function | None:
        score, given = self.score, tuple(tables or self.tables.values())
        return (lambda s, b, h, q, kv: score(s, b, h, q, kv, *given)) if score else None


VARIANTS: dict[str, Callable[..., Variant]] = {}


def variant(make: Callable[..., Variant]) -> Callable[..., Variant]:
    VARIANTS[make.__name__] = make
    return make


def make_variant(row: Workload) -> Variant:
    if row.variant in VARIANTS:
        return VARIANTS[row.variant](row)
    name, _, number = row.variant.rpartition("_")
    return VARIANTS[name](row, int(number))


def example(name: str, **fields: Any) -> Variant:
    return Variant(mod=EXAMPLES / f"{name}.mod", **fields)


def is_past(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
    return q >= kv


def capped(score: Tensor, *_: Tensor) -> Tensor:
    return CAP * torch.tanh(score / CAP)


def document_ids(length: int, sizes: Sequence[int]) -> Tensor:
    """Documents of these sizes, over and over."""
    runs = ([index] * size for index, size in enumerate(itertools.cycle(sizes)))
    return torch.tensor(list(itertools.islice(itertools.chain.from_iterable(runs), length)))


def is_near(centre: Tensor, other: Tensor, size: int, radius: int) -> Tensor:
    return (centre.clamp(radius, size - 1 - radius) - other).abs() <= radius


# ---- The example mods ----------------------------------------------------------------------------


@variant
def dense(row: Workload) -> Variant:
    return example("dense", sdpa={}, fa4={})


@variant
def causal(row: Workload) -> Variant:
    return example("causal", mask=is_past, sdpa={"is_causal": True}, fa4={"causal": True})


@variant
def softcap(row: Workload) -> Variant:
    return example("softcap", score=capped, fa4={"softcap": CAP})


@variant
def window(row: Workload, width: int) -> Variant:
    return example(
        "window",
        bindings={"window": width},
        mask=lambda b, h, q, kv: (q >= kv) & (q - kv < width),
        fa4={"window_size": (width - 1, 0)},
    )


@variant
def gemma2(row: Workload) -> Variant:
    local = window(row, 4096)
    options = (local.fa4 or {}) | {"softcap": CAP}
    return example("gemma2", bindings=local.bindings, mask=local.mask, score=capped, fa4=options)


@variant
def key_padding(row: Workload, shortest_percent: int = 5) -> Variant:
    lengths = torch.linspace(row.kv_len * shortest_percent // 100, row.kv_len, row.batch).int()
    keep = torch.arange(row.kv_len) < lengths[:, None]
    return example(
        "key_padding",
        bindings={"pads": ~keep},
        mask=lambda b, h, q, kv: keep[b, kv],
        mask_reads="b",
        sdpa={"attn_mask": keep[:, None, None]},
    )


@variant
def padding(row: Workload) -> Variant:
    keys_alone = key_padding(row).sdpa or {}
    lengths = keys_alone["attn_mask"].sum((1, 2, 3)).int()
    return example(
        "padding",
        bindings={"lengths": lengths},
        mask=lambda b, h, q, kv: (kv < lengths[b]) & (q < lengths[b]),
        mask_reads="b",
        sdpa=keys_alone,
    )


@variant
def alibi(row: Workload) -> Variant:
    return dataclasses.replace(slope_table(row), mod=EXAMPLES / "alibi.mod")


@variant
def prefix_lm(row: Workload) -> Variant:
    return example(
        "prefix_lm", bindings={"prefix": 1000}, mask=lambda b, h, q, kv: (q >= kv) | (kv < 1000)
    )


@variant
def document(row: Workload) -> Variant:
    doc = document_ids(row.kv_len, DOCUMENT_LENGTHS).int()
    return example(
        "document", bindings={"doc": doc}, mask=lambda b, h, q, kv: (q >= kv) & (doc[q] == doc[kv])
    )


@variant
def natten(row: Workload) -> Variant:
    def mask(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
        return is_near(q // 128, kv // 128, 128, 6) & is_near(q % 128, kv % 128, 128, 6)

    return example("natten", mask=mask)


@variant
def relative_bias(row: Workload) -> Variant:
    last = row.q_len - 1
    tables = {"table": torch.randn(row.heads, last + row.kv_len)}
    return example(
        "relative_bias",
        tables=tables,
        bindings=tables,
        score=lambda s, b, h, q, kv, table: s + table[h, kv - q + last],
    )


# ---- Biases --------------------------------------------------------------------------------------


@variant
def slope_table(row: Workload) -> Variant:
    """ALiBi, with slopes that the compiler cannot see."""
    slopes = torch.exp2(torch.arange(1, row.heads + 1) * (-8 / row.heads))
    return Variant(is_past, lambda s, b, h, q, kv: s + slopes[h] * (kv - q))


@variant
def dense_bias(row: Workload) -> Variant:
    """SDPA's float mask."""
    bias = torch.randn(row.batch, row.heads, row.q_len, row.kv_len, dtype=torch.bfloat16)
    return Variant(score=lambda s, b, h, q, kv: s + bias[b, h, q, kv], sdpa={"attn_mask": bias})


@variant
def pair_bias(row: Workload) -> Variant:
    """One bias for the whole batch, as in Swin and in AlphaFold's triangle attention."""
    pairs = torch.randn(row.heads, row.q_len, row.kv_len, dtype=torch.bfloat16)
    return Variant(
        score=lambda s, b, h, q, kv, bias: s + bias[h, q, kv],
        tables={"bias": pairs},
        sdpa={"attn_mask": pairs},
    )


@variant
def t5_buckets(row: Workload) -> Variant:
    """On each side, 8 exact distances and then 8 buckets that widen up to a distance of 128."""

    def score(s: Tensor, b: Tensor, h: Tensor, q: Tensor, kv: Tensor, table: Tensor) -> Tensor:
        distance = (kv - q).abs()
        widening = (torch.log(distance.clamp(min=1) / 8) * 2.885).to(distance.dtype)
        bucket = torch.where(distance < 8, distance, (8 + widening).clamp(max=15))
        return s + table[16 * (kv > q) + bucket, h]

    return Variant(score=score, tables={"table": torch.randn(32, row.heads)}, head_axis=1)


@variant
def forgetting(row: Workload) -> Variant:
    """Forgetting attention. FlexAttention cannot index a learned tensor twice, so there are two."""
    gates = torch.nn.functional.logsigmoid(torch.randn(row.batch, row.heads, row.kv_len) + 4)
    return Variant(
        is_past,
        lambda s, b, h, q, kv, at_query, at_key: s + at_query[b, h, q] - at_key[b, h, kv],
        {"at_query": gates.cumsum(-1), "at_key": gates.cumsum(-1)},
        head_axis=1,
    )


# ---- Sparse masks --------------------------------------------------------------------------------


@variant
def bool_mask(row: Workload) -> Variant:
    """Packed documents, written out pair by pair as Transformers does."""
    sizes = [(300 + 170 * b, 900, 64) for b in range(row.batch)]
    doc = torch.stack([document_ids(row.kv_len, each) for each in sizes])
    keep = doc[:, :, None].eq(doc[:, None]).tril()
    return Variant(
        lambda b, h, q, kv: keep[b, q, kv], mask_reads="b", sdpa={"attn_mask": keep[:, None]}
    )


@variant
def windowed_documents(row: Workload) -> Variant:
    doc = document_ids(row.kv_len, (800, 210, 1500, 95, 430, 3000))
    return Variant(lambda b, h, q, kv: (q >= kv) & (doc[q] == doc[kv]) & (q - kv < 1792))


@variant
def block_diffusion(row: Workload) -> Variant:
    """A noised copy of the text and then a clean one, each in blocks of 16."""
    half = row.kv_len // 2

    def mask(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
        q_block, kv_block = q % half // 16, kv % half // 16
        q_is_noised, kv_is_noised = q < half, kv < half
        is_earlier = torch.where(q_is_noised, q_block > kv_block, q_block >= kv_block)
        return (q_block == kv_block) & (q_is_noised == kv_is_noised) | ~kv_is_noised & is_earlier

    return Variant(mask)


@variant
def video_neighbours(row: Workload) -> Variant:
    """5 x 15 x 15 neighbours in 16 frames of 48 x 48."""

    def mask(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
        frames = is_near(q // (48 * 48), kv // (48 * 48), 16, 2)
        lines = is_near(q // 48 % 48, kv // 48 % 48, 48, 7)
        return frames & lines & is_near(q % 48, kv % 48, 48, 7)

    return Variant(mask)


@variant
def image_neighbours(row: Workload) -> Variant:
    """80 x 80 neighbours in an image of 256 x 256."""

    def is_inside(centre: Tensor, other: Tensor) -> Tensor:
        first = (centre - 40).clamp(0, 256 - 80)
        return (first <= other) & (other < first + 80)

    return Variant(
        lambda b, h, q, kv: is_inside(q // 256, kv // 256) & is_inside(q % 256, kv % 256)
    )


@variant
def dilated(row: Workload) -> Variant:
    return Variant(lambda b, h, q, kv: ((q - kv).abs() <= 1024) & ((q - kv) % 4 == 0))


@variant
def longformer(row: Workload) -> Variant:
    is_global = torch.arange(row.kv_len) % 1021 == 0
    return Variant(lambda b, h, q, kv: ((q - kv).abs() <= 256) | is_global[q] | is_global[kv])


@variant
def chosen_blocks(row: Workload, size: int) -> Variant:
    """Each head keeps its diagonal blocks, and a random tenth of the others."""
    count = -(-row.kv_len // size)
    chosen = (torch.rand(row.heads, count, count) < 0.1) | torch.eye(count, dtype=torch.bool)
    return Variant(
        lambda b, h, q, kv: chosen[h, q // size, kv // size], mask_reads="h", flex_block=size
    )


def draw_earlier(row: Workload, count: int, block: int) -> tuple[Tensor, Tensor]:
    """Random blocks of keys up to each query's own: as lists that end in -1, and as a table."""
    blocks = torch.arange(-(-row.kv_len // block))
    is_later = blocks > torch.arange(row.kv_len - row.q_len, row.kv_len)[:, None] // block
    ranks, picks = (
        torch.rand(is_later.shape).masked_fill(is_later, -1).topk(min(count, len(blocks)))
    )
    table = torch.zeros_like(is_later).scatter(1, picks, True)
    return picks.where(ranks >= 0, -1).int()[None, None], table


@variant
def chosen_per_query(row: Workload) -> Variant:
    """Each query keeps 16 random blocks of 64 earlier keys, as in native sparse attention."""
    _, chosen = draw_earlier(row, 16, 64)
    return Variant(lambda b, h, q, kv: chosen[q, kv // 64] & (q >= kv))


@variant
def listed_per_query(row: Workload) -> Variant:
    """chosen_per_query, with the blocks as key lists."""
    lists, chosen = draw_earlier(row, 16, 64)
    return Variant(
        lambda b, h, q, kv: chosen[q, kv // 64] & (q >= kv),
        mod=EXAMPLES / "causal.mod",
        lists=lists,
        key_block=64,
    )


@variant
def top(row: Workload, count: int) -> Variant:
    """Each query keeps so many random earlier keys, as in DeepSeek's sparse attention."""
    lists, chosen = draw_earlier(row, count, 1)
    first = row.kv_len - row.q_len
    return Variant(
        lambda b, h, q, kv: chosen[q - first, kv] & (q >= kv),
        mod=EXAMPLES / "dense.mod",
        lists=lists,
    )


def reaching(row: Workload, index: str) -> Variant:
    """A window that keeps the whole cache, with its width in a tensor."""
    return Variant(
        is_past,
        mod=f"reach: i32[_]\ndef mask_mod(b, h, q, kv):\n    return 0 <= q - kv < reach[{index}]\n",
        bindings={"reach": torch.full((row.kv_heads,), row.kv_len, dtype=torch.int32)},
    )


@variant
def one_reach(row: Workload) -> Variant:
    return reaching(row, "0")


@variant
def head_reach(row: Workload) -> Variant:
    return reaching(row, "h // (H // H_KV)")
