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
    )


class KernelDesc(Descriptor):
    _fields_ = tuple(
        (name, c_int32)
        for name in (
            "backend",
            "arch",
            "math",
            "config",
            "dtype",
            "head_dim",
            "value_dim",
            "reserved",
        )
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


class Launch:
    """A kernel with its call, outputs and workspace. Calling it enqueues it on the current stream.

    Building one compiles without holding the GIL, so several can be built side by side in threads.
    Tensors are [B, H, L, D] with any strides, and `choice` holds fields of fm_kernel_desc.
    """

    def __init__(
        self,
        mod: Mod,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        bindings: Bindings,
        **choice: int,
    ) -> None:
        batch, heads, q_len, _ = q.shape
        self.out = q.new_empty(batch, q_len, heads, v.shape[3]).transpose(1, 2)
        self.lse = q.new_empty(batch, heads, q_len, dtype=torch.float32)
        bound = [
            Binding(name.encode(), tensor=ctypes.pointer(view(value)))
            if isinstance(value, torch.Tensor)
            else Binding(name.encode(), value=value)
            for name, value in bindings.items()
        ]
        self._kept_alive = (mod, q, k, v, dict(bindings), bound)
        self.call = Call(q=view(q), k=view(k), v=view(v), out=view(self.out), lse=view(self.lse))
        self.call.bindings = (Binding * len(bound))(*bound)
        self.call.binding_count = len(bound)

        self.kernel, size = c_void_p(), c_size_t()
        desc = KernelDesc(**choice)
        check(
            library().fm_kernel_get(mod.handle, byref(desc), byref(self.call), byref(self.kernel))
        )
        self.info: KernelInfo = library().fm_kernel_get_info(self.kernel).contents
        check(library().fm_workspace_size(self.kernel, byref(self.call), byref(size)))
        self.workspace = q.new_empty(size.value, dtype=torch.uint8)
        self.call.workspace = self.workspace.data_ptr()
        self.call.workspace_size = size.value

    def __call__(self) -> tuple[torch.Tensor, torch.Tensor]:
        if self.out.is_cuda:
            self.call.stream = torch.cuda.current_stream().cuda_stream
        check(library().fm_launch(self.kernel, byref(self.call)))
        return self.out, self.lse
