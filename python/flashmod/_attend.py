"""Gives a launch its place in PyTorch: autograd, autocast, random numbers and torch.compile.

Eager calls go straight to the library. Only calls that are being traced go through the operators
registered here, because the dispatcher costs more than the launch.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.compiler import is_dynamo_compiling
from torch.types import Number

from . import _launch
from . import _library as c
from ._launch import Numbers, Tensors
from ._program import Program, program_of

_QKV = (".q", ".k", ".v")
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_any_autocast = torch._C._is_any_autocast_enabled
_dispatch_mode_count = torch._C._len_torch_dispatch_stack


def _named(names: str, values: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(names.split(), values, strict=True))


def _flat(named: dict[str, Any]) -> tuple[str, list[Any]]:
    return " ".join(named), list(named.values())


def learned_names(names: Sequence[str], needed: Sequence[bool]) -> list[str]:
    return [name for name, needs in zip(names, needed, strict=True) if needs and name[0] != "."]


def _is_traced(tensor: Tensor) -> bool:
    return (
        is_dynamo_compiling()
        or type(tensor) not in _PLAIN_TYPES
        or _dispatch_mode_count() > 0
        or tensor.is_meta
    )


def forward(program: Program, tensors: Tensors, numbers: Numbers) -> tuple[Tensor, Tensor]:
    """out and lse, for the forward pass of an autograd.Function, which may itself be traced."""
    if _is_traced(tensors[".q"]):
        return _forward_op(program.key, *_flat(tensors), *_flat(numbers))
    lse = _launch.new_lse(tensors[".q"])
    return _launch.forward(program, tensors, numbers, lse), lse


def backward(
    program: Program, tensors: Tensors, numbers: Numbers, learned: list[str]
) -> list[Tensor]:
    """Compiled autograd traces this even where the forward pass was eager."""
    if _is_traced(tensors[".gradients.dout"]):
        return _backward_op(program.key, " ".join(learned), *_flat(tensors), *_flat(numbers))
    return _launch.backward(program, tensors, numbers, learned)


def _gradients(ctx: Any, dout: Tensor | None, dlse: Tensor | None) -> list[Tensor | None]:
    """One for each of the call's tensors. Autograd rounds each to its tensor's dtype."""
    tensors = dict(zip((*ctx.names, ".out", ".lse"), ctx.saved_tensors, strict=True))
    tensors[".gradients.dout"] = torch.zeros_like(tensors[".out"]) if dout is None else dout
    if dlse is not None:
        tensors[".gradients.dlse"] = dlse
    found = backward(ctx.program, tensors, ctx.numbers, ctx.learned)
    by_name = dict(zip((*_QKV, *ctx.learned), found, strict=True))
    return [by_name.get(name) for name in ctx.names]


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, program: Program, named: Tensors, numbers: Numbers, *tensors: Tensor
    ) -> tuple[Tensor, Tensor]:
        lse = _launch.new_lse(named[".q"])
        out = _launch.forward(program, named, numbers, lse)
        ctx.program, ctx.names, ctx.numbers = program, list(named), numbers
        ctx.learned = learned_names(ctx.names, ctx.needs_input_grad[3:])
        ctx.save_for_backward(*tensors, out, lse)
        ctx.set_materialize_grads(False)
        return out, lse

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dout: Tensor | None, dlse: Tensor | None) -> tuple[Any, ...]:
        return None, None, None, *_gradients(ctx, dout, dlse)


@torch.library.custom_op("flashmod::attention", mutates_args=())
def _forward_op(
    key: str, names: str, tensors: Sequence[Tensor], number_names: str, numbers: Sequence[Number]
) -> tuple[Tensor, Tensor]:
    named = _named(names, tensors)
    lse = _launch.new_lse(named[".q"])
    return _launch.forward(program_of(key), named, _named(number_names, numbers), lse), lse


@_forward_op.register_fake
def _(key: str, names: str, tensors: Sequence[Tensor], *_: Any) -> tuple[Tensor, Tensor]:
    named = _named(names, tensors)
    return _launch.new_out(named[".q"], named[".v"]), _launch.new_lse(named[".q"])


@torch.library.custom_op("flashmod::attention_backward", mutates_args=())
def _backward_op(
    key: str,
    learned: str,
    names: str,
    tensors: Sequence[Tensor],
    number_names: str,
    numbers: Sequence[Number],
) -> list[Tensor]:
    named = _named(names, tensors)
    return _launch.backward(program_of(key), named, _named(number_names, numbers), learned.split())


@_backward_op.register_fake
def _(key: str, learned: str, names: str, tensors: Sequence[Tensor], *_: Any) -> list[Tensor]:
    return _launch.new_gradients(_named(names, tensors), learned.split())


def _save_for_op(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    key, names, tensors, number_names, numbers = inputs
    ctx.program = program_of(key)
    ctx.names, ctx.numbers = names.split(), _named(number_names, numbers)
    ctx.learned = learned_names(ctx.names, [tensor.requires_grad for tensor in tensors])
    ctx.save_for_backward(*tensors, *output)


def _differentiate_op(ctx: Any, dout: Tensor | None, dlse: Tensor | None) -> tuple[Any, ...]:
    # The answer must have the shape of the inputs, in which an empty list counts as a list.
    return None, None, _gradients(ctx, dout, dlse), None, None if ctx.numbers else []


_forward_op.register_autograd(_differentiate_op, setup_context=_save_for_op)


def complete(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensors: Tensors,
    numbers: Numbers,
    scale: float | None,
    dropout: float,
) -> tuple[Tensors, Numbers]:
    """Adds what every kind of call has to a mod's own bindings."""
    if _any_autocast() and torch.is_autocast_enabled(q.device.type):
        dtype = torch.get_autocast_dtype(q.device.type)
        q, k, v = q.to(dtype), k.to(dtype), v.to(dtype)
    tensors = {".q": q, ".k": k, ".v": v, **tensors}
    if scale is not None:
        flags = numbers.get(".flags", 0) | c.CALL_LITERAL_SCALE
        numbers = {**numbers, ".scale": scale, ".flags": flags}
    if dropout:
        # Drawn on the device, so that a CUDA graph's replays and a checkpoint's both get it right.
        tensors[".dropout.device_seed"] = torch.randint(1 << 62, (1,), device=q.device)
        numbers = {**numbers, ".dropout.probability": dropout}
    return tensors, numbers


def attend(
    program: Program,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    tensors: Tensors,
    numbers: Numbers,
    scale: float | None = None,
    dropout: float = 0.0,
    with_lse: bool = False,
) -> tuple[Tensor, Any]:
    """Returns out, and lse at least where it is asked for."""
    tensors, numbers = complete(q, k, v, tensors, numbers, scale, dropout)
    if _is_traced(q):
        return _forward_op(program.key, *_flat(tensors), *_flat(numbers))
    if torch.is_grad_enabled():
        for tensor in tensors.values():
            if tensor.requires_grad:
                return _Attention.apply(program, tensors, numbers, *tensors.values())
    lse = _launch.new_lse(q) if with_lse else None
    return _launch.forward(program, tensors, numbers, lse), lse
