"""A workload made concrete: seeded tensors, and its variant as flashmod and each peer spell it."""

import dataclasses
import functools
import itertools
import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import binding
from binding import Bindings, Launch, Training, c
from workloads import Workload

Tanh = Callable[[Tensor], Tensor]

DOCUMENT_LENGTHS = (700, 3100, 150, 5200, 1900, 420, 2600)
PAGE_SIZE = 16
DROPOUT, DROPOUT_SEED = 0.1, 7


@dataclasses.dataclass
class Variant:
    mod: str  # a file of examples/
    bindings: Bindings = dataclasses.field(default_factory=dict)
    # FlexAttention's two functions, which also define the reference.
    mask: Callable[..., Tensor] | None = None
    score: Callable[..., Tensor] | None = None
    mask_reads_batch: bool = False
    sdpa: dict[str, Any] | None = None  # its arguments, if SDPA can express the variant


def causal(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
    return q >= kv


def sliding(width: int, shift: int = 0) -> Callable[..., Tensor]:
    if shift:
        return lambda b, h, q, kv: sliding(width)(b, h, q + shift, kv)
    return lambda b, h, q, kv: (q >= kv) & (q - kv < width)


def padded(row: Workload, device: str) -> Variant:
    shortest = row.kv_len * 4 // 5 if row.variant == "key_padding_tight" else row.kv_len // 20
    lengths = torch.linspace(shortest, row.kv_len, row.batch).to(device, torch.int32)
    keep = torch.arange(row.kv_len, device=device) < lengths[:, None]
    if row.variant == "padding":
        variant = Variant(
            "padding",
            {"lengths": lengths},
            lambda b, h, q, kv: (kv < lengths[b]) & (q < lengths[b]),
        )
    else:
        variant = Variant("key_padding", {"pads": ~keep}, lambda b, h, q, kv: keep[b, kv])
    return dataclasses.replace(
        variant, mask_reads_batch=True, sdpa={"attn_mask": keep[:, None, None]}
    )


def document_ids(length: int, device: str) -> Tensor:
    runs = ([index] * size for index, size in enumerate(itertools.cycle(DOCUMENT_LENGTHS)))
    ids = itertools.islice(itertools.chain.from_iterable(runs), length)
    return torch.tensor(list(ids), dtype=torch.int32, device=device)


def neighbours(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
    side, radius = 128, 6
    rows = (q // side).clamp(radius, side - 1 - radius) - kv // side
    columns = (q % side).clamp(radius, side - 1 - radius) - kv % side
    return (rows.abs() <= radius) & (columns.abs() <= radius)


def make_variant(row: Workload, random: torch.Generator, tanh: Tanh) -> Variant:
    device = random.device.type

    def capped(score: Tensor, b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
        return 50.0 * tanh(score * (1 / 50.0))

    match row.variant.split("_"):
        case ["dense"]:
            return Variant("dense", sdpa={})
        case ["causal"]:
            return Variant("causal", mask=causal, sdpa={"is_causal": True})
        case ["softcap"]:
            return Variant("softcap", score=capped)
        case ["gemma2"]:
            return Variant("gemma2", {"window": 4096}, sliding(4096), capped)
        case ["key", "padding", *_] | ["padding"]:
            return padded(row, device)
        case ["alibi"]:
            slopes = torch.exp2(torch.arange(1, row.heads + 1, device=device) * (-8 / row.heads))
            return Variant("alibi", {}, causal, lambda s, b, h, q, kv: s + slopes[h] * (kv - q))
        case ["window", width]:
            shift = row.kv_len - row.q_len if row.extra == "at_end" else 0
            return Variant("window", {"window": int(width)}, sliding(int(width), shift))
        case ["prefix", "lm"]:
            return Variant(
                "prefix_lm", {"prefix": 1000}, lambda b, h, q, kv: (q >= kv) | (kv < 1000)
            )
        case ["document"]:
            doc = document_ids(row.kv_len, device)
            return Variant(
                "document", {"doc": doc}, lambda b, h, q, kv: (q >= kv) & (doc[q] == doc[kv])
            )
        case ["natten"]:
            return Variant("natten", mask=neighbours)
        case ["relative", "bias"]:
            last = row.q_len - 1
            table = torch.randn(row.heads, last + row.kv_len, generator=random, device=device)
            return Variant(
                "relative_bias",
                {"table": table},
                score=lambda s, b, h, q, kv: s + table[h, kv - q + last],
            )
    raise ValueError(f"no such variant: {row.variant}")


class Problem:
    """q, k and v are [B, H, L, D] views of [B, L, H, D] storage, as a model's projections give."""

    def __init__(self, row: Workload, device: str = "cuda", tanh: Tanh = torch.tanh) -> None:
        random = torch.Generator(device).manual_seed(zlib.crc32(row.name.encode()))
        dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}[row.dtype]

        def draw(heads: int, length: int) -> Tensor:
            sizes = (row.batch, length, heads, row.head_dim)
            return torch.randn(sizes, dtype=dtype, device=device, generator=random).transpose(1, 2)

        self.row = row
        self.q = draw(row.heads, row.q_len)
        self.k = draw(row.kv_heads, row.kv_len)
        self.v = draw(row.kv_heads, row.kv_len)
        self.variant = make_variant(row, random, tanh)
        self.dropout = DROPOUT if row.extra == "dropout" else 0.0
        self.learned = {
            name: value.requires_grad_()
            for name, value in self.variant.bindings.items()
            if row.extra == "learned" and isinstance(value, Tensor)
        }
        if row.kind == "train":
            self.dout = draw(row.heads, row.q_len)
            # Peers differ over padded queries, so no gradient comes from those.
            if isinstance(lengths := self.variant.bindings.get("lengths"), Tensor):
                valid = torch.arange(row.q_len, device=device) < lengths[:, None]
                self.dout *= valid[:, None, :, None]
        self._random = random
        self._kept_alive: list[Tensor] = []

    @functools.cached_property
    def flops(self) -> int:
        """Of the kept pairs only. No workload's mask depends on the head."""
        row, mask = self.row, self.variant.mask
        pairs = row.batch * row.q_len * row.kv_len
        if mask:
            queries = torch.arange(row.q_len, device=self.q.device)[:, None]
            keys = torch.arange(row.kv_len, device=self.q.device)
            pairs = sum(
                int(mask(b, 0, some, keys).expand(len(some), row.kv_len).sum())
                for b in range(row.batch)
                for some in queries.split(4096)
            )
        return (14 if row.kind == "train" else 4) * pairs * row.heads * row.head_dim

    def paged(self) -> tuple[Tensor, Tensor, dict[str, Any]]:
        """k and v as pools of shuffled pages, and the fields of fm_call that go with them."""
        row, device = self.row, self.q.device
        count = row.batch * row.kv_len // PAGE_SIZE
        order = torch.randperm(count, generator=self._random, device=device)
        k, v = (
            x.transpose(1, 2).reshape(count, PAGE_SIZE, row.kv_heads, -1)[order].transpose(1, 2)
            for x in (self.k, self.v)
        )
        table = order.argsort().int().view(row.batch, -1)
        lengths = torch.full((row.batch,), row.kv_len, dtype=torch.int32, device=device)
        self._kept_alive += [table, lengths]
        keys = c.Extent(lengths=lengths.data_ptr())
        return k, v, {"page_table": binding.view(table), "keys": keys}

    def packed(self) -> dict[str, Any]:
        """The fields of fm_call that make each document a sequence."""
        lengths = document_ids(self.row.kv_len, "cpu").bincount()
        starts = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).to(self.q.device, torch.int32)
        self._kept_alive.append(starts)
        extent = c.Extent(starts=starts.data_ptr(), max_length=int(lengths.max()))
        return {"queries": extent, "keys": extent, "sequence_count": len(lengths)}

    def launch(self, config: int = 0, **choice: int) -> Launch | Training:
        """Compiles flashmod's kernels. The arguments are fields of fm_kernel_desc.

        In training, `config` pins the backward kernel.
        """
        name, bindings, k, v = self.variant.mod, self.variant.bindings, self.k, self.v
        fields: dict[str, Any] = {}
        match self.row.extra:
            case "dropout":
                fields = {"dropout": c.Dropout(self.dropout, DROPOUT_SEED)}
            case "at_end":
                fields = {"flags": c.CALL_QUERIES_AT_END}
            case "pages":
                k, v, fields = self.paged()
            case "packed":
                name, bindings, fields = "causal", {}, self.packed()
        if not self.q.is_cuda:
            choice = {"backend": c.BACKEND_CPU}
        mod = binding.example(name)
        if self.row.kind == "forward":
            return Launch(mod, self.q, k, v, bindings, fields, config=config, **choice)
        forward = Launch(mod, self.q, k, v, bindings, fields, **choice)
        return Training(forward, self.dout, self.learned, config=config, **choice)
