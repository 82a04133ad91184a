"""The keys that a sparse model's indexer picks, as key lists."""

import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .._launch import KEY_LISTS
from .._python_mods import Fields
from ._lazy import Lazy
from ._mask import LazyMask
from ._packed import Packing

_TILE_QUERIES = 128
_GATHER_COST = 32  # of a listed key for one key head, in masked pairs of a query head


class Picks(NamedTuple):
    """[B, head groups, Q_LEN, any] blocks of the batch's keys, with -1 for none."""

    indices: Tensor
    block: int = 1

    def suit_a_mask(self, query: Tensor, key: Tensor) -> bool:
        """Where few heads share a list that is a large share of the keys, gathering costs more than
        masking. A table is then within a fixed multiple of the keys listed."""
        sharing = query.shape[1] // max(key.shape[1], self.indices.shape[1])
        return (
            query.is_cuda
            and query.shape[2] >= _TILE_QUERIES
            and sharing * key.shape[2] <= _GATHER_COST * self.indices.shape[3] * self.block
        )

    def as_mask(self, heads: int, kv_len: int) -> Callable[..., Tensor]:
        indices, block = self
        columns = -(-kv_len // block) + 1  # -1 lands in the last, which no key reads
        table = indices.new_zeros((*indices.shape[:3], columns), dtype=torch.bool)
        table.scatter_(3, indices.long().clamp(-1, columns - 1) % columns, True)
        group = heads // indices.shape[1]
        return lambda b, h, q, kv: table[b, h // group, q, kv // block]

    def with_heads(self, key: Tensor, value: Tensor) -> tuple["Picks", Tensor, Tensor]:
        """Repeats heads until each key head has a list of its own, or all share one."""
        groups, kv_heads = self.indices.shape[1], key.shape[1]
        if groups in (1, kv_heads):
            return self, key, value
        heads = math.lcm(groups, kv_heads)
        indices, key, value = (
            each if each.shape[1] == heads else each.repeat_interleave(heads // each.shape[1], 1)
            for each in (self.indices, key, value)
        )
        return Picks(indices, self.block), key, value

    def packed(self, packing: Packing, kv_len: int) -> "Picks":
        """As single keys, since sequences start anywhere, counted from their sequence's first."""
        indices, device = self.indices, self.indices.device
        if self.block > 1:
            steps = torch.arange(self.block, device=device)
            indices = (indices[..., None] * self.block + steps).flatten(-2)
        batch, _, q_len, _ = indices.shape
        rows = torch.arange(batch * q_len, device=device)
        q_starts: Any = packing.queries.starts
        kv_starts: Any = packing.keys.starts
        firsts = kv_starts[torch.searchsorted(q_starts, rows, right=True) - 1]
        shifts = (rows // q_len * kv_len - firsts).to(indices.dtype)
        indices = indices.transpose(0, 1).flatten(1, 2)[None]
        return Picks((indices + shifts[:, None]).where(indices >= 0, -1))

    def describe(self, fields: Fields) -> None:
        fields[0][KEY_LISTS] = self.indices
        fields[1].update({".key_lists.query_block": 1, ".key_lists.key_block": self.block})


class Selection(Lazy):
    """Stands for a tensor with one value at the listed keys of each row, and another elsewhere.

    It answers just the steps by which DeepSeek V4 turns its picks into a bias.
    """

    def __init__(
        self, table: Callable[[], Tensor], indices: Tensor, length: int, values: Any, dtype: Any
    ) -> None:
        shape = (*indices.shape[:-1], length)

        def make() -> Tensor:
            inside, outside = torch.tensor(values, dtype=dtype, device=indices.device)
            return torch.where(table().view(shape), inside, outside)

        super().__init__(make, shape, dtype, indices.device)
        self.table, self.indices, self.values = table, indices, values

    def _with(self, values: Any, dtype: Any, indices: Tensor | None = None) -> "Selection":
        indices = self.indices if indices is None else indices
        return Selection(self.table, indices, self.shape[-1], values, dtype)

    def __invert__(self) -> Any:
        if self.tensor is not None or self.dtype != torch.bool:
            return ~self.dense()
        return self._with(tuple(not each for each in self.values), torch.bool)

    def masked_fill(self, mask: Any, value: Any) -> Any:
        is_alike = isinstance(mask, Selection) and mask.indices is self.indices
        if self.tensor is None and is_alike and mask.tensor is None and isinstance(value, float):
            pairs = zip(mask.values, self.values, strict=True)
            return self._with(tuple(value if fills else own for fills, own in pairs), self.dtype)
        return self.dense().masked_fill(mask, value)

    def unsqueeze(self, dim: int) -> Any:
        if self.tensor is not None or not 0 <= dim < self.ndim:
            return self.dense().unsqueeze(dim)
        return self._with(self.values, self.dtype, self.indices.unsqueeze(dim))

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), keywords: Any = None) -> Any:
        if function is torch.zeros_like and args and list(keywords or ()) == ["dtype"]:
            return args[0]._with((0, 0), keywords["dtype"])
        return super().__torch_function__(function, _, args, keywords)


def keep_selections_lazy(modeling: ModuleType) -> None:
    """DeepSeek V4 passes no indices to attention, but only the table that it makes of them."""
    names = vars(modeling)
    original = names.get("build_selection_mask")
    if original is None or hasattr(original, "__wrapped__"):
        return

    @functools.wraps(original)
    def build(topk_indices: Tensor, kv_length: int) -> Any:
        if is_compiling():
            return original(topk_indices, kv_length)
        table = functools.partial(original, topk_indices, kv_length)
        return Selection(table, topk_indices, kv_length, (True, False), torch.bool)

    names["build_selection_mask"] = build


def after_window(mask: LazyMask, tail: Any) -> Picks | None:
    """The lists of a sliding window that is followed by picked keys, or None for any other."""
    is_picked = isinstance(tail, Selection) and tail.values == (0, -math.inf)
    if not is_picked or tail.tensor is not None or mask.window is None:
        return None
    (width, first), (batch, _, q_len, length) = mask.window, mask.shape
    own = first + torch.arange(q_len, device=mask.device)
    near = (own[:, None] - torch.arange(width, device=mask.device)).to(tail.indices.dtype)
    near = near.where(near < length, -1).expand(batch, 1, -1, -1)
    return Picks(torch.cat([near, (tail.indices + length).where(tail.indices >= 0, -1)], -1))
