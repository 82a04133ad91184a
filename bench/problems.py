"""A workload made concrete: seeded tensors, and the call that flashmod gets."""

import contextlib
import functools
import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

import flashmod
from timing import Step
from variants import DOCUMENT_LENGTHS, EXAMPLES, document_ids, make_variant
from workloads import Workload

Attention = Callable[[Tensor, Tensor, Tensor], Tensor]

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
# Powers of two, so that bf16 holds each scaled value exactly for the reference and the peers.
SCALES = {torch.float8_e4m3fn: 2**-6, torch.int8: 2**-5}
DROPOUT = 0.1
TOLERANCE = 2**-20
ROTATED_BYTES, MOST_LAYERS = 256 << 20, 16


class Problem:
    """What the two kinds have in common."""

    q: Tensor
    layers = 1  # calls in a step

    def __init__(self, row: Workload, device: str) -> None:
        torch.manual_seed(zlib.crc32(row.name.encode()))
        self.row, self.device = row, device
        self.dtype = DTYPES["bf16" if row.dtype == "e4m3" else row.dtype]  # of out
        self.stored = torch.int8 if "i8" in row.extras else None  # of whatever has eight bits
        if row.dtype == "e4m3" or "fp8" in row.extras:
            self.stored = torch.float8_e4m3fn
        with torch.device(device):
            self.variant = make_variant(row)
        self.dropout = DROPOUT if "dropout" in row.extras else 0.0
        tables = self.variant.tables.values() if "learned" in row.extras else ()
        self.learned = [table.requires_grad_() for table in tables]

    def draw(self, *sizes: int) -> Tensor:
        return torch.randn(sizes, dtype=self.dtype, device=self.device)

    def rounded(self, tensor: Tensor) -> Tensor:
        """The same values, whether or not a contestant stores them in eight bits."""
        if self.stored == torch.int8:
            return self.quantised(tensor).to(self.dtype) * SCALES[torch.int8]
        return tensor.to(self.stored).to(self.dtype) if self.stored else tensor

    def quantised(self, tensor: Tensor) -> Tensor:
        if not self.stored:
            return tensor
        scaled = tensor / SCALES[self.stored]
        return (scaled.round().clamp(-127, 127) if self.stored == torch.int8 else scaled).to(
            self.stored
        )

    def scaled_mod(self) -> flashmod.Mod:
        if not self.stored:
            return self.mod()
        q, kv = (
            torch.full([heads], SCALES[self.stored], device=self.device)
            for heads in (self.row.heads, self.row.kv_heads)
        )
        return self.mod().with_scales(q=q if self.row.dtype == "e4m3" else None, k=kv, v=kv)

    def ints(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32, device=self.device)

    def starts_of(self, lengths: Sequence[int]) -> Tensor:
        return self.ints([0, *itertools.accumulate(lengths)])

    def mod(self) -> flashmod.Mod:
        variant = self.variant
        if variant.lists is not None:
            lists = variant.lists.expand(self.row.batch, -1, -1, -1)
            return flashmod.load(variant.mod).with_key_lists(lists, key_block=variant.key_block)
        if variant.mod:
            return flashmod.load(variant.mod).bind(**variant.bindings)
        return flashmod.trace(
            score_mod=variant.score_mod(), mask_mod=variant.mask, device=self.device
        )

    def positions(self, b: int) -> tuple[Tensor, Tensor]:
        """Those of a sequence's queries and keys. Only a server's queries come at the end."""
        q_len, kv_len = self.row.q_lens[b], self.row.kv_lens[b]
        is_at_end = "at_end" in self.row.extras or isinstance(self, Traffic)
        queries, keys = (torch.arange(each, device=self.device) for each in (q_len, kv_len))
        return queries + (kv_len - q_len) * is_at_end, keys

    def rows_of(self, tensor: Tensor, b: int, h: int) -> Tensor:
        """One sequence and head of q, or of out."""
        raise NotImplementedError

    def keys_of(self, b: int, kv_head: int) -> tuple[Tensor, Tensor]:
        """One sequence and head of k and v."""
        raise NotImplementedError

    def flashmod_step(self, kind: str, pins: dict[str, Any]) -> Step:
        raise NotImplementedError

    def made_even(self) -> contextlib.AbstractContextManager[None]:
        """For a while, shares out the same pages evenly among the sequences."""
        raise NotImplementedError


