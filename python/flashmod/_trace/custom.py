"""Traces through custom operators and autograd Functions.

flashmod differentiates what the forward pass computes. A backward pass of one's own is therefore
accepted only if it agrees with that derivative.
"""

import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from .recording import plain
from .terms import FLOAT
from .values import DTYPE_OF_KIND, Traced, refusal

_PROBES = (-2.3, -0.7, 0.3, 0.6, 1.9)
_STEP = 1e-5


class _Context:
    """Takes whatever a forward pass keeps for its backward pass."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *_, **__: None


def _agrees(function: Callable[..., Tensor], args: list[Any], place: int, probe: float) -> bool:
    def at(point: Tensor) -> Tensor:
        return function(*args[:place], point, *args[place + 1 :])

    point = torch.tensor(probe, dtype=torch.float64, device="cpu", requires_grad=True)
    numeric = (at(point + _STEP) - at(point - _STEP)) / (2 * _STEP)
    try:
        (given,) = torch.autograd.grad(at(point), point)
    except RuntimeError:  # it has no backward pass to disagree with
        return True
    return not numeric.isfinite() or torch.allclose(given, numeric, rtol=1e-2, atol=1e-2)


def _check_backward(function: Callable[..., Tensor], name: str, args: tuple[Any, ...]) -> None:
    def sample(value: Any) -> Any:
        if not isinstance(value, Traced):
            return plain(value)
        dtype = torch.float64 if value.kind == FLOAT else DTYPE_OF_KIND[value.kind]
        return torch.tensor(1.25, device="cpu").to(dtype)

    with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.inference_mode(False):
        samples = [sample(each) for each in args]
        places = [
            i for i, each in enumerate(args) if isinstance(each, Traced) and each.kind == FLOAT
        ]
        agrees = all(_agrees(function, samples, i, probe) for i in places for probe in _PROBES)
    if not agrees:
        raise refusal(name, "its backward pass is not the derivative of its forward pass")


def is_function_apply(method: Any) -> bool:
    if not isinstance(method, types.MethodType | types.BuiltinMethodType):
        return False
    owner = method.__self__
    is_function = isinstance(owner, type) and issubclass(owner, torch.autograd.Function)
    return is_function and method.__name__ == "apply"


def apply_function(owner: Any, forward: Callable[..., Any], *args: Any) -> Any:
    _check_backward(owner.apply, f"{owner.__name__}.apply", args)
    takes_context = owner.setup_context is torch.autograd.Function.setup_context
    return forward(_Context(), *args) if takes_context else forward(*args)


def apply_operator(operator: Any, args: tuple[Any, ...]) -> Any:
    """Runs the operator's own kernel on traced values, which works if it is made of torch calls."""
    overload = getattr(operator, "default", operator)
    keys = torch._C.DispatchKey
    for key in (keys.CompositeImplicitAutograd, keys.CompositeExplicitAutograd, keys.CPU):
        if overload.has_kernel_for_dispatch_key(key):
            if overload.has_kernel_for_dispatch_key(keys.Autograd):
                _check_backward(overload, str(operator), args)
            with torch._C.DisableTorchFunction(), _disable_current_modes():
                result = overload._op_dk(key, *map(plain, args))
            if isinstance(result, Traced):
                return result
    raise refusal(str(operator), "it is not made of PyTorch's pointwise operations")
