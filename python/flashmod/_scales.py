"""The scales of 8-bit tensors, as the library takes them."""

import torch
from torch import Tensor

from ._launch import Tensors
from ._library import ArgumentError


def named_scales(**scales: Tensor | None) -> Tensors:
    """Takes q, k or v, and names each scale that is given after its field of a descriptor."""
    named = {}
    for name, scale in scales.items():
        if scale is None:
            continue
        if not isinstance(scale, Tensor) or scale.dtype != torch.float32:
            found = scale.dtype if isinstance(scale, Tensor) else type(scale).__name__
            raise ArgumentError(f"the scale of {name} is {found}; expected a float32 tensor")
        is_by_token = scale.ndim == 4 and scale.shape[3] == 1  # as keepdim leaves it
        named[f".{name}_scale"] = scale.squeeze(3) if is_by_token else scale
    return named


def pack_scales(tensors: Tensors, **packed: Tensor) -> None:
    """Beside a tensor of [rows, heads, D], scales for each token are [rows, heads, 1]."""
    for name, tensor in packed.items():
        scale = tensors.get(f".{name}_scale")
        if scale is not None and tensor.ndim == 3 and scale.shape == (*tensor.shape[:2], 1):
            tensors[f".{name}_scale"] = scale.permute(2, 1, 0)
