"""Fused attention kernels from .mod files and from FlexAttention's Python mods."""

from torch.nn.attention.experimental._paged_attention import PagedAttention
from torch.nn.attention.flex_attention import create_mask

from . import _override
from . import flash_attn as flash_attn
from . import varlen as varlen
from ._append import append
from ._block_mask import BlockMask, create_block_mask
from ._extent import Extent
from ._figure import Figure
from ._flex import AuxOutput, AuxRequest, and_masks, flex_attention, noop_mask, or_masks
from ._kernels import KernelInfo, record_kernels, tuning
from ._library import ArgumentError, Error, SourceError, TraceError, compile_count
from ._library import version as _version
from ._mod import Mod, load
from ._python_mods import trace
from ._sdpa import scaled_dot_product_attention

_override.register()

__version__ = _version()
__all__ = [
    "ArgumentError",
    "AuxOutput",
    "AuxRequest",
    "BlockMask",
    "Error",
    "Extent",
    "Figure",
    "KernelInfo",
    "Mod",
    "PagedAttention",
    "SourceError",
    "TraceError",
    "and_masks",
    "append",
    "compile_count",
    "create_block_mask",
    "create_mask",
    "flex_attention",
    "load",
    "noop_mask",
    "or_masks",
    "record_kernels",
    "scaled_dot_product_attention",
    "trace",
    "tuning",
]
