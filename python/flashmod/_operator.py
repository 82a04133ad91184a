"""The launches as PyTorch operators, for whatever watches or replaces the dispatcher.

An operator takes no dicts, so a call's tensors and numbers each travel as a list beside one string
of their names.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.types import Number
from torch.utils.flop_counter import register_flop_formula

from . import _launch
from ._program import program_of


def named(names: str, values: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(names.split(), values, strict=True))


def flat(values: dict[str, Any]) -> tuple[str, list[Any]]:
    return " ".join(values), list(values.values())


@torch.library.custom_op("flashmod::attention", mutates_args=())
def forward_op(
    key: str, names: str, tensors: Sequence[Tensor], number_names: str, numbers: Sequence[Number]
) -> tuple[Tensor, Tensor]:
    program, given, values = program_of(key), named(names, tensors), named(number_names, numbers)
    lse = _launch.new_lse(program, given[".q"], values)
    return _launch.forward(program, given, values, lse), lse


@forward_op.register_fake
def _(key: str, names: str, tensors: Sequence[Tensor], *numbers: Any) -> tuple[Tensor, Tensor]:
    given, values = named(names, tensors), named(*numbers)
    lse = _launch.new_lse(program_of(key), given[".q"], values)
    return _launch.new_out(given[".q"], given[".v"], values), lse


@torch.library.custom_op("flashmod::attention_backward", mutates_args=())
def backward_op(
    key: str,
    learned: str,
    names: str,
    tensors: Sequence[Tensor],
    number_names: str,
    numbers: Sequence[Number],
) -> list[Tensor]:
    given = named(names, tensors)
    return _launch.backward(program_of(key), given, named(number_names, numbers), learned.split())


@backward_op.register_fake
def _(key: str, learned: str, names: str, tensors: Sequence[Tensor], *_: Any) -> list[Tensor]:
    return _launch.new_gradients(named(names, tensors), learned.split())


def _lengths(tensors: dict[str, Tensor], side: str, most: int, batch: int) -> list[int]:
    """Each sequence's length. A fake or meta tensor cannot say, and counts as the most."""
    starts, lengths = tensors.get(f".{side}.starts"), tensors.get(f".{side}.lengths")
    if lengths is None and starts is not None:
        lengths = starts.diff()
    if lengths is None or type(lengths) is not Tensor or lengths.is_meta:
        return [most] * batch
    return list(lengths.tolist())


def _flops(arguments: Sequence[Any], key_products: int, value_products: int) -> int:
    """Counts every pair of each sequence, masked or not, as PyTorch does for its own attention."""
    tensors, numbers = named(*arguments[-4:-2]), named(*arguments[-2:])
    (batch, heads, q_len, dim), (_, _, kv_len, value_dim) = tensors[".q"].shape, tensors[".v"].shape
    if ".page_table" in tensors:
        kv_len *= tensors[".page_table"].shape[1]
    batch = numbers.get(".sequence_count", batch)
    queries, keys = (
        _lengths(tensors, side, numbers.get(f".{side}.max_length") or length, batch)
        for side, length in (("queries", q_len), ("keys", kv_len))
    )
    if _launch.KEY_LISTS in tensors:
        listed = tensors[_launch.KEY_LISTS].shape[-1] * numbers[".key_lists.key_block"]
        keys = [listed] * batch
    pairs = sum(rows * columns for rows, columns in zip(queries, keys, strict=True))
    return int(2 * heads * pairs * (key_products * dim + value_products * value_dim))


@register_flop_formula(torch.ops.flashmod.attention, get_raw=True)
def _(*arguments: Any, **_: Any) -> int:
    return _flops(arguments, 1, 1)


@register_flop_formula(torch.ops.flashmod.attention_backward, get_raw=True)
def _(*arguments: Any, **_: Any) -> int:
    return _flops(arguments, 3, 2)
