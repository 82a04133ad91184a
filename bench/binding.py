"""The part of flashmod.h that the benchmark needs, through ctypes, on torch tensors."""

import ctypes
import functools
import os
import pathlib
from collections.abc import Mapping
from ctypes import (
    POINTER,
    byref,
    c_char_p,
    c_double,
    c_float,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any, ClassVar

import torch

ROOT = pathlib.Path(__file__).resolve().parent.parent
BACKENDS = {"gpu": 0, "hopper": 1, "portable": 2, "cpu": 3}
DTYPES = {
    torch.bfloat16: 1,
    torch.float16: 2,
    torch.float32: 3,
    torch.bool: 4,
    torch.int8: 5,
    torch.uint8: 6,
    torch.int16: 7,
    torch.int32: 8,
    torch.int64: 9,
}

QUERIES_AT_END = 4

Bindings = Mapping[str, torch.Tensor | float]


class FlashmodError(RuntimeError):
    pass


class Error(ctypes.Structure):
    _fields_ = (("message", c_char_p), ("report", c_char_p))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("sizes", c_int64 * 5),
        ("strides", c_int64 * 5),
    )


class Binding(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("tensor", POINTER(Tensor)), ("value", c_double))


class Descriptor(ctypes.Structure):
    """A struct that starts with its own size."""

    _fields_: ClassVar[Any] = (("struct_size", c_size_t),)

    def __init__(self, **fields: Any) -> None:
        super().__init__(struct_size=ctypes.sizeof(self), **fields)


class ModDesc(Descriptor):
    _fields_ = (
        ("source", c_char_p),
        ("source_size", c_size_t),
        ("file_name", c_char_p),
        ("defines", POINTER(c_char_p)),
        ("define_count", c_size_t),
        ("runtime", c_void_p),
    )


class Extent(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("starts", "lengths", "positions", "global_lengths")),
        *((name, c_int32) for name in ("max_length", "position", "global_length", "reserved")),
    )


class Dropout(ctypes.Structure):
    _fields_ = (
        ("probability", c_double),
        *((name, c_uint64) for name in ("seed", "offset")),
        *((name, c_void_p) for name in ("device_seed", "device_offset")),
    )


class Gradients(Descriptor):
    _fields_ = (
        *((name, Tensor) for name in ("dout", "dlse", "dq", "dk", "dv")),
        ("learned", POINTER(Binding)),
        ("learned_count", c_size_t),
        ("flags", c_uint64),
    )


class Call(Descriptor):
    _fields_ = (
        *((name, Tensor) for name in ("q", "k", "v", "out", "lse")),
        ("bindings", POINTER(Binding)),
        ("binding_count", c_size_t),
        ("scale", c_float),
        ("flags", c_uint32),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_size", c_size_t),
        *((name, c_void_p) for name in ("plan", "warn", "warn_user")),
        *((name, Extent) for name in ("queries", "keys")),
        *((name, c_int32) for name in ("sequence_count", "split_keys")),
        ("page_table", Tensor),
        ("dropout", Dropout),
        ("gradients", POINTER(Gradients)),
    )


class KernelDesc(Descriptor):
    _fields_ = (
        *((name, c_int32) for name in ("backend", "arch", "math", "config", "dtype", "head_dim")),
        ("value_dim", c_int32),
        ("features", c_uint32),
        ("learned", POINTER(c_char_p)),
        ("learned_count", c_size_t),
    )


class KernelInfo(ctypes.Structure):
    _fields_ = (
        ("label", c_char_p),
        ("log", c_char_p),
        *((name, c_int32) for name in ("backend", "arch", "config", "config_count", "tile_q")),
        *((name, c_int32) for name in ("tile_kv", "threads", "shared_bytes", "origin")),
        ("seconds", c_float),
    )


@functools.cache
def library() -> ctypes.CDLL:
    """$FLASHMOD_LIBRARY, else the checkout's own build."""
    loaded = ctypes.CDLL(os.environ.get("FLASHMOD_LIBRARY") or f"{ROOT}/build/libflashmod.so")
    loaded.fm_last_error.restype = POINTER(Error)
    loaded.fm_kernel_get_info.restype = POINTER(KernelInfo)
    loaded.fm_mod_free.restype = None
    return loaded


def check(status: int) -> None:
    if status:
        raise FlashmodError(library().fm_last_error().contents.report.decode(errors="replace"))


def view(tensor: torch.Tensor) -> Tensor:
    return Tensor(
        tensor.data_ptr(), DTYPES[tensor.dtype], tensor.dim(), tuple(tensor.shape), tensor.stride()
    )


class Mod:
    def __init__(self, source: str, file_name: str = "<source>") -> None:
        self.handle = c_void_p()
        self._library = library()
        desc = ModDesc(source=source.encode(), file_name=file_name.encode())
        check(self._library.fm_mod_parse(byref(desc), byref(self.handle)))

    def __del__(self) -> None:
        if self.handle:
            self._library.fm_mod_free(self.handle)


def binding_array(bindings: Bindings) -> Any:
    """The array keeps its names and views alive, but not the tensors."""
    return (Binding * len(bindings))(
        *(
            Binding(name.encode(), tensor=ctypes.pointer(view(value)))
            if isinstance(value, torch.Tensor)
            else Binding(name.encode(), value=value)
            for name, value in bindings.items()
        )
    )


class Kernel:
    """A kernel with its call and workspace. Calling it enqueues it on the current stream.

    Building one compiles without holding the GIL, so several can be built side by side in threads.
    """

    def __init__(self, mod: Mod, call: Call, device: torch.device, **choice: int) -> None:
        self.mod, self.call = mod, call
        self.handle, size = c_void_p(), c_size_t()
        desc = KernelDesc(**choice)
        check(library().fm_kernel_get(mod.handle, byref(desc), byref(call), byref(self.handle)))
        self.info: KernelInfo = library().fm_kernel_get_info(self.handle).contents
        check(library().fm_workspace_size(self.handle, byref(call), byref(size)))
        self.workspace = torch.empty(size.value, dtype=torch.uint8, device=device)
        call.workspace = self.workspace.data_ptr()
        call.workspace_size = size.value

    def __call__(self) -> None:
        if self.workspace.is_cuda:
            self.call.stream = torch.cuda.current_stream().cuda_stream
        check(library().fm_launch(self.handle, byref(self.call)))


class Launch:
    """A forward pass with its outputs.

    Tensors are [B, H, L, D] with any strides. `fields` holds more of fm_call, whose memory the
    caller keeps alive, and `choice` holds fields of fm_kernel_desc.
    """

    def __init__(
        self,
        mod: Mod,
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
        self.kernel = Kernel(mod, Call(**self.fields), q.device, **choice)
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
        gradients = Gradients(dout=view(dout), learned=binding_array(own), learned_count=len(own))
        gradients.dq, gradients.dk, gradients.dv = map(view, common)
        call = Call(**forward.fields, gradients=ctypes.pointer(gradients))
        self.kernel = Kernel(forward.kernel.mod, call, dout.device, **choice)
        self.info = self.kernel.info

    def __call__(self) -> tuple[torch.Tensor, ...]:
        self.forward()
        self.kernel()
        return self.outputs
