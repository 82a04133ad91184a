"""What flash-attn's calls share: its options as a mod, and its layouts."""

import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _library as c
from ._attend import as_number, attend
from ._autograd import is_direct
from ._extent import Extent, add_extents, as_batch
from ._launch import KEY_LISTS, SCALES
from ._mod import Mod
from ._program import parse, program_of
from ._scales import named_scales, pack_scales
from ._wrap import wrap

# How far a key lies behind a query, when the last of each are side by side.
_BEHIND = "(q + (KV_LEN - Q_LEN) - kv)"


class Options(NamedTuple):
    dropout_p: float = 0.0
    softmax_scale: float | None = None
    causal: bool = False
    window_size: tuple[int, int] = (-1, -1)
    softcap: float = 0.0
    alibi_slopes: Tensor | None = None
    deterministic: bool = False
    mod: Mod | None = None
    num_splits: int | None = 0
    left_padding: Tensor | None = None
    descales: tuple[Tensor | None, ...] = (None, None, None)  # of q, k and v


@functools.lru_cache(maxsize=1024)
def _build(key: str, left: bool, right: int, softcap: float, slopes: int, padded: bool) -> Any:
    """`right` is -1 for no limit, 0 for causal and 1 for a parameter. `slopes` is their rank."""
    top, conditions, score = [], [], "score"
    if left:
        top.append("_window_left: int")
        conditions.append(f"{_BEHIND} <= _window_left")
    if right > 0:
        top.append("_window_right: int")
    if right >= 0:
        conditions.append(f"{_BEHIND} >= {'-_window_right' if right else 0}")
    if padded:
        top.append("_cache_leftpad: i32[B]")
        conditions.append("kv >= _cache_leftpad[b]")
    if softcap:
        score = f"{softcap!r} * math.tanh(score / {softcap!r})"
    if slopes:
        top.append(f"_alibi_slopes: f32[{'H' if slopes == 1 else 'B, H'}]")
        distance = _BEHIND if right == 0 else f"math.abs{_BEHIND}"
        score = f"{score} - _alibi_slopes[{'h' if slopes == 1 else 'b, h'}] * {distance}"
    bodies = {}
    if conditions:
        kept = " and ".join(conditions)
        bodies["mask_mod"] = lambda own: f"{kept} and {own}(b, h, q, kv)" if own else kept
    if score != "score":
        bodies["score_mod"] = lambda own: f"{own}({score}, b, h, q, kv)" if own else score
    return wrap(program_of(key) if key else parse("", "<flash_attn>"), top, bodies)


@torch.compiler.assume_constant_result
def _program(*description: Any) -> Any:
    return _build(*description)


def scales_of(options: Options, group: int = 1) -> dict[str, Tensor]:
    """The mod's own, unless the call has others. `group` query heads share each of q's descales."""
    q, k, v = options.descales
    if isinstance(q, Tensor) and q.ndim in (1, 2) and q.shape[-1] > 1 and group > 1:
        q = q.repeat_interleave(group, -1)
    own = options.mod._tensors if isinstance(options.mod, Mod) else {}
    return {name: own[name] for name in SCALES if name in own} | named_scales(q=q, k=k, v=v)


def window_of(window_size: Any) -> tuple[Any, Any]:
    if not hasattr(window_size, "__iter__") or len(window_size) != 2:
        raise c.ArgumentError(f"window_size is {window_size!r}; expected (left, right)")
    return as_number("window_size", window_size[0]), as_number("window_size", window_size[1])


def is_readable(tensor: Any) -> bool:
    """Whether its values can be checked without waiting for a device or breaking a trace."""
    return isinstance(tensor, Tensor) and tensor.is_cpu and is_direct([tensor])


def packed(starts: Any, longest: Any, lengths: Tensor | None = None) -> Extent:
    """A sequence that is longer than promised would be cut short without a word."""
    longest = int(as_number("the greatest sequence length", longest))
    held = starts.diff() if lengths is None and is_readable(starts) else lengths
    if held is not None and is_readable(held) and longest > 0 and bool((held > longest).any()):
        raise c.ArgumentError(
            f"a sequence has {int(held.max())} rows, but the greatest length is given as {longest}"
        )
    return Extent(starts, lengths, max_length=longest)


def flash(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    options: Options,
    with_lse: bool,
    queries: Extent | None = None,
    keys: Extent | None = None,
    page_table: Tensor | None = None,
) -> tuple[Tensor, Any]:
    """Tensors are [B, length, heads, D], or [rows, heads, D] where an extent has starts."""
    mod, slopes = options.mod, options.alibi_slopes
    if mod is not None and not isinstance(mod, Mod):
        raise c.ArgumentError(
            f"mod is {mod!r}; expected what flashmod.load or flashmod.trace gives"
        )
    tensors, numbers = ({}, {}) if mod is None else mod._arguments({})
    left, right = window_of(options.window_size)
    right = 0 if options.causal else right
    if left >= 0:
        numbers["_window_left"] = min(left, c.MAX_LENGTH)
    if right > 0:
        numbers["_window_right"] = min(right, c.MAX_LENGTH)
    if slopes is not None:
        if slopes.ndim not in (1, 2):
            raise c.ArgumentError(f"alibi_slopes has rank {slopes.ndim}; expected [H] or [B, H]")
        tensors["_alibi_slopes"] = slopes.float()
    if options.left_padding is not None:
        tensors["_cache_leftpad"] = options.left_padding
    softcap = as_number("softcap", options.softcap or 0.0)
    if not 0 <= softcap < math.inf:
        raise c.ArgumentError(f"softcap is {softcap}; expected 0, for none, or a positive number")
    program = _program(
        "" if mod is None else mod._program.key,
        bool(left >= 0),
        1 if right > 0 else 0 if right == 0 else -1,
        float(softcap),
        0 if slopes is None else slopes.ndim,
        options.left_padding is not None,
    )

    is_packed = queries is not None and queries.starts is not None
    has_packed_keys = keys is not None and keys.starts is not None
    ranks = 3 if is_packed else 4, *[3 if has_packed_keys else 4] * 2
    if (q.ndim, k.ndim, v.ndim) != ranks:
        raise c.ArgumentError(f"q, k and v have ranks {q.ndim, k.ndim, v.ndim}; expected {ranks}")
    if any(each is not None for each in options.descales):
        tensors |= scales_of(options, q.shape[-2] // max(k.shape[-2], 1))
    if is_packed:
        pack_scales(tensors, q=q, k=k, v=v)
        if KEY_LISTS in tensors:
            tensors[KEY_LISTS] = as_batch(tensors[KEY_LISTS])
    q, k, v = ((each if each.ndim == 4 else each[None]).transpose(1, 2) for each in (q, k, v))
    add_extents(queries, keys, q.shape[0], tensors, numbers)
    if page_table is not None:
        tensors[".page_table"] = page_table
    if mod is not None and (keys is not None or q.shape[2] != k.shape[2]):
        numbers[".flags"] = c.CALL_QUERIES_AT_END
    if options.deterministic:
        numbers[".gradients.flags"] = c.GRADIENTS_DETERMINISTIC
    if options.num_splits == 1:
        numbers[".split_keys"] = c.MAX_LENGTH
    scale, dropout = options.softmax_scale, options.dropout_p
    out, lse = attend(program, q, k, v, tensors, numbers, scale, dropout, with_lse)
    out = out.transpose(1, 2).contiguous()  # as it already is, if q's dimensions are in this order
    return (out[0], lse[0] if with_lse else None) if is_packed else (out, lse)
