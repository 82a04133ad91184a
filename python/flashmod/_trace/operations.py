"""Finds what a PyTorch call means for traced values, or says why it has no meaning."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from . import arithmetic, custom, dtypes, rows, shaping
from .dtypes import as_dtype
from .recording import plain
from .terms import FLOAT, Term
from .values import Traced, elementwise, lift, refusal

_NO_VALUE = "a mod runs once for all positions, so this has no value in Python"
_NEEDS_A_VALUE = {
    "__bool__": (
        "a branch on a traced value (if, and, or, not, min, max or a chained comparison)",
        "use torch.where, &, |, ~, torch.minimum or torch.maximum",
    ),
    "__index__": ("a traced value as a Python index", "index a tensor, not a list or a range"),
    "__int__": ("int() of a traced value", "use .long()"),
    "__float__": ("float() or a math function of a traced value", "use .float() or torch's own"),
    "item": (".item()", _NO_VALUE),
    "tolist": (".tolist()", _NO_VALUE),
}


def _to(value: Any, *args: Any, **keywords: Any) -> Any:
    given = (
        each.dtype if isinstance(each, Tensor) else each for each in (*args, *keywords.values())
    )
    dtypes = (each for each in given if isinstance(each, torch.dtype) or type(each) is type)
    return as_dtype(value, next(dtypes, None))


def _type(value: Traced, dtype: Any = None, non_blocking: bool = False) -> Traced:
    if isinstance(dtype, str):  # such as "torch.IntTensor"
        dtype = getattr(torch, dtype.rpartition(".")[2], dtype)
    dtype = getattr(dtype, "dtype", dtype)
    if not isinstance(dtype, torch.dtype):
        raise refusal(f".type({dtype!r})", "use .to() with a dtype")
    return as_dtype(value, dtype)


def _filled(like: Traced, sizes: Any, fill: Any, dtype: Any = None, **_: Any) -> Traced:
    value = as_dtype(fill, dtype or like.typing.dtype)
    term = value.element(())
    sizes = sizes if isinstance(sizes, tuple | list) else [sizes]
    return Traced(term.kind, sizes, lambda _: term, like.home).typed(value.typing)


def _detach(value: Traced) -> Traced:
    def constant(term: Term) -> Term:
        if term.has_gradient:
            term = Term(FLOAT, "detach({})", term)
            term.has_gradient = False
        return term

    return elementwise(constant, value).typed(lift(value).typing)


def _embedding(input: Any, weight: Any, padding_idx: Any = None, **options: Any) -> Traced:
    if padding_idx is not None or options.get("max_norm") or options.get("scale_grad_by_freq"):
        raise refusal("an embedding with padding_idx, max_norm or scale_grad_by_freq")
    return shaping.getitem(weight, input)


_CASTS = {
    "bool": torch.bool,
    "byte": torch.uint8,
    "char": torch.int8,
    "short": torch.int16,
    "int": torch.int32,
    "long": torch.int64,
    "half": torch.float16,
    "bfloat16": torch.bfloat16,
    "float": torch.float32,
    "double": torch.float64,
}
# These give their result its dtype themselves.
_TYPED: dict[str, Callable[..., Any]] = {
    **{name: lambda x, *, to=dtype: as_dtype(x, to) for name, dtype in _CASTS.items()},
    "to type_as _to_copy as_tensor": _to,
    "type": _type,
    "clone contiguous positive pos cpu cuda": lambda x, *_, **__: shaping.getitem(x, ...),
    "detach": _detach,
    "getitem": shaping.getitem,
    "unsqueeze": shaping.unsqueeze,
    "squeeze": shaping.squeeze,
    "unbind iter": lambda x: tuple(x[i] for i in range(plain(x.sizes[0]))),
    "embedding": _embedding,
    "new_zeros": lambda x, size, **options: _filled(x, size, 0, **options),
    "new_ones": lambda x, size, **options: _filled(x, size, 1, **options),
    "new_full": lambda x, size, fill_value, **options: _filled(x, size, fill_value, **options),
    "new_tensor": lambda x, data, **options: _filled(x, (), data, **options),
    "zeros_like": lambda x, **options: _filled(x, x.sizes, 0, **options),
    "ones_like": lambda x, **options: _filled(x, x.sizes, 1, **options),
    "full_like": lambda x, fill_value, **options: _filled(x, x.sizes, fill_value, **options),
}
_OTHERS = arithmetic.POINTWISE | rows.ROW_WISE | {"stack": shaping.stack}
_QUERIES: dict[str, Callable[..., Any]] = {
    "shape": lambda x: x.sizes,
    "size": lambda x, dim=None: x.sizes if dim is None else x.sizes[dim],
    "__len__": lambda x: plain(x.sizes[0]),
    "ndim": lambda x: len(x.sizes),
    "dim": lambda x: len(x.sizes),
    "dtype": lambda x: x.typing.dtype,
    "device": lambda x: x.home or torch.device("cpu"),
    "is_floating_point": lambda x: x.kind == FLOAT,
    "requires_grad": lambda x: False,
    "__format__": lambda x, _: repr(x),
}
_OPERATIONS = {
    name: operation for names, operation in (_TYPED | _OTHERS).items() for name in names.split()
}


def name_of(function: Any) -> str:
    if getattr(function, "__name__", "") == "__get__":  # a property
        function = function.__self__
    return str(getattr(getattr(function, "overloadpacket", function), "__name__", function))


def new_scalar(name: str, args: Any, keywords: dict[str, Any]) -> Traced | None:
    """What a call such as torch.tensor(0.0) makes, which then needs no memory; else None."""
    if name in ("tensor", "as_tensor", "scalar_tensor") and len(args) == 1:
        fill = args[0]
    elif name in ("zeros", "ones", "full") and args and args[0] in ((), []):
        fill = args[1] if len(args) > 1 else keywords.get("fill_value", float(name == "ones"))
    else:
        return None
    if not isinstance(fill, int | float):
        return None
    dtype = keywords.get("dtype") or (torch.float32 if name == "scalar_tensor" else None)
    with torch._C._EnableTorchFunction():
        return as_dtype(fill, dtype)


def _resolve(name: str) -> tuple[str, bool, bool]:
    """The operation's name, whether its operands are swapped, and whether it is in place."""
    is_operator = name.startswith("__")
    stem = name.strip("_") if is_operator else name.removeprefix("special_")
    if stem in _OPERATIONS:
        return stem, False, False
    if is_operator:
        return stem[1:], stem[0] == "r", stem[0] == "i"
    return stem.removesuffix("_"), False, True


