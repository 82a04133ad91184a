"""Batches whose rows hold several sequences, one after another."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_compiling

from .._append import append
from .._extent import Extent, add_extents
from .._launch import Numbers, Tensors
from .._library import CALL_QUERIES_AT_END, ArgumentError
from ._mask import LazyMask


class Packing(NamedTuple):
    """Sequences over the batch's rows laid end to end, as flash-attn's cu_seqlens gives them."""

    queries: Extent
    keys: Extent
    page_table: Tensor | None = None

    def describe(self, tensors: Tensors, numbers: Numbers) -> None:
        add_extents(self.queries, self.keys, 1, tensors, numbers)
        if self.queries is not self.keys:
            numbers[".flags"] = CALL_QUERIES_AT_END
        if self.page_table is not None:
            tensors[".page_table"] = self.page_table

    def in_batch(self, q_len: int, kv_len: int, batch: int) -> Callable[..., Any]:
        """From a sequence's (b, h, q, kv), which end together, to the indices of a dense mask."""
        q_starts: Any = self.queries.starts
        kv_starts: Any = self.keys.starts
        if q_starts is not kv_starts:
            q_starts = q_starts[:-1] - (kv_starts.diff() - q_starts.diff()).clamp(min=0)
        is_one_row = batch == 1

        def locate(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> tuple[Tensor, ...]:
            q, kv = q + q_starts[b], kv + kv_starts[b]
            if is_one_row:
                return torch.zeros_like(b), h, q, kv
            return q // q_len, h, q % q_len, kv % kv_len

        return locate


def _extent(starts: Tensor, max_length: Any, device: torch.device) -> Extent:
    is_known = not (max_length is None or (isinstance(max_length, Tensor) and is_compiling()))
    starts = starts.to(device, torch.int32).flatten().contiguous()
    return Extent(starts=starts, max_length=int(max_length) if is_known else 0)


def from_keywords(keywords: dict[str, Any], device: torch.device) -> Packing | None:
    q_starts, kv_starts = keywords.get("cu_seq_lens_q"), keywords.get("cu_seq_lens_k")
    if keywords.get("block_table") is not None:
        if q_starts is None or kv_starts is None:
            raise ArgumentError("block_table needs both cu_seq_lens_q and cu_seq_lens_k")
        queries = _extent(q_starts, keywords.get("max_length_q"), device)
        return Packing(queries, Extent(lengths=kv_starts.diff().int()), keywords["block_table"])
    if q_starts is None and kv_starts is None:
        return None
    if q_starts is None or kv_starts is None or q_starts is kv_starts:
        side = "k" if q_starts is None else "q"
        both = _extent(keywords[f"cu_seq_lens_{side}"], keywords.get(f"max_length_{side}"), device)
        return Packing(both, both)
    queries = _extent(q_starts, keywords.get("max_length_q"), device)
    return Packing(queries, _extent(kv_starts, keywords.get("max_length_k"), device))


def append_to_pages(
    packing: Packing, key: Tensor, value: Tensor, keywords: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    """In a decode step of continuous batching, attention writes the cache. Gives the pools."""
    keys, values = keywords["k_cache"].transpose(1, 2), keywords["v_cache"].transpose(1, 2)
    append(key, value, keys, values, **packing._asdict())
    return keys, values


def may_hold_documents(position_ids: Any, mask: Any, query: Tensor, key: Tensor) -> bool:
    """As with flash-attn, one unpadded row begins a document wherever its positions begin again."""
    length = query.shape[2]
    return (
        (mask is None or (isinstance(mask, LazyMask) and not mask.is_padded))
        and isinstance(position_ids, Tensor)
        and position_ids.shape == (1, length)
        and query.shape[0] == 1
        and 1 < length == key.shape[2]
    )


def same_document(position_ids: Tensor) -> Callable[..., Tensor]:
    """A mask_mod, for where the host cannot wait to learn the documents' number."""
    documents = (position_ids[0] == position_ids.min()).cumsum(0)
    return lambda b, h, q, kv: documents[q] == documents[kv]


def from_positions(position_ids: Tensor, mask: LazyMask | None) -> Packing | None:
    """Waits for the device, once for all the layers that share the mask."""
    if mask is not None and mask.documents is not None and mask.documents[0] is position_ids:
        return mask.documents[1]
    positions, packing = position_ids[0].cpu(), None
    restarts = (positions[1:] == positions.min()).nonzero()[:, 0] + 1
    if len(restarts):
        starts = torch.cat(
            [restarts.new_zeros(1), restarts, restarts.new_full((1,), len(positions))]
        )
        both = _extent(starts, starts.diff().max(), position_ids.device)
        packing = Packing(both, both)
    if mask is not None:
        mask.documents = position_ids, packing
    return packing
