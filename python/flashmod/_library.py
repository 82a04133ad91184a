"""Loads libflashmod, and mirrors the part of flashmod.h that this package uses."""

import contextlib
import ctypes
import functools
import os
import pathlib
import sys
import traceback
import warnings
from ctypes import (
    POINTER,
    Structure,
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

MAX_RANK = 5
MAX_LENGTH = 1 << 30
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
    torch.float8_e4m3fn: 10,
    torch.float8_e5m2: 11,
}
WIDE_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
FP8_DTYPES = (torch.float8_e4m3fn, torch.float8_e5m2)
QUANTISED_DTYPES = (*FP8_DTYPES, torch.int8)
GPU_BACKENDS = {"auto": 0, "hopper": 1, "portable": 2}
BACKEND_CPU = 3
MATH_MODES = {"fast": 0, "precise": 1}
CALL_NO_SINK, CALL_LITERAL_SCALE, CALL_QUERIES_AT_END, CALL_FILL_GAPS = 1, 2, 4, 8
GRADIENTS_DETERMINISTIC = 1
FEATURES = {
    "plain": 0,
    "ragged": 1,
    "dropout": 2,
    "backward": 4,
    "deterministic": 8,
    "max_scores": 16,
    "tolerance": 128,
    "token_scales": 64,
    "key_lists": 32,
}
APPEND_INTERLEAVED, APPEND_AFTER_LENGTHS = 1, 2
TUNE_AGAIN = 1
WarningHandler = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)

_OWN_FOLDERS = tuple(f"{pathlib.Path(file).parent}/" for file in (__file__, torch.__file__))


class Error(RuntimeError):
    """Whatever flashmod refuses or fails to do."""


class SourceError(Error):
    """A fault in .mod text."""


class ArgumentError(Error, ValueError):
    """A bad tensor, binding or option."""


class TraceError(Error):
    """A Python mod does something that a .mod file cannot say."""


class Descriptor(Structure):
    """A struct that starts with its own size."""

    _fields_: ClassVar[Any] = (("struct_size", c_size_t),)

    def __init__(self, **fields: Any) -> None:
        super().__init__(ctypes.sizeof(self), **fields)


class ErrorReport(Structure):
    _fields_ = (("message", c_char_p), ("report", c_char_p), ("line", c_int32), ("column", c_int32))


class TensorView(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int32),
        ("rank", c_int32),
        ("sizes", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
    )


class RuntimeStats(Descriptor):
    _fields_ = (
        ("compiles", c_uint64),
        ("disk_hits", c_uint64),
        ("cache_dir", c_char_p),
    )


class ModDesc(Descriptor):
    _fields_ = (
        ("source", c_char_p),
        ("source_size", c_size_t),
        ("file_name", c_char_p),
        ("defines", POINTER(c_char_p)),
        ("define_count", c_size_t),
    )


class Declaration(Structure):
    _fields_ = (("name", c_char_p), ("dtype", c_int32), ("rank", c_int32), ("dims", c_int64 * 5))


class Binding(Structure):
    _fields_ = (("name", c_char_p), ("tensor", POINTER(TensorView)), ("value", c_double))


class Extent(Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("starts", "lengths", "positions", "global_lengths")),
        *((name, c_int32) for name in ("max_length", "position", "global_length", "reserved")),
    )


class Dropout(Structure):
    _fields_ = (
        ("probability", c_double),
        ("seed", c_uint64),
        ("offset", c_uint64),
        ("device_seed", c_void_p),
        ("device_offset", c_void_p),
    )


class KeyLists(Structure):
    _fields_ = (("indices", TensorView), ("query_block", c_int32), ("key_block", c_int32))


class Gradients(Descriptor):
    _fields_ = (
        *((name, TensorView) for name in ("dout", "dlse", "dq", "dk", "dv")),
        ("learned", POINTER(Binding)),
        ("learned_count", c_size_t),
        ("flags", c_uint64),
    )


class Call(Descriptor):
    _fields_ = (
        *((name, TensorView) for name in ("q", "k", "v", "out", "lse")),
        ("bindings", POINTER(Binding)),
        ("binding_count", c_size_t),
        ("scale", c_float),
        ("flags", c_uint32),
        ("stream", c_void_p),
        ("workspace", c_void_p),
        ("workspace_size", c_size_t),
        ("plan", c_void_p),
        ("warn", WarningHandler),
        ("warn_user", c_void_p),
        ("queries", Extent),
        ("keys", Extent),
        ("sequence_count", c_int32),
        ("split_keys", c_int32),
        ("page_table", TensorView),
        ("dropout", Dropout),
        ("gradients", POINTER(Gradients)),
        ("spare_multiprocessors", c_int32),
        ("tolerance", c_float),
        ("max_scores", TensorView),
        *((name, TensorView) for name in ("q_scale", "k_scale", "v_scale")),
        ("key_lists", KeyLists),
    )


