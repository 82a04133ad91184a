"""Gets a mod's kernels before its first call."""

import itertools
from collections.abc import Iterable
from ctypes import byref, c_char_p
from typing import Any

import torch

from . import _library as c
from ._program import Program


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _feature_bits(features: str) -> int:
    words = set(features.split("+"))
    if not words <= c.FEATURES.keys():
        raise c.ArgumentError(
            f"features has {features!r}; expected words of {', '.join(c.FEATURES)}"
        )
    return sum(c.FEATURES[word] for word in words)


def _describe(
    program: Program, dtype: Any, dims: Any, features: str, learned: list[bytes]
) -> c.KernelDesc:
    bits = _feature_bits(features)
    is_backward = bool(bits & c.FEATURES["backward"])
    sizes = _listed(dims)
    if dtype not in (*c.WIDE_DTYPES, *c.FP8_DTYPES):
        raise c.ArgumentError(
            f"dtypes has {dtype!r}; expected bfloat16, float16 or float32, or an 8-bit float"
        )
    if len(sizes) not in (1, 2) or not all(type(n) is int and 0 < n < 1 << 30 for n in sizes):
        raise c.ArgumentError(f"head_dims has {dims!r}; expected a positive int, or a pair of them")
    desc = program.gpu_kernel(is_backward)
    desc.dtype, desc.features = c.DTYPES[dtype], bits
    desc.head_dim, desc.value_dim = sizes[0], sizes[-1]
    if is_backward:
        desc.learned, desc.learned_count = (c_char_p * len(learned))(*learned), len(learned)
    return desc


def precompile(
    program: Program,
    dtypes: Any,
    head_dims: Any,
    features: Any,
    learned: Any,
    jobs: int,
    kv_dtype: Any,
    out_code: int,
) -> None:
    names = [name.encode() for name in _listed(learned)]
    combinations = itertools.product(_listed(dtypes), _listed(head_dims), _listed(features))
    descs = [_describe(program, *each, names) for each in combinations]
    if kv_dtype not in (None, *c.WIDE_DTYPES, *c.QUANTISED_DTYPES):
        raise c.ArgumentError(f"kv_dtype is {kv_dtype!r}, which no cache can be")
    for desc in descs:
        desc.kv_dtype, desc.out_dtype = c.DTYPES.get(kv_dtype, 0), out_code
    if names and not any(desc.learned_count for desc in descs):
        raise c.ArgumentError("learned needs backward among the features")
    if not torch.cuda.is_available():
        raise c.Error("precompile needs a GPU; to compile without one, use `flashmod build`")
    torch.cuda.synchronize()  # makes the current device's context this thread's
    kernels = (c.KernelDesc * len(descs))(*descs)
    request = c.PrecompileDesc(kernels=kernels, kernel_count=len(descs), jobs=jobs)
    c.check(c.library.fm_mod_precompile(program.handle, byref(request)))