def _overwrite(target: Any, result: Traced, name: str) -> Traced:
    if not isinstance(target, Traced):
        raise refusal(f"{name} on a tensor that the mod did not compute", "write x = x + y")
    result = as_dtype(result, target.typing.dtype)
    target.sizes, target.element, target.typing = result.sizes, result.element, result.typing
    return target


def apply(function: Any, args: Any, keywords: dict[str, Any]) -> Any:
    name = name_of(function)
    if name in _QUERIES:
        return _QUERIES[name](*args, **keywords)
    if name in _NEEDS_A_VALUE:
        raise refusal(*_NEEDS_A_VALUE[name])
    is_operator = isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
    if is_operator and not str(function).startswith("aten."):
        if keywords:
            raise refusal(f"{function} with keywords")
        return custom.apply_operator(function, args)
    stem, is_swapped, overwrites = _resolve(name)
    operation = _OPERATIONS.get(stem)
    if operation is None:
        raise refusal(f"'{name}'", "the .mod language has nothing that does this")
    keywords = dict(keywords)
    overwrites |= bool(keywords.pop("inplace", False))
    if function is Tensor.where and len(args) > 1:
        args = (args[1], args[0], *args[2:])
    try:
        inspect.signature(operation).bind(*args, **keywords)
    except TypeError:
        raise refusal(f"'{name}' with these arguments") from None
    # Formulas are written with operators, and an operator's own kernel has switched those off.
    with torch._C._EnableTorchFunction():
        operands = args[::-1] if is_swapped else args
        if operation in _TYPED.values():
            result = operation(*operands, **keywords)
        else:
            result = dtypes.run(stem, operation, operands, keywords)
        result = _overwrite(args[0], result, name) if overwrites else result
    if not torch.is_grad_enabled() and isinstance(result, Traced) and result.sample().has_gradient:
        raise refusal(f"'{name}' inside no_grad or an autograd.Function", "it would get a gradient")
    return iter(result) if name == "__iter__" else result


class Unrecorded(TorchFunctionMode):
    """Takes calls on traced values before another mode, such as torch.export's, rewrites them."""

    def __torch_function__(
        self, function: Any, classes: Any, args: Any = (), keywords: Any = None
    ) -> Any:
        if any(isinstance(each, Traced) for each in tree_leaves((args, keywords))):
            return apply(function, args, keywords or {})
        return function(*args, **(keywords or {}))


Traced.handler = staticmethod(apply)