class KernelDesc(Descriptor):
    _fields_ = (
        *((name, c_int32) for name in ("backend", "arch", "math", "config")),
        *((name, c_int32) for name in ("dtype", "head_dim", "value_dim", "features")),
        ("learned", POINTER(c_char_p)),
        ("learned_count", c_size_t),
        ("config_name", c_char_p),
        *((name, c_int32) for name in ("kv_dtype", "out_dtype")),
    )


class KernelInfo(Structure):
    _fields_ = (
        *((name, c_char_p) for name in ("label", "log")),
        *((name, c_int32) for name in ("backend", "arch", "config", "config_count")),
        *((name, c_int32) for name in ("tile_q", "tile_kv", "threads", "shared_bytes", "origin")),
        ("seconds", c_float),
        ("config_name", c_char_p),
    )


class PrecompileDesc(Descriptor):
    _fields_ = (("kernels", POINTER(KernelDesc)), ("kernel_count", c_size_t), ("jobs", c_int32))


class TuneDesc(Descriptor):
    _fields_ = (("flags", c_uint32),)


class AppendDesc(Descriptor):
    _fields_ = (
        *((name, TensorView) for name in ("k", "v", "k_cache", "v_cache", "page_table")),
        ("queries", Extent),
        ("keys", Extent),
        ("sequence_count", c_int32),
        ("flags", c_uint32),
        *((name, TensorView) for name in ("cos", "sin", "q", "q_out", "positions")),
        ("rotary_start", c_int32),
        ("backend", c_int32),
        ("stream", c_void_p),
        ("runtime", c_void_p),
        *((name, TensorView) for name in ("k_scale", "v_scale")),
    )


def _open() -> ctypes.CDLL:
    path = os.environ.get("FLASHMOD_LIBRARY") or pathlib.Path(__file__).with_name("libflashmod.so")
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise ImportError(
            f"{error}: install flashmod with pip, or name libflashmod.so in FLASHMOD_LIBRARY"
        ) from None
    library.fm_version.restype = c_char_p
    library.fm_dtype_name.restype = c_char_p
    library.fm_mod_warning.restype = c_char_p
    library.fm_mod_source.restype = c_char_p
    library.fm_last_error.restype = POINTER(ErrorReport)
    library.fm_mod_declaration.restype = POINTER(Declaration)
    library.fm_mod_declaration.argtypes = (c_void_p, c_size_t)
    library.fm_kernel_get_info.restype = POINTER(KernelInfo)
    return library


library = _open()


def failure(status: int) -> Error:
    kind = {1: SourceError, 2: ArgumentError}.get(status, Error)
    return kind(library.fm_last_error().contents.report.decode(errors="replace").rstrip())


def check(status: int) -> None:
    if status:
        raise failure(status)


def caller() -> tuple[str, int, int]:
    """The file, line and depth of the innermost frame that is neither ours nor PyTorch's."""
    for depth, (frame, line) in enumerate(traceback.walk_stack(sys._getframe())):
        if not frame.f_code.co_filename.startswith(_OWN_FOLDERS):
            return frame.f_code.co_filename, line, depth
    return "", 0, 1


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=caller()[2])


@functools.cache
def prefer_pytorch_nvrtc() -> None:
    """Loads the NVRTC that came with PyTorch, as the library looks first among loaded copies."""
    major = (torch.version.cuda or "").partition(".")[0]
    packages = pathlib.Path(torch.__file__).parent.parent
    for path in packages.glob(f"nvidia/*/lib/libnvrtc.so.{major}"):
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(path))


def dtype_name(dtype: torch.dtype) -> str:
    """As a .mod file spells it."""
    return str(library.fm_dtype_name(DTYPES[dtype]).decode())


def version() -> str:
    return str(library.fm_version().decode())


def compile_count() -> int:
    """How many kernels this process has compiled. Those found in the disk cache do not count."""
    stats = RuntimeStats()
    check(library.fm_runtime_get_stats(None, ctypes.byref(stats)))
    return int(stats.compiles)
