"""A drop-in for torch.nn.functional.scaled_dot_product_attention."""

import functools
import math

import torch
from torch import Tensor
from torch.nn.attention.bias import CausalBias, CausalVariant

from ._attend import attend
from ._launch import require_tensor
from ._library import ArgumentError, dtype_name
from ._program import Program, parse

_INDICES = ("b", "h", "q", "kv")
_UPPER_LEFT, _LOWER_RIGHT = "kv <= q", "kv <= q + (KV_LEN - Q_LEN)"


@functools.cache
def _program(causal: str, dtype: torch.dtype | None = None, indices: str = "") -> Program:
    lines, conditions = [], [causal] if causal else []
    if dtype is not None:
        lines.append(f"mask: {dtype_name(dtype)}[{', '.join('_' * (indices.count(',') + 1))}]")
        if dtype == torch.bool:
            conditions.append(f"mask[{indices}]")
        else:
            lines.append(f"def score_mod(score, b, h, q, kv): return score + mask[{indices}]")
            if "q" not in indices:  # cheap to scan, and padding then skips its tiles
                conditions.append(f"mask[{indices}] != -inf")
    if conditions:
        lines.append(f"def mask_mod(b, h, q, kv): return {' and '.join(conditions)}")
    return parse("\n".join(lines), "<scaled_dot_product_attention>")


def _mask_indices(mask: Tensor, sizes: tuple[int, ...]) -> str:
    """How a mod reads a mask that broadcasts to these sizes, such as "b, 0, 0, kv"."""
    indices = []
    for dim in range(-mask.ndim, 0):
        size = mask.shape[dim]
        if mask.ndim > len(sizes) or (size != 1 and size != sizes[dim]):
            raise ArgumentError(
                f"attn_mask has shape {list(mask.shape)}, which does not broadcast to {list(sizes)}"
            )
        repeats = size == 1 or (mask.stride(dim) == 0 and not mask.requires_grad)
        indices.append("0" if repeats else _INDICES[dim])
    return ", ".join(indices) or "0"


def _in_four_dimensions(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, enable_gqa: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, tuple[int, ...]]:
    """Broadcasts the leading dimensions, folds them into B and H, and returns them too."""
    rank = max(q.ndim, k.ndim, v.ndim)
    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise ArgumentError("query, key and value need at least two dimensions")
    q, k, v = (each[(None,) * (max(rank, 4) - each.ndim)] for each in (q, k, v))
    batches = [list(each.shape[:-3]) for each in (q, k, v)]
    try:
        batch = torch.broadcast_shapes(*batches)
    except RuntimeError:
        message = f"query, key and value have batch sizes {batches}, which do not broadcast"
        raise ArgumentError(message) from None
    kv_heads = math.lcm(int(k.shape[-3]), int(v.shape[-3]))
    heads = kv_heads if q.shape[-3] == 1 else q.shape[-3]
    if not enable_gqa and not all(each.shape[-3] in (1, heads) for each in (k, v)):
        raise ArgumentError(
            f"query, key and value have {q.shape[-3]}, {k.shape[-3]} and {v.shape[-3]} heads; "
            "for grouped-query attention pass enable_gqa=True"
        )

    def fold(tensor: Tensor, count: int) -> Tensor:
        if tensor.shape[-3] not in (1, count):
            tensor = tensor.repeat_interleave(count // tensor.shape[-3], -3)
        return tensor.expand(*batch, count, -1, -1).flatten(0, -4)

    if mask is not None and mask.ndim > 3 and rank > 4:
        mask = fold(mask, mask.shape[-3])
    leading = (*batch, heads)[max(4 - rank, 0) :]
    return fold(q, heads), fold(k, kv_heads), fold(v, kv_heads), mask, leading


@torch.compiler.allow_in_graph
def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: str,
    scale: float | Tensor | None,
    enable_gqa: bool,
) -> Tensor:
    if q.is_nested:
        raise ArgumentError("nested tensors are not taken: pack them, and use flashmod.Extent")
    leading = None
    q_shape, k_shape, v_shape = q.shape, k.shape, v.shape
    if not (
        len(q_shape) == len(k_shape) == len(v_shape) == 4
        and q_shape[0] == k_shape[0] == v_shape[0]
        and k_shape[1] == v_shape[1]
        and (enable_gqa or q_shape[1] == k_shape[1])
    ):
        q, k, v, mask, leading = _in_four_dimensions(q, k, v, mask, enable_gqa)
    if mask is None:
        program, tensors = _program(causal), {}
    elif mask.dtype in (torch.bool, torch.float32, torch.float16, torch.bfloat16):
        indices = _mask_indices(mask, (*q.shape[:3], k.shape[2]))
        program, tensors = _program(causal, mask.dtype, indices), {"mask": mask}
    else:
        raise ArgumentError(
            f"attn_mask is {mask.dtype}; expected bool, or a float of 16 or 32 bits"
        )
    out, _ = attend(program, q, k, v, tensors, {}, scale, dropout)
    return out if leading is None else out.reshape(*leading, *out.shape[2:])


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | Tensor | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As PyTorch's. Tiles that a bool mask drops are skipped, and a float mask has a gradient."""
    causal = _UPPER_LEFT if is_causal else ""
    if attn_mask is not None and isinstance(attn_mask, CausalBias):
        if is_causal:
            raise ArgumentError("attn_mask is a CausalBias, so is_causal must be False")
        # To PyTorch, a square bias starts at the first key whatever the tensors' lengths are.
        is_square = attn_mask.seq_len_q == attn_mask.seq_len_kv
        is_lower = attn_mask.variant == CausalVariant.LOWER_RIGHT and not is_square
        causal = _LOWER_RIGHT if is_lower else _UPPER_LEFT
        attn_mask = None
    elif attn_mask is not None and type(attn_mask) is not Tensor:
        require_tensor(".attn_mask", attn_mask)
    return _attend(query, key, value, attn_mask, dropout_p, causal, scale, enable_gqa)