class Batch(Problem):
    """q, k and v are [B, H, L, D] views of [B, L, H, D] storage, as a model's projections give."""

    def __init__(self, row: Workload, device: str) -> None:
        super().__init__(row, device)
        self.q = self.draw(row.batch, row.q_len, row.heads, row.head_dim).transpose(1, 2)
        self.k = self.draw(row.batch, row.kv_len, row.kv_heads, row.head_dim).transpose(1, 2)
        self.v = self.draw(row.batch, row.kv_len, row.kv_heads, row.value_dim).transpose(1, 2)
        self.q, self.k, self.v = (self.rounded(each) for each in (self.q, self.k, self.v))
        if "latent" in row.extras:
            self.v = self.k[..., : row.value_dim]
        self.dout = self.draw(row.batch, row.q_len, row.heads, row.value_dim).transpose(1, 2)
        # Peers differ over padded queries, so no gradient comes from those.
        if isinstance(lengths := self.variant.bindings.get("lengths"), Tensor):
            is_valid = torch.arange(row.q_len, device=device) < lengths[:, None]
            self.dout *= is_valid[:, None, :, None]

    def rows_of(self, tensor: Tensor, b: int, h: int) -> Tensor:
        return tensor[b, h]

    def keys_of(self, b: int, kv_head: int) -> tuple[Tensor, Tensor]:
        return self.k[b, kv_head], self.v[b, kv_head]

    def step(self, kind: str, attention: Attention) -> Step:
        @torch.no_grad()
        def forward() -> tuple[Tensor, ...]:
            return (attention(self.q, self.k, self.v),)

        def train() -> tuple[Tensor, ...]:
            leaves = [each.detach().requires_grad_() for each in (self.q, self.k, self.v)]
            out = attention(*leaves)
            return (out.detach(), *torch.autograd.grad(out, leaves + self.learned, self.dout))

        return train if kind == "train" else forward

    def flashmod_step(self, kind: str, pins: dict[str, Any]) -> Step:
        row, mod = self.row, self.scaled_mod()
        options: dict[str, Any] = {
            "dropout": self.dropout,
            "queries_at_end": "at_end" in row.extras,
        }
        if "packed" in row.extras:  # each document is a sequence
            lengths = document_ids(row.kv_len, DOCUMENT_LENGTHS).bincount().tolist()
            extent = flashmod.Extent(starts=self.starts_of(lengths), max_length=max(lengths))
            mod = flashmod.load(EXAMPLES / "causal.mod")
            options |= {"queries": extent, "keys": extent}
        if "tolerance" in row.extras:
            mod = mod.with_tolerance(TOLERANCE)
        attention = functools.partial(mod.pin(**pins), **options)
        if row.dtype == "e4m3":
            inputs = [self.quantised(each) for each in (self.q, self.k, self.v)]
            return lambda: (attention(*inputs),)
        if not row.page_size:
            return self.step(kind, attention)
        order = torch.randperm(sum(row.kv_lens) // row.page_size, device=self.device)
        pools = [
            each.transpose(1, 2).reshape(len(order), row.page_size, row.kv_heads, -1)[order]
            for each in (self.k, self.v)
        ]
        k, v = (pool.transpose(1, 2) for pool in pools)
        keys = flashmod.Extent(lengths=self.ints(row.kv_lens))
        table = order.argsort().int().view(row.batch, -1)
        return lambda: (attention(self.q, k, v, keys=keys, page_table=table),)


class Traffic(Problem):
    """A server's step: packed queries [rows, H, D], and pools of shuffled pages [pages, P, H, D].

    A small cache stands once for each of several layers, so that L2 cannot hold it.
    """

    def __init__(self, row: Workload, device: str) -> None:
        super().__init__(row, device)
        cache_bytes = sum(row.kv_lens) * row.kv_heads * row.head_dim * 2 * self.dtype.itemsize
        self.layers = min(max(ROTATED_BYTES // cache_bytes, 1), MOST_LAYERS)
        self.page_counts = [-(-length // row.page_size) for length in row.kv_lens]
        self.pages = torch.randperm(sum(self.page_counts), device=device).int()
        table = torch.nn.utils.rnn.pad_sequence(self.pages.split(self.page_counts), True)
        spare = -(-row.max_length // row.page_size) - table.shape[1]
        self.table = torch.nn.functional.pad(table, (0, spare))
        self.starts, self.lengths = self.starts_of(row.q_lens), self.ints(row.kv_lens)
        self.q = self.draw(sum(row.q_lens), row.heads, row.head_dim)
        self.caches = [self.draw_cache() for _ in range(self.layers)]

    def draw_cache(self) -> tuple[Tensor, Tensor]:
        row = self.row
        pool = (len(self.pages), row.page_size, row.kv_heads)
        k = self.draw(*pool, row.head_dim)
        v = k[..., : row.value_dim] if "latent" in row.extras else self.draw(*pool, row.value_dim)
        return (self.rounded(k), self.rounded(v)) if self.stored else (k, v)

    def rows_of(self, tensor: Tensor, b: int, h: int) -> Tensor:
        first = sum(self.row.q_lens[:b])
        return tensor[first : first + self.row.q_lens[b], h]

    def keys_of(self, b: int, kv_head: int) -> tuple[Tensor, Tensor]:
        pages, length = self.table[b, : self.page_counts[b]], self.row.kv_lens[b]
        k, v = (pool[:, :, kv_head][pages].flatten(0, 1)[:length] for pool in self.caches[-1])
        return k, v

    @contextlib.contextmanager
    def made_even(self) -> Iterator[None]:
        lengths, table = self.lengths.clone(), self.table.clone()
        each = len(self.pages) // self.row.batch
        self.lengths.fill_(each * self.row.page_size)
        self.table[:, :each] = self.pages[: each * self.row.batch].view(-1, each)
        yield
        self.lengths.copy_(lengths)
        self.table.copy_(table)

    def step(self, attention: Attention, caches: Sequence[tuple[Tensor, Tensor]] = ()) -> Step:
        def through_layers() -> tuple[Tensor, ...]:
            outs = [attention(self.q, k, v) for k, v in caches or self.caches]
            return (outs[-1],)

        return through_layers

    def flashmod_step(self, kind: str, pins: dict[str, Any]) -> Step:
        attention = functools.partial(
            self.scaled_mod().pin(**pins),
            queries=flashmod.Extent(starts=self.starts, max_length=self.row.q_len),
            keys=flashmod.Extent(lengths=self.lengths, max_length=self.row.max_length),
            page_table=self.table,
            queries_at_end=True,
        )
        pools = [[self.quantised(each).transpose(1, 2) for each in pair] for pair in self.caches]
        return self.step(attention, [(k, v) for k, v in pools])


def make_problem(row: Workload, device: str) -> Problem:
    return (Traffic if row.group == "traffic" else Batch)(row, device)
