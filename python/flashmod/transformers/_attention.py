"""Turns the arguments that a model gives its attention function into mods."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from transformers.masking_utils import causal_mask_function

from .. import _library as c
from .._block_mask import mask_mod_of
from .._flex import and_masks
from .._python_mods import Fields, attend_with
from . import _packed
from ._lazy import Lazy
from ._mask import JoinedMask, LazyMask
from ._picks import Picks, after_window

Reader = Callable[..., Tensor]

# Tensors that are honoured below, and those that models pass down for other layers or the loss.
_KNOWN = """cu_seq_lens_q cu_seq_lens_k max_length_q max_length_k position_ids cache_position
seq_idx num_items_in_batch labels shift_labels logits_to_keep input_ids token_type_ids
mm_token_type_ids encoder_hidden_states encoder_attention_mask logits_indices
logits_processor_args block_table k_cache v_cache"""
_passed_over = set(_KNOWN.split())
_warned: set[str] = set()


def _warn_of_unknown(keywords: dict[str, Any]) -> None:
    for name, value in keywords.items():
        if name in _passed_over:
            continue
        if isinstance(value, Tensor | Lazy):
            message = f"flashmod does not know the tensor '{name}' that this model gives attention"
            _warn_once(name, f"{message}, and ignores it: compare the results with eager's")
        elif name == "output_attentions" and value:
            _warn_once(name, "flashmod returns no attention weights: output_attentions needs eager")


@torch.compiler.assume_constant_result  # so that Dynamo runs it, once, as it traces
def _warn_once(name: str, message: str) -> None:
    if name not in _warned:
        _warned.add(name)
        c.warn(message)


def _reader(name: str, tensor: Tensor, sizes: tuple[int, ...]) -> Reader:
    """Reads a tensor that broadcasts to the sizes, [B, H, Q_LEN, KV_LEN]. It may have more keys."""
    tensor = tensor[(None,) * (4 - tensor.ndim)]
    has_b, has_h, has_q, has_kv = used = [size != 1 for size in tensor.shape[:4]]
    fits = all(tensor.shape[dim] == sizes[dim] for dim in range(3) if used[dim])
    if tensor.ndim > 4 or not fits or (has_kv and tensor.shape[3] < sizes[3]):
        raise c.ArgumentError(
            f"{name} has shape {list(tensor.shape)}, which does not broadcast to {list(sizes)}"
        )
    return lambda b, h, q, kv: tensor[
        b if has_b else 0, h if has_h else 0, q if has_q else 0, kv if has_kv else 0
    ]


def _window(left: int, right: int) -> Reader:
    """As in flash-attn, a negative side has no limit."""
    left, right = (c.MAX_LENGTH if side < 0 else side for side in (left, right))
    return lambda b, h, q, kv: (q - kv <= left) & (kv - q <= right)


def _pattern(is_causal: bool, sliding_window: Any, shift: int) -> list[Reader]:
    """For a layer with no mask. `shift` is the position of its first query."""
    masks = [causal_mask_function] if is_causal else []
    if sliding_window is not None:
        is_pair = isinstance(sliding_window, tuple | list)
        masks.append(_window(*(sliding_window if is_pair else [sliding_window - 1] * 2)))
    return (
        [_at(each, lambda b, h, q, kv: (b, h, q + shift, kv)) for each in masks] if shift else masks
    )


def _at(reader: Reader, locate: Callable[..., Any]) -> Reader:
    return lambda b, h, q, kv: reader(*locate(b, h, q, kv))


def _joined(mask: JoinedMask, masks: list[Reader], biases: list[Reader]) -> Picks | None:
    """Adds the readers of both parts, or gives the second part as picks."""
    head, length = mask.head.mask_mod, mask.head.shape[3]
    masks.append(lambda b, h, q, kv: (kv >= length) | head(b, h, q, kv))
    picks = after_window(mask.head, mask.tail)
    if picks is None and mask.tail.shape[3]:
        tail = mask.tail.dense() if isinstance(mask.tail, Lazy) else mask.tail
        biases.append(lambda b, h, q, kv: torch.where(kv >= length, tail[b, 0, q, kv - length], 0))
    return picks


def _score_mod(softcap: float | None, biases: list[Reader]) -> Reader | None:
    def score_mod(score: Tensor, b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
        if softcap:
            score = softcap * torch.tanh(score / softcap)
        for bias in biases:
            score = score + bias(b, h, q, kv)
        return score

    return score_mod if softcap or biases else None


def _sink_logits(s_aux: Tensor | None, sinks: Tensor | None) -> Tensor | None:
    """Each is [H], or broadcasts to [B, H, Q_LEN, any]. Several sinks weigh as much as one."""
    given = [
        each[:, None, None] if each.ndim == 1 else each
        for each in (s_aux, sinks)
        if each is not None
    ]
    given = [each if each.shape[-1] == 1 else each.float().logsumexp(-1, True) for each in given]
    return torch.logaddexp(*given) if len(given) == 2 else given[0] if given else None


def _is_capturing(query: Tensor) -> bool:
    return is_compiling() or (query.is_cuda and torch.cuda.is_current_stream_capturing())


def attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    indices: Tensor | None = None,
    block_indices: Tensor | None = None,
    sinks: Tensor | None = None,
    sliding_window: int | tuple[int, int] | None = None,
    deterministic: bool | None = None,
    **keywords: Any,
) -> tuple[Tensor, None]:
    _warn_of_unknown(keywords)
    if query.shape[0] != key.shape[0]:  # learned queries, say, which the batch shares
        batch = max(query.shape[0], key.shape[0])
        query, key, value = (each.expand(batch, -1, -1, -1) for each in (query, key, value))
    (batch, heads, q_len, _), kv_len = query.shape, key.shape[2]
    sizes = batch, heads, q_len, kv_len
    mask = attention_mask

    # Patterns take positions in a sequence. The others take indices in the batch, packed or not.
    patterns: list[Reader] = []
    masks: list[Reader] = []
    biases = [] if position_bias is None else [_reader("position_bias", position_bias, sizes)]
    packing = _packed.from_keywords(keywords, query.device)
    is_paged = packing is not None and packing.page_table is not None
    if packing is None and _packed.may_hold_documents(
        keywords.get("position_ids"), mask, query, key
    ):
        if not _is_capturing(query):
            packing = _packed.from_positions(keywords["position_ids"], mask)
        elif mask is None or mask.is_pattern:  # else Transformers has found them already
            masks.append(_packed.same_document(keywords["position_ids"]))

    # Sparse models put their indexer's choice in the mask only for eager attention and SDPA.
    picks = None
    if indices is not None and block_indices is not None:
        raise c.ArgumentError("the model passed both indices and block_indices; expected one")
    if indices is not None:
        picks = Picks(indices[:, None] if indices.ndim == 3 else indices)
    elif block_indices is not None:
        picks = Picks(block_indices, module.config.index_block_size)

    stays_lazy = isinstance(mask, LazyMask) or (
        isinstance(mask, JoinedMask) and packing is None and picks is None
    )
    if isinstance(mask, Lazy) and (
        not stays_lazy or mask.tensor is not None or mask.shape != (batch, 1, q_len, kv_len)
    ):
        mask = mask.dense()
    if mask is None and block_indices is not None and "cache_position" in keywords:
        positions = keywords["cache_position"]  # a query's own block also holds later keys
        masks.append(lambda b, h, q, kv: kv <= positions[q])
    elif mask is None:
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        # Without a window, SDPA's causal mask starts at the first key. Picked keys need none.
        shift = 0 if packing is not None or sliding_window is None else kv_len - q_len
        is_causal = is_causal and (packing is not None or sliding_window is not None or q_len > 1)
        patterns = _pattern(
            is_causal and (indices is None or q_len == kv_len), sliding_window, shift
        )
    elif isinstance(mask, JoinedMask):
        picks = _joined(mask, masks, biases)
    elif isinstance(mask, LazyMask):
        (patterns if mask.is_pattern else masks).append(mask.mask_mod)
    elif not isinstance(mask, Tensor):
        masks.append(mask_mod_of(mask, q_len, kv_len, query))
    elif mask.ndim < 3:
        raise c.ArgumentError(f"the model passed a mask of rank {mask.ndim}; expected 4")
    else:
        (masks if mask.dtype == torch.bool else biases).append(_reader("the mask", mask, sizes))

    if picks is not None and (is_paged or picks.suit_a_mask(query, key)):
        masks.append(picks.as_mask(heads, kv_len))
        picks = None
    if picks is not None:
        picks, key, value = picks.with_heads(key, value)
    logits = _sink_logits(s_aux, sinks)
    sink = None if logits is None else _reader("sinks", logits, (*sizes[:3], 1))

    fields: Fields = {}, {".gradients.flags": c.GRADIENTS_DETERMINISTIC} if deterministic else {}
    if packing is not None:
        if (
            masks
            or biases
            or (logits is not None and logits.shape[-3:] != (heads, 1, 1))
            or batch > 1
        ):
            if is_paged:
                raise c.ArgumentError("this model's masks or biases cannot follow a paged cache")
            locate = packing.in_batch(q_len, kv_len, batch)
            masks, biases = ([_at(each, locate) for each in group] for group in (masks, biases))
            sink = None if sink is None else _at(sink, locate)
        query, key, value = (
            each.transpose(0, 1).flatten(1, 2)[None] for each in (query, key, value)
        )
        if is_paged:
            key, value = _packed.append_to_pages(packing, key, value, keywords)
        packing.describe(*fields)
    if picks is not None:
        (picks if packing is None else picks.packed(packing, kv_len)).describe(fields)

    masks = patterns + masks
    mask_mod = and_masks(*masks) if len(masks) > 1 else masks[0] if masks else None
    sink_mod = None if sink is None else lambda b, h, q: sink(b, h, q, q)
    mods = mask_mod, _score_mod(softcap, biases), sink_mod
    out = attend_with(mods, query, key, value, scaling, dropout, False, fields)[0]
    out = out.transpose(1, 2).contiguous()
    return out if packing is None else out.view(batch, q_len, heads, -1), None
