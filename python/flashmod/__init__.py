"""Fused attention kernels from .mod files and from FlexAttention's Python mods."""

from ._library import ArgumentError, Error, SourceError, TraceError, compile_count, library
from ._python_mods import trace
from .flex import (
    AuxOutput,
    AuxRequest,
    BlockMask,
    and_masks,
    create_block_mask,
    flex_attention,
    noop_mask,
    or_masks,
)
from .mod import Extent, Mod, load
from .sdpa import scaled_dot_product_attention

__version__: str = library.fm_version().decode()
__all__ = [
    "ArgumentError",
    "AuxOutput",
    "AuxRequest",
    "BlockMask",
    "Error",
    "Extent",
    "Mod",
    "SourceError",
    "TraceError",
    "and_masks",
    "compile_count",
    "create_block_mask",
    "flex_attention",
    "load",
    "noop_mask",
    "or_masks",
    "scaled_dot_product_attention",
    "trace",
]
