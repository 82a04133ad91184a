"""Importing this module gives Hugging Face Transformers `attn_implementation="flashmod"`.

Transformers composes each layer's mask from small functions of (b, h, q, kv). They are traced as
they are, so padding, windows, chunks and packed documents never become a dense mask.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import causal_mask_function
from transformers.utils import generic

from ._flex import BlockMask, and_masks, create_block_mask, mask_mod_of
from ._library import ArgumentError
from ._python_mods import attend_with

_NAME = "flashmod"


def _create_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int | Tensor = 0,
    mask_function: Callable[..., Any] = causal_mask_function,
    attention_mask: Any = None,
    **_: Any,
) -> BlockMask:
    if isinstance(attention_mask, BlockMask):  # `generate` made it ahead of the model
        return attention_mask
    # A static cache counts its tokens in a tensor, which it advances before attention runs.
    q_start = q_offset.clone() if isinstance(q_offset, Tensor) else q_offset

    def mask_mod(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Any:
        kept = mask_function(b, h, q + q_start, kv + kv_offset)
        # A static cache is longer than the padding mask, and a read past its end gives False.
        return kept if attention_mask is None else kept & attention_mask[b, kv + kv_offset]

    return create_block_mask(mask_mod, batch_size, None, q_length, kv_length)


def _reader(tensor: Tensor) -> Callable[..., Tensor]:
    """Reads a tensor that broadcasts to [B, H, Q_LEN, KV_LEN]."""
    has_b, has_h, has_q = (size != 1 for size in tensor.shape[:3])
    return lambda b, h, q, kv: tensor[b if has_b else 0, h if has_h else 0, q if has_q else 0, kv]


def _selected(picks: Tensor, block_size: int, heads: int, kv_length: int) -> Callable[..., Tensor]:
    """Keeps the blocks of keys that `picks` lists: [B, head groups, Q_LEN, any], -1 for none."""
    columns = -(-kv_length // block_size) + 1  # -1 lands in the last, which no key reads
    table = picks.new_zeros((*picks.shape[:3], columns), dtype=torch.bool)
    table.scatter_(3, picks.long() % columns, True)
    group = heads // picks.shape[1]
    return lambda b, h, q, kv: table[b, h // group, q, kv // block_size]


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: BlockMask | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    indices: Tensor | None = None,
    block_indices: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    mask_mod: Any = None
    biases = [] if position_bias is None else [_reader(position_bias)]
    if attention_mask is None:
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        if is_causal and query.shape[2] > 1:
            mask_mod = causal_mask_function
    elif not isinstance(attention_mask, Tensor):
        mask_mod = mask_mod_of(attention_mask, query.shape[2], key.shape[2])
    elif attention_mask.ndim != 4:
        raise ArgumentError(f"the model passed a mask of rank {attention_mask.ndim}; expected 4")
    elif attention_mask.dtype == torch.bool:
        mask_mod = _reader(attention_mask)
    else:
        biases.append(_reader(attention_mask))

    # Sparse models put their indexer's choice in the mask only for eager attention and SDPA.
    picks, block_size = None if indices is None else indices[:, None], 1
    if block_indices is not None:
        picks, block_size = block_indices, module.config.index_block_size
    if picks is not None:
        selected = _selected(picks, block_size, query.shape[1], key.shape[2])
        mask_mod = selected if mask_mod is None else and_masks(mask_mod, selected)

    def score_mod(score: Tensor, b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
        if softcap is not None:
            score = softcap * torch.tanh(score / softcap)
        for bias in biases:
            score = score + bias(b, h, q, kv)
        return score

    sink_mod = None if s_aux is None else lambda b, h, q: s_aux[h]
    mods = mask_mod, score_mod if biases or softcap is not None else None, sink_mod
    out, _lse = attend_with(mods, query, key, value, scaling, dropout, False)
    return out.transpose(1, 2).contiguous(), None


def _disown_flash_attention() -> None:
    """Transformers takes any name that holds "flash" for the flash-attn package, and loads that."""
    if not hasattr(generic, "is_flash_attention_requested"):
        return
    original = generic.is_flash_attention_requested

    @functools.wraps(original)
    def is_requested(
        config: Any = None, requested_attention_implementation: Any = None, *args: Any, **kw: Any
    ) -> bool:
        name = requested_attention_implementation if config is None else config._attn_implementation
        return name != _NAME and original(config, requested_attention_implementation, *args, **kw)

    for name, module in list(sys.modules.items()):
        names = vars(module) if name.startswith("transformers") and module else {}
        if names.get("is_flash_attention_requested") is original:
            names["is_flash_attention_requested"] = is_requested


_disown_flash_attention()
AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, _create_mask)
