"""Brings float64 tensors to kernels that have no float64, without changing what they say."""

import torch
from torch import Tensor

from ._library import ArgumentError


def _loses_differences(values: Tensor, error: Tensor) -> bool:
    """As timestamps and ids do, and any values that lie close together far from zero."""
    is_number = values.abs() < 1e20  # the others stand for infinity
    values, error = values[is_number], error[is_number]
    if not values.numel() or error.max() <= 2.0**-14:
        return False
    spread = values.max() - values.min()
    return bool(0 < spread < 2.0**16 * error.max() or error[values > 2.0**24].any())


@torch.library.custom_op("flashmod::narrowed", mutates_args=())
def narrowed(tensor: Tensor, exactly: bool, name: str) -> Tensor:
    """The tensor in float32. It looks at the values, except while a CUDA graph is captured."""
    result = tensor.float()
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        return result
    error = (tensor - result).abs()
    if (error > 0).any() if exactly else _loses_differences(tensor, error):
        lost = "values that it goes on to compare or round" if exactly else "their differences"
        raise ArgumentError(
            f"tensor '{name}' holds float64 values, but a mod computes in float32 and would lose "
            f"{lost}: subtract an offset, use int64, or accept the loss with .float()"
        )
    return result


narrowed.register_fake(lambda tensor, *_: tensor.float())
narrowed.register_autograd(lambda _, gradient: (gradient.double(), None, None))


def ordinals(tensor: Tensor) -> Tensor:
    """int64 values that are ordered as the float64 ones are, NaN apart."""
    bits = tensor.detach().resolve_neg().view(torch.int64)
    return torch.where(bits < 0, -(bits & (2**63 - 1)), bits)
