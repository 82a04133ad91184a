"""Lets torch.nn.attention.activate_flash_attention_impl("flashmod") move every SDPA call here.

The whole of aten::scaled_dot_product_attention is replaced. Its flash kernel alone would miss the
calls that have a mask, and those that PyTorch gives to cuDNN.
"""

import warnings
from typing import Any

import torch
from torch import Tensor

from ._library import WIDE_DTYPES
from ._sdpa import scaled_dot_product_attention

_WIDEST_HEAD = 256  # that every GPU takes in both passes


def _attention(q: Tensor, k: Tensor, v: Tensor, *args: Any, **keywords: Any) -> Any:
    is_taken = (
        q.dtype in WIDE_DTYPES
        and min(q.numel(), k.numel(), v.numel()) > 0
        and max(q.shape[-1], v.shape[-1]) <= _WIDEST_HEAD
    )
    if is_taken and torch.backends.cuda.flash_sdp_enabled():  # which sdpa_kernel may turn off
        return scaled_dot_product_attention(q, k, v, *args, **keywords)
    return torch.ops.aten.scaled_dot_product_attention.default.decompose(q, k, v, *args, **keywords)


class _Handle:
    def __init__(self) -> None:
        # The CPU back end is slow, and is of use only to try a program where there is no GPU.
        device = "CUDA" if torch.cuda.is_available() else "CPU"
        self._library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for key in device, f"Autograd{device}":
                self._library.impl("scaled_dot_product_attention", _attention, key)

    def remove(self) -> None:
        self._library._destroy()


def register() -> None:
    if hasattr(torch.nn.attention, "register_flash_attention_impl"):
        torch.nn.attention.register_flash_attention_impl("flashmod", register_fn=_Handle)
