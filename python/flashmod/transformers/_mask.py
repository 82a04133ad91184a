"""The mask that a model gets: its own mask function, which becomes a tensor only if it is read.

Transformers composes each layer's mask from small functions of (b, h, q, kv). They are traced as
they are, so padding, windows, chunks and packed documents need no dense mask.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from transformers.masking_utils import causal_mask_function, eager_mask

from .._block_mask import MaskMod


class LazyMask:
    """Stands for eager attention's additive mask, [B, 1, Q_LEN, KV_LEN].

    Slices of its queries and keys stay lazy. Any other use makes the tensor, which attention then
    reads too, since the model may have changed it.
    """

    ndim = 4
    requires_grad = False

    def __init__(
        self,
        mask_mod: MaskMod,
        make: Callable[[], Tensor],
        shape: tuple[int, ...],
        dtype: torch.dtype,
        device: Any,
    ) -> None:
        self.mask_mod, self._make = mask_mod, make
        self.shape, self.dtype, self.device = torch.Size(shape), dtype, torch.device(device)
        self.tensor: Tensor | None = None
        self.is_padded = True
        self.is_pattern = False  # whether it depends on nothing but positions in a sequence
        self.documents: Any = None  # what the first layer found in position_ids

    def dense(self) -> Tensor:
        if self.tensor is None:
            self.tensor = self._make()
        return self.tensor

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def contiguous(self) -> "LazyMask":
        return self

    def to(self, *args: Any, **keywords: Any) -> Any:
        moved = torch.empty(0, dtype=self.dtype, device=self.device).to(*args, **keywords)
        is_same = moved.dtype == self.dtype and moved.device == self.device
        return self if is_same else self.dense().to(*args, **keywords)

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

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        return getattr(self.dense(), name)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), keywords: Any = None) -> Any:
        args, keywords = tree_map_only(cls, cls.dense, (args, keywords or {}))
        return function(*args, **keywords)


def _forward_operators() -> None:
    names = (
        "add radd sub rsub mul rmul truediv neg invert and rand or ror eq ne lt le gt ge setitem"
    )
    for name in (f"__{each}__" for each in names.split()):
        setattr(LazyMask, name, lambda self, *args, name=name: getattr(self.dense(), name)(*args))


_forward_operators()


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
    return mask
