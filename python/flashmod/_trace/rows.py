"""Operations on rows: reductions, products and searches."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._library import MAX_LENGTH
from . import arithmetic
from .arithmetic import convert, where
from .dtypes import as_dtype
from .recording import plain
from .shaping import dims_of, getitem, unsqueeze
from .terms import BOOL, FLOAT, INT, Counter, Loop, Term, operands_first
from .values import Traced, elementwise, lift, refusal, scalar

Combine = Callable[..., Any]
_SHORT, _LONGEST_UNROLLED, _LONGEST_LOOP = 8, 1024, 4096


def _unrolled(combine: Combine, value: Traced, counts: dict[int, int]) -> Traced:
    parts = []
    for picks in itertools.product(*map(range, counts.values())):
        chosen = dict(zip(counts, picks, strict=True))
        index = (chosen.get(dim, slice(None)) for dim in range(len(value.sizes)))
        parts.append(getitem(value, tuple(index)))
    while len(parts) > 1:  # as a tree, since a lazy element is worked out by recursion
        parts = [functools.reduce(combine, parts[i : i + 2]) for i in range(0, len(parts), 2)]
    return parts[0]


def _looped(function: str, value: Traced, counts: dict[int, int]) -> Traced:
    element_of, rank = value.element, len(value.sizes)

    def element(at: Sequence[Term]) -> Term:
        counters, others = {dim: Counter(count) for dim, count in counts.items()}, iter(at)
        term = element_of([counters.get(dim) or next(others) for dim in range(rank)])
        for counter in reversed(counters.values()):
            term = Loop(function, counter, term)
        return term

    sizes = [size for dim, size in enumerate(value.sizes) if dim not in counts]
    if not sizes:
        return scalar(element(()), value.home)
    return Traced(value.kind, sizes, element, value.home)


def _reduction(combine: Combine, kind: Callable[[int], int], loop: str = "") -> Combine:
    """`loop` is the language's name for it, if it has one."""

    def operation(input: Traced, dim: Any = None, keepdim: bool = False) -> Traced:
        value = convert(input, kind(input.kind))
        counts = {each: plain(value.sizes[each]) for each in dims_of(value, dim)}
        count, most = math.prod(counts.values()), _LONGEST_LOOP if loop else _LONGEST_UNROLLED
        if not 0 < count <= most:
            raise refusal(f"a reduction of {count} terms", f"it takes 1 to {most}")
        is_long = loop and count > _SHORT
        result = _looped(loop, value, counts) if is_long else _unrolled(combine, value, counts)
        return functools.reduce(unsqueeze, counts, result) if keepdim else result

    return operation


_sum = _reduction(arithmetic.add, lambda kind: max(kind, INT), "sum")
_amin = _reduction(arithmetic.minimum, lambda kind: kind)
_amax = _reduction(arithmetic.maximum, lambda kind: kind)


def _extreme(of_row: Combine, pairwise: Combine) -> Combine:
    def operation(input: Any, other: Any = None) -> Any:
        if other is None:
            return of_row(input)
        if not isinstance(other, Tensor):
            raise refusal("min or max along a dimension", "use amin or amax")
        return pairwise(input, other)

    return operation


def _mean(input: Traced, dim: Any = None, keepdim: bool = False) -> Any:
    count = math.prod(plain(input.sizes[each]) for each in dims_of(input, dim))
    return _sum(input, dim, keepdim) / count


def _norm(
    input: Traced,
    p: Any = None,
    dim: Any = None,
    keepdim: bool = False,
    *,
    ord: Any = None,
    out: None = None,
    dtype: Any = None,
) -> Any:
    x, order = convert(input, FLOAT), plain(p if ord is None else ord)
    order = 2 if order in (None, "fro") else order
    if isinstance(order, str) or out is not None:
        raise refusal(f"the norm {order!r}" if out is None else "a norm with out")
    if math.isinf(order):
        return (_amax if order > 0 else _amin)(x.abs(), dim, keepdim)
    if order in (0, 1):
        return _sum(x.abs() if order else convert(x != 0, FLOAT), dim, keepdim)
    total = _sum(x * x if order == 2 else x.abs() ** order, dim, keepdim)
    is_zero = total == 0  # where PyTorch passes no gradient, and the root's is infinite
    safe = where(is_zero, 1.0, total)
    return where(is_zero, 0.0, safe.sqrt() if order == 2 else safe ** (1 / order))


