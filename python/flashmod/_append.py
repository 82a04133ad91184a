"""Appends new keys and values to a cache, with rotary embedding."""

import types
from ctypes import byref
from typing import Any

import torch
from torch import Tensor

from . import _launch
from . import _library as c
from ._attend import as_number
from ._autograd import is_direct
from ._extent import Extent, add_extents, as_batch
from ._launch import Numbers, Tensors
from ._scales import named_scales, pack_scales

_WRITTEN = (".k_cache", ".v_cache", ".q_out")
_kept = types.SimpleNamespace(launches={})


class _Append(_launch.KeptCall):
    def __init__(self, _: Any, tensors: Tensors, numbers: Numbers) -> None:
        super().__init__(c.AppendDesc(), tensors, numbers)
        self.call.backend = c.BACKEND_CPU if self.gpu is None else c.GPU_BACKENDS["auto"]

    def enqueue(self, stream: int | None) -> None:
        self.call.stream = stream
        c.check(c.library.fm_append(byref(self.call)))


def _written(tensors: Tensors) -> Tensors:
    """Scales for each token are written, and any others are read."""
    return {
        name: tensor
        for name, tensor in tensors.items()
        if name in _WRITTEN or (name in _launch.SCALES and tensor.ndim == 3)
    }


def _run(tensors: Tensors, numbers: Numbers) -> None:
    for name, tensor in _written(tensors).items():
        if tensor.is_neg() or tensor._is_zerotensor():
            raise c.ArgumentError(f"{name[1:]} is a lazy view, which cannot be written")
    _launch.run(_kept, tensors, numbers, {}, _Append)


@torch.library.custom_op("flashmod::append", mutates_args=("written",))
def _operator(written: list[Tensor], read: list[Tensor], names: str, numbers: list[int]) -> None:
    """`names` has those of the written tensors, the read ones and the numbers, in that order."""
    listed, tensors = names.split(), [*written, *read]
    named = dict(zip(listed, tensors, strict=False))
    named |= {".q": named[".q_out"]} if ".q_out" in named and ".q" not in named else {}
    _run(named, dict(zip(listed[len(tensors) :], numbers, strict=True)))


def append(
    k: Tensor,
    v: Tensor | None,
    k_cache: Tensor,
    v_cache: Tensor | None,
    /,
    *,
    queries: Extent | None = None,
    keys: Extent | None = None,
    page_table: Tensor | None = None,
    after_lengths: bool = False,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    q: Tensor | None = None,
    q_out: Tensor | None = None,
    positions: Tensor | None = None,
    interleaved: bool = False,
    rotary_start: int = 0,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
) -> None:
    """Writes k and v [B, H_KV, new rows, D] as each sequence's last valid rows of a cache.

    `queries`, `keys` and `page_table` are those of the call that follows with `queries_at_end`, so
    `keys.lengths` counts the new rows already, unless `after_lengths` is set. With cos and sin
    [positions, R / 2], R columns of k are rotated on the way, and of q in place or into q_out.

    Rows are divided by the scales of an 8-bit cache, which are as `Mod.with_scales` takes them.
    Those for each token are written, so that each row's largest element fills the dtype's range.
    """
    rows = dict(k=k, v=v, q=q, q_out=q if q_out is None else q_out)
    caches = dict(k_cache=k_cache, v_cache=v_cache)
    others = dict(page_table=page_table, cos=cos, sin=sin, positions=positions)
    tensors = {f".{n}": t for n, t in {**rows, **caches, **others}.items() if t is not None}
    tensors |= named_scales(k=k_scale, v=v_scale)
    if q_out is not None and q is None:
        raise c.ArgumentError("q_out needs q")
    if torch.is_grad_enabled() and any(t.requires_grad for t in tensors.values()):
        raise c.ArgumentError("append has no gradient; call it under torch.no_grad()")
    flags = c.APPEND_INTERLEAVED if interleaved else 0
    numbers = {".flags": flags | (c.APPEND_AFTER_LENGTHS if after_lengths else 0)}
    numbers[".rotary_start"] = as_number("rotary_start", rotary_start)
    add_extents(queries, keys, k.shape[0], tensors, numbers)
    if ".keys.starts" in tensors:
        pack_scales(tensors, k=k_cache, v=k_cache)
    for side, group in ("queries", rows), ("keys", caches):
        for name in group if f".{side}.starts" in tensors else ():
            if f".{name}" in tensors:
                tensors[f".{name}"] = as_batch(tensors[f".{name}"])
    if positions is not None:
        positions = positions.int() if positions.dtype == torch.int64 else positions
        is_flat = positions.ndim == 1 and ".queries.starts" in tensors
        tensors[".positions"] = positions[None] if is_flat else positions

    written = _written(tensors)
    if is_direct(tensors.values()) and not k.is_meta:
        _run(tensors, numbers)
        return torch.autograd.graph.increment_version(list(written.values()))
    in_place = q_out is None or q_out is q  # an operator must not be given one tensor twice
    read = {n: t for n, t in tensors.items() if n not in written and not (n == ".q" and in_place)}
    names = " ".join([*written, *read, *numbers])
    _operator(list(written.values()), list(read.values()), names, list(numbers.values()))
