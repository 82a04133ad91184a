"""What every way in shares: autocast, the scale, dropout's seed, and numbers that cannot change."""

from typing import Any

import torch
from torch import Tensor

from . import _library as c
from ._autograd import forward, is_direct
from ._launch import OUT_DTYPE, Numbers, Tensors
from ._program import Program

NUMBER_TYPES = (int, float, bool, torch.SymInt, torch.SymFloat)
_any_autocast = torch._C._is_any_autocast_enabled


def as_number(name: str, value: Any) -> Any:
    """The present value of a NumPy scalar, say. A kept launch must hold nothing that can change."""
    if type(value) in NUMBER_TYPES:
        return value
    if isinstance(value, Tensor) and value.requires_grad:
        raise c.ArgumentError(f"{name} requires a gradient, which it cannot have")
    try:
        number = value.item() if hasattr(value, "item") else value
        if not isinstance(number, str | bytes):
            return int(number) if hasattr(number, "__index__") else float(number)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise c.ArgumentError(f"{name} cannot be {value!r}")


def _scaled(q: Tensor, tensors: Tensors, scale: Any) -> tuple[Tensor, Tensors, float]:
    """A tensor goes into q, unless reading it loses no gradient and waits for no device."""
    if isinstance(scale, Tensor):
        if scale.numel() != 1:
            raise c.ArgumentError(f"scale has shape {list(scale.shape)}; expected one number")
        if scale.requires_grad or not scale.is_cpu or not is_direct([scale]):
            if q.dtype not in c.FP8_DTYPES:
                return q * scale.reshape(()), tensors, 1.0
            factor = scale.reshape(()).to(q.device, torch.float32)
            return q, tensors | {".q_scale": factor * tensors.get(".q_scale", 1)}, 1.0
    return q, tensors, as_number("scale", scale)


def complete(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensors: Tensors,
    numbers: Numbers,
    scale: Any,
    dropout: Any,
) -> tuple[Tensors, Numbers]:
    """Adds what every kind of call has to a mod's own bindings."""
    if scale is not None:
        if type(scale) is not float:
            q, tensors, scale = _scaled(q, tensors, scale)
        flags = numbers.get(".flags", 0) | c.CALL_LITERAL_SCALE
        numbers = {**numbers, ".scale": scale, ".flags": flags}
    if _any_autocast() and torch.is_autocast_enabled(q.device.type):
        dtype = torch.get_autocast_dtype(q.device.type)
        q, k, v = (x if x.dtype in c.QUANTISED_DTYPES else x.to(dtype) for x in (q, k, v))
    if OUT_DTYPE in numbers and q.dtype not in c.FP8_DTYPES:
        raise c.ArgumentError(f"out_dtype is for an 8-bit q; out has q's dtype, {q.dtype}")
    tensors = {".q": q, ".k": k, ".v": v, **tensors}
    if dropout:
        # Drawn on the device, so that a CUDA graph's replays and a checkpoint's both get it right.
        tensors[".dropout.device_seed"] = torch.randint(1 << 62, (1,), device=q.device)
        numbers = {**numbers, ".dropout.probability": as_number("dropout", dropout)}
    return tensors, numbers


def attend(
    program: Program,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensors: Tensors,
    numbers: Numbers,
    scale: Any = None,
    dropout: Any = 0.0,
    with_lse: bool = False,
) -> tuple[Tensor, Any]:
    """Returns out, and lse at least where it is asked for."""
    if with_lse and not program.has_softmax:
        raise c.ArgumentError("a mod with weight_mod has no softmax, and so no lse or max_scores")
    tensors, numbers = complete(q, k, v, tensors, numbers, scale, dropout)
    return forward(program, tensors, numbers, with_lse)