def _linalg_norm(
    input: Traced, ord: Any = None, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    if len(dims_of(input, dim)) > 1 and ord not in (None, "fro"):
        raise refusal("this norm of a matrix")
    return _norm(input, ord, dim, keepdim)


def _along_last(first: Any, second: Any) -> Any:
    """Unlike a product and a sum, it does not broadcast a row of one."""
    if not first.sizes or not second.sizes or first.sizes[-1] != second.sizes[-1]:
        raise refusal(f"a product of shapes {list(first.sizes)} and {list(second.sizes)}")
    return _sum(arithmetic.mul(first, second), -1)


def _linear(input: Traced, weight: Traced, bias: Any = None) -> Any:
    rows = unsqueeze(input, -2) if input.sizes and len(weight.sizes) == 2 else input
    product = _along_last(rows, weight)
    return product if bias is None else product + bias


def _dot(input: Traced, other: Traced) -> Any:
    if len(input.sizes) != 1 and len(other.sizes) != 1:
        raise refusal("a product of two matrices", "one side must be a vector")
    return _along_last(input, other)


def _matmul(input: Traced, other: Traced) -> Any:
    if len(input.sizes) == 1 and len(other.sizes) > 1:
        element_of, (*outer, rows, columns) = other.element, other.sizes
        sizes = (*outer, columns, rows)
        other = Traced(other.kind, sizes, lambda at: element_of([*at[:-2], at[-1], at[-2]]))
    return _dot(input, other)


def _whole_row(row: Traced) -> Sequence[Term] | None:
    """The tensor and its other indices, if the row is all of its last dimension."""
    place = Counter(1)
    read = row.element([place])
    if not read.template.startswith("{}[") or read.operands[-1] is not place:
        return None
    others = read.operands[:-1]
    return None if any(place in operands_first(each) for each in others) else others


def _bucketize(
    input: Any, boundaries: Traced, *, out_int32: bool = False, right: bool = False
) -> Traced:
    if len(boundaries.sizes) != 1:
        raise refusal("a search in anything but one row", "index the sorted tensor first")

    def search(value: Term) -> Term:
        assert row is not None
        indices = f"[{', '.join(['{}'] * (len(row) - 1))}]" if len(row) > 1 else ""
        term = Term(INT, f"bucketize({{}}, {{}}{indices}{', right=True' * right})", value, *row)
        term.bounds = 0, 2 * MAX_LENGTH - 1
        return term

    right = bool(plain(right))
    if row := _whole_row(boundaries):
        place = elementwise(search, input)
    else:
        value = unsqueeze(lift(input), -1)
        place = _sum(~(value < boundaries if right else value <= boundaries), -1)
    return as_dtype(place, torch.int32 if out_int32 else None)


def _searchsorted(
    sorted_sequence: Traced,
    input: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
) -> Traced:
    return _bucketize(input, sorted_sequence, out_int32=out_int32, right=right or side == "right")


# Each key lists PyTorch's names for the operation.
ROW_WISE: dict[str, Combine] = {
    "sum": _sum,
    "mean": _mean,
    "prod": _reduction(arithmetic.mul, lambda kind: max(kind, INT)),
    "any": _reduction(arithmetic.logical_or, lambda _: BOOL, "any"),
    "all": _reduction(arithmetic.logical_and, lambda _: BOOL, "all"),
    "amin": _amin,
    "amax": _amax,
    "min": _extreme(_amin, arithmetic.minimum),
    "max": _extreme(_amax, arithmetic.maximum),
    "norm linalg_vector_norm": _norm,
    "linalg_norm": _linalg_norm,
    "linear": _linear,
    "dot inner mv": _dot,
    "matmul": _matmul,
    "bucketize": _bucketize,
    "searchsorted": _searchsorted,
}
