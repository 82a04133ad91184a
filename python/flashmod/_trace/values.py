"""The tensors that a mod is traced with. Each knows how to spell any one of its elements."""

import linecache
import pathlib
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._library import DTYPES, MAX_RANK, TraceError
from .recording import Number, plain
from .terms import BOOL, FLOAT, INT, KIND_NAMES, Declared, Literal, Term

Element = Callable[[Sequence[Term]], Term]
DTYPE_OF_KIND = (torch.bool, torch.int64, torch.float32)

_OWN_FOLDERS = tuple(
    f"{folder}/"
    for folder in (pathlib.Path(__file__).parents[1], pathlib.Path(torch.__file__).parent)
)


def refusal(what: str, advice: str = "") -> TraceError:
    """Names the innermost line that is neither this package's nor PyTorch's."""
    message = f"flashmod cannot trace {what}{advice and ': '}{advice}"
    for frame, line in traceback.walk_stack(sys._getframe()):
        path = frame.f_code.co_filename
        if not path.startswith(_OWN_FOLDERS):
            text = linecache.getline(path, line).strip()
            return TraceError(f"{path}:{line}: {message}\n    {text}".rstrip())
    return TraceError(message)


def kind_of(dtype: torch.dtype) -> int:
    if dtype.is_complex:
        raise refusal(f"a {dtype} value")
    return BOOL if dtype == torch.bool else FLOAT if dtype.is_floating_point else INT


class Traced(Tensor):
    """Mostly a scalar. It has sizes where a captured tensor is indexed only in part."""

    kind: int
    sizes: tuple[Any, ...]
    element: Element
    home: torch.device | None  # what `.device` gives, where that is known
    handler: Callable[..., Any]  # operations.apply

    @staticmethod
    def __new__(
        cls: Any, kind: int, sizes: Sequence[Any], element: Element, home: Any = None
    ) -> "Traced":
        self: Traced = Tensor._make_wrapper_subclass(
            cls, (), dtype=DTYPE_OF_KIND[kind], device="cpu"
        )
        self.kind, self.sizes, self.element, self.home = kind, tuple(sizes), element, home
        return self

    def __init__(self, *_: Any) -> None:
        pass

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return cls.handler(func, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return cls.handler(func, args, kwargs or {})

    def __repr__(self, **_: Any) -> str:
        return f"<traced {KIND_NAMES[self.kind]}>"


def scalar(term: Term, home: Any = None) -> Traced:
    return Traced(term.kind, (), lambda _: term, home)


def read(tensor: Tensor, sizes: Sequence[Any], label: str) -> Traced:
    if tensor.dtype not in DTYPES or tensor.ndim > MAX_RANK:
        raise refusal(f"a read of a {tensor.dtype} tensor of rank {tensor.ndim}")
    declared = Declared(kind_of(tensor.dtype), tensor, label)
    template = f"{{}}[{', '.join(['{}'] * len(sizes)) or '0'}]"
    return Traced(
        declared.kind, sizes, lambda at: Term(declared.kind, template, declared, *at), tensor.device
    )


def lift(value: Any) -> Traced:
    if isinstance(value, Traced):
        return value
    if isinstance(value, Tensor):
        return read(value.float() if value.dtype == torch.float64 else value, value.shape, "tensor")
    if type(value) is Number and value.fits_parameter():
        return scalar(Declared(INT if isinstance(value, int) else FLOAT, value, value.label))
    if isinstance(value, torch.SymInt):
        return scalar(Declared(INT, value, "size"))
    value = plain(value)
    if getattr(value, "shape", None) == ():  # one of NumPy's scalars
        value = value.item()
    if not isinstance(value, int | float):
        raise refusal(f"a {type(value).__name__} as an operand")
    return scalar(Literal(value if isinstance(value, bool | float) else int(value)))


def cast(term: Term, kind: int) -> Term:
    if term.kind == kind:
        return term
    if isinstance(term, Literal) and (kind > term.kind or term.kind == INT):
        return Literal((bool, int, float)[kind](term.value))
    return Term(kind, f"{KIND_NAMES[kind]}({{}})", term)


def _broadcast(first: tuple[Any, ...], second: tuple[Any, ...]) -> tuple[Any, ...]:
    longer, shorter = sorted((first, second), key=len, reverse=True)
    sizes = list(longer)
    for dim in range(-len(shorter), 0):
        if sizes[dim] == 1:
            sizes[dim] = shorter[dim]
        elif shorter[dim] != 1 and shorter[dim] != sizes[dim]:
            raise refusal(f"an operation on shapes {list(first)} and {list(second)}")
    return tuple(sizes)


def elementwise(combine: Callable[..., Term], *values: Any) -> Traced:
    operands = [lift(value) for value in values]
    home = next((each.home for each in operands if each.home), None)
    sizes: tuple[Any, ...] = ()
    for operand in operands:
        sizes = _broadcast(sizes, operand.sizes)
    parts = [(operand.element, operand.sizes) for operand in operands]

    def element(at: Sequence[Term]) -> Term:
        terms = []
        for element_of, own in parts:
            pairs = zip(at[len(at) - len(own) :], own, strict=True)
            terms.append(element_of([Literal(0) if size == 1 else index for index, size in pairs]))
        return combine(*terms)

    sample = element([Literal(0)] * len(sizes))
    return Traced(sample.kind, sizes, element, home) if sizes else scalar(sample, home)
