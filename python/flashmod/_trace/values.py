"""The tensors that a mod is traced with. Each knows how to spell any one of its elements."""

import linecache
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._float64 import narrowed
from .._library import DTYPES, FP8_DTYPES, MAX_RANK, TraceError, caller
from .recording import Number, plain
from .terms import BOOL, FLOAT, INT, KIND_NAMES, Declared, Literal, Term

Element = Callable[[Sequence[Term]], Term]
DTYPE_OF_KIND = (torch.bool, torch.int64, torch.float32)


def refusal(what: str, advice: str = "") -> TraceError:
    message = f"flashmod cannot trace {what}{advice and ': '}{advice}"
    path, line, _ = caller()
    text = linecache.getline(path, line).strip()
    return TraceError(f"{path}:{line}: {message}\n    {text}".rstrip() if path else message)


def kind_of(dtype: torch.dtype) -> int:
    if dtype.is_complex:
        raise refusal(f"a {dtype} value")
    return BOOL if dtype == torch.bool else FLOAT if dtype.is_floating_point else INT


def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


class Float64(Declared):
    """A float64 tensor, which is bound in float32. `derive` makes a call before each launch."""

    def __init__(self, tensor: Tensor, label: str, derive: Callable[..., Any]) -> None:
        super().__init__(FLOAT, tensor, label)
        self.original, self.derive = tensor, derive
        self._checks: set[bool] = set()

    def check(self, exactly: bool) -> None:
        self._checks.add(exactly)

    def settle(self) -> None:
        if self.value is self.original and self._checks:
            self.value = self.derive(narrowed, self.original, max(self._checks), self.label)
        elif self.value is self.original:
            self.value = self.derive(Tensor.float, self.original)


class Typing(NamedTuple):
    """What a traced value would be in PyTorch."""

    dtype: torch.dtype
    rounds: bool = False
    """Whether it comes from a cast to a 16-bit float."""
    float64s: tuple[Float64, ...] = ()
    """The narrowed tensors that it comes from."""


class Traced(Tensor):
    """Mostly a scalar. It has sizes where a captured tensor is indexed only in part."""

    kind: int
    sizes: tuple[Any, ...]
    element: Element
    typing: Typing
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
        self.typing = Typing(DTYPE_OF_KIND[kind])
        return self

    def __init__(self, *_: Any) -> None:
        pass

    def typed(self, typing: Typing | None = None) -> "Traced":
        """The same elements, by default with the language's own type."""
        copy = Traced(self.kind, self.sizes, self.element, self.home)
        copy.typing = typing or copy.typing
        return copy

    def sample(self) -> Term:
        return self.element([Literal(0)] * len(self.sizes))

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


def read(
    tensor: Tensor, sizes: Sequence[Any], label: str, derive: Callable[..., Any] = _call
) -> Traced:
    dtype = tensor.dtype
    is_known = (dtype in DTYPES and dtype not in FP8_DTYPES) or dtype == torch.float64
    if not is_known or tensor.ndim > MAX_RANK:
        raise refusal(f"a read of a {dtype} tensor of rank {tensor.ndim}")
    float64s = (Float64(tensor, label, derive),) if dtype == torch.float64 else ()
    declared = float64s[0] if float64s else Declared(kind_of(dtype), tensor, label)
    template = f"{{}}[{', '.join(['{}'] * len(sizes)) or '0'}]"
    result = Traced(
        declared.kind, sizes, lambda at: Term(declared.kind, template, declared, *at), tensor.device
    )
    result.typing = Typing(dtype, float64s=float64s)
    return result


def lift(value: Any) -> Traced:
    if isinstance(value, Traced):
        return value
    if isinstance(value, Tensor):
        return read(value, value.shape, "tensor")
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
