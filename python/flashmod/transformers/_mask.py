"""The mask that a model gets: its own mask function, which becomes a tensor only if it is read.

Transformers composes each layer's mask from small functions of (b, h, q, kv). They are traced as
they are, so padding, windows, chunks and packed documents need no dense mask.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from transformers.masking_utils import causal_mask_function, eager_mask

from .._block_mask import MaskMod
from ._lazy import Lazy


class LazyMask(Lazy):
    """Stands for eager attention's additive mask, [B, 1, Q_LEN, KV_LEN].

    Slices of its queries and keys stay lazy. Any other use makes the tensor, which attention then
    reads too, since the model may have changed it.
    """

    def __init__(
        self,
        mask_mod: MaskMod,
        make: Callable[[], Tensor],
        shape: tuple[int, ...],
        dtype: torch.dtype,
        device: Any,
    ) -> None:
        super().__init__(make, shape, dtype, device)
        self.mask_mod = mask_mod
        self.is_padded = True
        self.is_pattern = False  # whether it depends on nothing but positions in a sequence
        self.documents: Any = None  # what the first layer found in position_ids
        self.window: tuple[int, Any] | None = None  # its width, and the first query's own key

    def __getitem__(self, index: Any) -> Any:
        items = list(index) if isinstance(index, tuple) else [index]
        if items and items[0] is ...:
            items[:1] = [slice(None)] * (5 - len(items))
        is_window = all(isinstance(each, slice) and each.step is None for each in items)
        if self.tensor is not None or not is_window or len(items) > 4:
            return self.dense()[index]
        items += [slice(None)] * (4 - len(items))
        spans = [range(size)[item] for item, size in zip(items, self.shape, strict=True)]
        whole, (first_b, _, first_q, first_kv) = self.mask_mod, (span.start for span in spans)

        def mask_mod(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
            return whole(b + first_b, h, q + first_q, kv + first_kv)

        shape = tuple(len(span) for span in spans)
        return LazyMask(mask_mod, lambda: self.dense()[index], shape, self.dtype, self.device)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), keywords: Any = None) -> Any:
        if function is torch.cat and not is_compiling() and _appends_keys(*args, **keywords or {}):
            return JoinedMask(*args[0])
        return super().__torch_function__(function, _, args, keywords)


class JoinedMask(Lazy):
    """A LazyMask, and then a bias for further keys, such as DeepSeek V4's compressed ones."""

    def __init__(self, head: LazyMask, tail: Any) -> None:
        shape = (*head.shape[:3], head.shape[3] + tail.shape[3])
        super().__init__(
            lambda: torch.cat([head.dense(), tail], -1), shape, head.dtype, head.device
        )
        self.head, self.tail = head, tail


def _appends_keys(tensors: Any, dim: int = 0, **others: Any) -> bool:
    if others or dim not in (-1, 3) or len(tensors) != 2:
        return False
    head, tail = tensors
    is_lazy = isinstance(head, LazyMask) and head.tensor is None
    return is_lazy and tail.shape[:-1] == head.shape[:3] and tail.dtype == head.dtype


def create_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int | Tensor = 0,
    mask_function: Callable[..., Any] = causal_mask_function,
    attention_mask: Any = None,
    dtype: torch.dtype = torch.float32,
    device: Any = "cpu",
    **options: Any,
) -> Any:
    if isinstance(attention_mask, LazyMask):  # `generate` made it ahead of the model
        return attention_mask
    # A static cache counts its tokens in a tensor, which it advances before attention runs.
    q_start = q_offset.clone() if isinstance(q_offset, Tensor) else q_offset

    def mask_mod(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Any:
        kv = kv + kv_offset
        kept = mask_function(b, h, q + q_start, kv)
        if attention_mask is None:
            return kept
        # A static cache is longer than the padding mask.
        return kept & (kv < attention_mask.shape[1]) & attention_mask[b, kv]

    def make() -> Any:
        return eager_mask(
            **options | {"allow_is_bidirectional_skip": False},
            batch_size=batch_size,
            q_length=q_length,
            kv_length=kv_length,
            q_offset=q_start,
            kv_offset=kv_offset,
            mask_function=mask_function,
            attention_mask=attention_mask,
            dtype=dtype,
            device=device,
        )

    mask = LazyMask(mask_mod, make, (batch_size, 1, q_length, kv_length), dtype, device)
    mask.is_padded = attention_mask is not None
    # Transformers allows SDPA to skip a mask only where nothing was laid over the pattern.
    may_skip = options.get("allow_is_causal_skip") or options.get("allow_is_bidirectional_skip")
    mask.is_pattern = bool(may_skip) and not mask.is_padded and q_length == kv_length
    if options.get("local_size"):
        mask.window = options["local_size"], q_start - kv_offset
    return mask
