"""Gives the language's 64-bit ints and 32-bit floats the behaviour of PyTorch's other dtypes.

Narrow ints wrap. A cast to a 16-bit float rounds, and so does arithmetic on its result. Arithmetic
on a 16-bit tensor stays in float32, as it does in PyTorch's fused kernels.
"""

import functools
import math
import struct
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from .._float64 import ordinals
from .._library import warn
from .arithmetic import convert, where
from .terms import BOOL, FLOAT, INT, Declared, Literal, Term
from .values import DTYPE_OF_KIND, Float64, Traced, Typing, elementwise, kind_of, lift, refusal

_HALVES = (torch.float16, torch.bfloat16)
_COMPARISONS = "eq ne not_equal lt less le less_equal gt greater ge greater_equal"
_STEPS = """ceil floor round trunc fix frac sign sgn floor_divide floordiv remainder mod fmod
logical_and logical_or logical_xor logical_not any all bucketize searchsorted"""
_KEEP_THEIR_DTYPE = ("sum", "prod", "bucketize", "searchsorted")
_NO_FLOAT64 = "a mod computes in float32, though it asks for float64: its result may differ"


def _wrapped(term: Term, dtype: torch.dtype) -> Term:
    least, most, bits = torch.iinfo(dtype).min, torch.iinfo(dtype).max, 8 * dtype.itemsize
    if least <= term.bounds[0] and term.bounds[1] <= most:
        return term
    # Unlike a mask of the low bits, this leaves the tile test exact where nothing overflows.
    moved = Term(INT, "{} - {}", term, Literal(least))
    excess = Term(INT, "{} << {}", Term(INT, "{} >> {}", moved, Literal(bits)), Literal(bits))
    result = Term(INT, "{} - {}", term, excess)
    result.bounds = least, most
    return result


def _rounded(x: Any, dtype: torch.dtype) -> Traced:
    """To the nearest even, with a derivative of 1. Every step is exact in float32."""
    info = torch.finfo(dtype)
    fraction_bits = -round(math.log2(info.eps))
    lowest = max(round(math.log2(info.tiny)), -119)  # 2^-126 is the least normal float32
    exponent = x.abs().log2().clamp(lowest, 127).floor().long() - fraction_bits
    steps = x * (-exponent).exp2()
    nearest = steps.round()
    if x.sample().has_gradient:
        nearest = nearest + (steps - steps.detach())
    overflows = x.abs() >= info.max + math.ldexp(info.eps, math.frexp(info.max)[1] - 2)
    return where(overflows, where(x > 0, math.inf, -math.inf), nearest * exponent.exp2())


def _fitted(value: Traced, typing: Typing) -> Traced:
    """`value` is of the right kind, but of the language's own width."""
    dtype = typing.dtype
    if value.kind == INT and dtype != torch.int64:
        value = elementwise(lambda term: _wrapped(term, dtype), value)
    elif typing.rounds and dtype in _HALVES:
        value = _rounded(value.typed(), dtype)
    return value.typed(typing)


def _use_float64(operands: list[Traced], decides: bool) -> None:
    """Asks for the checks that narrowing then needs. Beside a score, rounding is unavoidable."""
    wide = [each for each in operands if each.typing.dtype == torch.float64]
    decides = decides and bool(wide) and not any(each.sample().reads_score for each in operands)
    for source in (source for each in wide for source in each.typing.float64s):
        source.check(exactly=decides)
    if decides:
        warn(_NO_FLOAT64)


def as_dtype(value: Any, dtype: Any) -> Traced:
    value = lift(value)
    dtype = {bool: torch.bool, int: torch.int64, float: torch.float64}.get(dtype, dtype)
    if dtype is None or dtype == value.typing.dtype:
        return value
    kind = kind_of(dtype)
    if dtype == torch.uint64 or (kind == FLOAT and dtype.itemsize == 1):
        raise refusal(f"a cast to {dtype}")
    if kind != FLOAT:
        _use_float64([value], decides=True)
    elif dtype == torch.float64 and value.kind == INT:
        least, most = value.sample().bounds
        if max(-least, most) >= 2**31 - 1:  # more than a position can be
            warn(_NO_FLOAT64)
    return _fitted(convert(value.typed(), kind), Typing(dtype, rounds=dtype in _HALVES))


