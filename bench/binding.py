"""Launches with their memory set aside beforehand, and a configuration that can be pinned.

The package's public calls offer neither, so this uses its mirror of flashmod.h.
"""

import ctypes
import os
import pathlib
import sys
from collections.abc import Mapping
from ctypes import POINTER, byref, c_char_p, c_int32, c_size_t, c_void_p
from typing import Any

import torch

# The checkout's own package and build, whatever is installed.
sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[1] / "python"))
os.environ.setdefault("FLASHMOD_LIBRARY", f"{sys.path[0]}/../build/libflashmod.so")

from flashmod import _library as c
from flashmod._program import Program, parse

ROOT = pathlib.Path(__file__).resolve().parents[1]
Bindings = Mapping[str, torch.Tensor | float]


class KernelInfo(ctypes.Structure):
    _fields_ = (
        *((name, c_char_p) for name in ("label", "log")),
        *((name, c_int32) for name in ("backend", "arch", "config", "config_count")),
    )


c.library.fm_kernel_get_info.restype = POINTER(KernelInfo)


def example(name: str) -> Program:
    path = ROOT / "examples" / f"{name}.mod"
    return parse(path.read_text(), path.name)


def view(tensor: torch.Tensor) -> c.TensorView:
    layout = tensor.dim(), tuple(tensor.shape), tensor.stride()
    return c.TensorView(tensor.data_ptr(), c.DTYPES[tensor.dtype], *layout)


def binding_array(bindings: Bindings) -> Any:
    """The array keeps its names and views alive, but not the tensors."""
    return (c.Binding * len(bindings))(
        *(
            c.Binding(name.encode(), tensor=ctypes.pointer(view(value)))
            if isinstance(value, torch.Tensor)
            else c.Binding(name.encode(), value=value)
            for name, value in bindings.items()
        )
    )


class Kernel:
    """A kernel with its call and workspace. Calling it enqueues it on the current stream.

    Building one compiles without holding the GIL, so several can be built side by side in threads.
    """

    def __init__(self, mod: Program, call: c.Call, device: torch.device, **choice: int) -> None:
        self.mod, self.call = mod, call
        self.handle, size = c_void_p(), c_size_t()
        desc = c.KernelDesc(**choice)
        c.check(c.library.fm_kernel_get(mod.handle, byref(desc), byref(call), byref(self.handle)))
        self.info: KernelInfo = c.library.fm_kernel_get_info(self.handle).contents
        c.check(c.library.fm_workspace_size(self.handle, byref(call), byref(size)))
        self.workspace = torch.empty(size.value, dtype=torch.uint8, device=device)
        call.workspace = self.workspace.data_ptr()
        call.workspace_size = size.value

    def __call__(self) -> None:
        if self.workspace.is_cuda:
            self.call.stream = torch.cuda.current_stream().cuda_stream
        c.check(c.library.fm_launch(self.handle, byref(self.call)))


class Launch:
    """A forward pass with its outputs.

    Tensors are [B, H, L, D] with any strides. `fields` holds more of fm_call, whose memory the
    caller keeps alive, and `choice` holds fields of fm_kernel_desc.
    """

    def __init__(
        self,
        mod: Program,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        bindings: Bindings,
        fields: Mapping[str, Any] | None = None,
        **choice: int,
    ) -> None:
        batch, heads, q_len, _ = q.shape
        self.out = q.new_empty(batch, q_len, heads, v.shape[3]).transpose(1, 2)
        self.lse = q.new_empty(batch, heads, q_len, dtype=torch.float32)
        self.inputs, self.bindings = (q, k, v), dict(bindings)
        tensors = {"q": q, "k": k, "v": v, "out": self.out, "lse": self.lse}
        self.fields = {name: view(each) for name, each in tensors.items()} | dict(fields or {})
        self.fields |= {"bindings": binding_array(bindings), "binding_count": len(bindings)}
        self.kernel = Kernel(mod, c.Call(**self.fields), q.device, **choice)
        self.info = self.kernel.info

    def __call__(self) -> tuple[torch.Tensor, ...]:
        self.kernel()
        return self.out, self.lse


class Training:
    """A forward pass and its backward pass. Gives out, dq, dk, dv and the learned gradients."""

    def __init__(
        self,
        forward: Launch,
        dout: torch.Tensor,
        learned: Mapping[str, torch.Tensor],
        **choice: int,
    ) -> None:
        self.forward, self.dout = forward, dout
        common = [torch.empty_like(each) for each in forward.inputs]
        own = {name: dout.new_empty(x.shape, dtype=torch.float32) for name, x in learned.items()}
        self.outputs = (forward.out, *common, *own.values())
        gradients = c.Gradients(dout=view(dout), learned=binding_array(own), learned_count=len(own))
        gradients.dq, gradients.dk, gradients.dv = map(view, common)
        call = c.Call(**forward.fields, gradients=ctypes.pointer(gradients))
        self.kernel = Kernel(forward.kernel.mod, call, dout.device, **choice)
        self.info = self.kernel.info

    def __call__(self) -> tuple[torch.Tensor, ...]:
        self.forward()
        self.kernel()
        return self.outputs