def _promoted(operands: list[Traced], kind: int) -> torch.dtype:
    """As PyTorch promotes: Python's numbers have no say, and scalars yield to vectors."""
    alike = [each for each in operands if each.kind == kind]
    dtypes = [each.typing.dtype for each in [one for one in alike if one.sizes] or alike]
    return functools.reduce(torch.promote_types, dtypes) if dtypes else DTYPE_OF_KIND[kind]


def _half_of_ordinal(number: float, place: int) -> int:
    halves = struct.unpack("<ii", struct.pack("<d", abs(number)))
    ordinal = (halves[1] << 32 | halves[0] & 0xFFFFFFFF) * (-1 if number < 0 else 1)
    return int(struct.unpack("<ii", struct.pack("<q", ordinal))[place])


def _as_ordinals(args: Any) -> list[Any] | None:
    """Where float64 elements are compared with each other or with a number, ints that do alike."""
    tensors = [each for each in args if isinstance(each, Traced)]
    sources = [(each.sample().operands or [None])[0] for each in tensors]
    if not all(isinstance(each, Float64) for each in sources) or len(args) != 2:
        return None
    if any(each.typing.dtype != torch.float64 for each in tensors):
        return None
    derive = tensors[0].typing.float64s[0].derive if tensors[0].typing.float64s else None
    if derive is None:
        return None

    def ordinal(value: Any) -> Any:
        if not isinstance(value, Traced):
            low, high = (lift(derive(_half_of_ordinal, value, place)) for place in (0, 1))
            return (high << 32) | (low & 0xFFFFFFFF)
        (source,) = value.typing.float64s
        table = Declared(INT, derive(ordinals, source.original), source.label)
        return elementwise(lambda term: Term(INT, term.template, table, *term.operands[1:]), value)

    return [ordinal(each) for each in args]


def run(name: str, operation: Callable[..., Any], args: Any, keywords: dict[str, Any]) -> Any:
    """Runs an operation of the language, and gives its result the dtype that PyTorch would."""
    args, keywords = tree_map(lambda x: lift(x) if isinstance(x, Tensor) else x, (args, keywords))
    operands = [each for each in tree_leaves((args, keywords)) if isinstance(each, Traced)]
    if all(each.typing.dtype in DTYPE_OF_KIND for each in operands):
        return operation(*args, **keywords)
    compares = name in _COMPARISONS.split()
    if compares and (pair := _as_ordinals(args)):
        infinity = 0x7FF << 52
        is_ordered = (pair[0].abs() <= infinity) & (pair[1].abs() <= infinity)
        return where(is_ordered, operation(*pair), name in ("ne", "not_equal"))
    _use_float64(
        operands, compares or name in _STEPS.split() or bool(keywords.get("rounding_mode"))
    )
    floats = _promoted(operands, FLOAT)
    if name == "nan_to_num" and floats in _HALVES:  # its defaults are the dtype's own limits
        keywords = dict(zip(("nan", "posinf", "neginf"), args[1:], strict=False)) | keywords
        limits = {"posinf": torch.finfo(floats).max, "neginf": torch.finfo(floats).min}
        args, keywords = args[:1], limits | {n: v for n, v in keywords.items() if v is not None}
    rounds = floats in _HALVES and any(each.typing.rounds for each in operands)

    def widened(value: Any) -> Any:
        is_traced = isinstance(value, Traced)
        if rounds and (value.kind != BOOL if is_traced else compares):
            value = as_dtype(value, floats)
        return value.typed() if isinstance(value, Traced) else value

    result = operation(*tree_map(widened, args), **tree_map(widened, keywords))
    if result.kind == FLOAT:
        float64s = tuple(dict.fromkeys(s for each in operands for s in each.typing.float64s))
        return _fitted(result, Typing(floats, rounds, float64s))
    dtype = result.typing.dtype if name in _KEEP_THEIR_DTYPE else None
    return _fitted(result, Typing(dtype or _promoted(operands, result.kind)))
