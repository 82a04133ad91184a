"""Drop-ins for torch.nn.attention.flex_attention."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._library import ArgumentError
from ._python_mods import attend_with

MaskMod = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
ScoreMod = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]

_BUILT_BY_HAND = (
    "flashmod finds the blocks to skip from mask_mod alone, and the block lists of a BlockMask "
    "that PyTorch or a helper has built may say more than its mask_mod does: write the whole mask "
    "as a mask_mod, and pass that to flashmod.create_block_mask"
)


class AuxRequest(NamedTuple):
    lse: bool = False
    max_scores: bool = False


class AuxOutput(NamedTuple):
    lse: Tensor | None = None
    max_scores: Tensor | None = None


class BlockMask:
    """A mask_mod, and the shape that it was meant for. Each launch finds the blocks to skip."""

    ndim = 4

    def __init__(
        self, mask_mod: MaskMod, shape: tuple[int, int, int, int], block_size: tuple[int, int]
    ) -> None:
        self.mask_mod = mask_mod
        self.batch_shape, self.seq_lengths = shape[:2], shape[2:]
        self.BLOCK_SIZE = block_size

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.batch_shape, *self.seq_lengths)

    def to(self, device: torch.device | str) -> "BlockMask":
        """As in PyTorch, tensors that mask_mod captures stay where they are."""
        return self._adjust(*self.seq_lengths)

    def _adjust(self, new_q_len: int, new_kv_len: int) -> "BlockMask":
        return BlockMask(self.mask_mod, (*self.batch_shape, new_q_len, new_kv_len), self.BLOCK_SIZE)

    def __getitem__(self, index: Any) -> "BlockMask":
        raise ArgumentError(
            "a flashmod BlockMask has no blocks to slice: add the offset inside mask_mod, and call "
            "create_block_mask again, which costs nothing"
        )

    @classmethod
    def from_kv_blocks(cls, *args: Any, **keywords: Any) -> "BlockMask":
        raise ArgumentError(_BUILT_BY_HAND)

    def __repr__(self) -> str:
        name = getattr(self.mask_mod, "__name__", self.mask_mod)
        return f"BlockMask(shape={self.shape}, mask_mod={name})"


def create_block_mask(
    mask_mod: MaskMod,
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: torch.device | str | int | None = None,
    BLOCK_SIZE: int | tuple[int, int] = 128,
    _compile: bool = False,
    separate_full_blocks: bool = True,
    compute_dq_write_order: bool = False,
    dq_kv_order: bool = True,
) -> BlockMask:
    """Only records the mod and the shape. The other arguments change nothing."""
    if not callable(mask_mod):
        raise ArgumentError(f"mask_mod is {mask_mod!r}; expected a function")
    block_size = (BLOCK_SIZE, BLOCK_SIZE) if isinstance(BLOCK_SIZE, int) else BLOCK_SIZE
    shape = (1 if B is None else B, 1 if H is None else H, Q_LEN, KV_LEN)
    return BlockMask(mask_mod, shape, block_size)


def noop_mask(batch: Tensor, head: Tensor, token_q: Tensor, token_kv: Tensor) -> Tensor:
    """Keeps every pair."""
    return batch.new_ones((), dtype=torch.bool)


def _joined(mask_mods: tuple[MaskMod, ...], needs_all: bool) -> MaskMod:
    for mask_mod in mask_mods:
        if not callable(mask_mod):
            raise ArgumentError(f"a mask_mod is {mask_mod!r}; expected a function")

    def joined_masks(b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
        kept = b.new_full((), needs_all, dtype=torch.bool)
        for mask_mod in mask_mods:
            one = mask_mod(b, h, q_idx, kv_idx)
            kept = kept & one if needs_all else kept | one
        return kept

    return joined_masks


def and_masks(*mask_mods: MaskMod) -> MaskMod:
    """Keeps the pairs that every mask keeps."""
    return _joined(mask_mods, True)


def or_masks(*mask_mods: MaskMod) -> MaskMod:
    """Keeps the pairs that any mask keeps."""
    return _joined(mask_mods, False)


def mask_mod_of(block_mask: BlockMask, q_len: int, kv_len: int) -> MaskMod:
    if not isinstance(block_mask, BlockMask):
        raise ArgumentError(f"block_mask is not flashmod's own. {_BUILT_BY_HAND}")
    if block_mask.seq_lengths != (q_len, kv_len):
        raise ArgumentError(
            f"block_mask was created for lengths {block_mask.seq_lengths}, "
            f"but query and key have {(q_len, kv_len)}"
        )
    return block_mask.mask_mod


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: ScoreMod | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Any = None,
    *,
    return_aux: Any = None,
) -> Any:
    """As PyTorch's, but fused without torch.compile. `kernel_options` changes nothing."""
    try:
        (batch, heads, q_len, _), (kv_batch, kv_heads, kv_len, _) = query.shape, key.shape
    except ValueError:
        raise ArgumentError("query, key and value must have four dimensions") from None
    if heads != kv_heads and not enable_gqa:
        raise ArgumentError(
            f"query has {heads} heads and key has {kv_heads}; "
            "for grouped-query attention pass enable_gqa=True"
        )
    if kv_batch != batch and kv_batch == 1:
        key, value = key.expand(batch, -1, -1, -1), value.expand(batch, -1, -1, -1)
    if return_aux is not None:
        if return_lse:
            raise ArgumentError("pass return_lse or return_aux, not both")
        if return_aux.max_scores:
            raise ArgumentError("flashmod does not return max_scores")
        return_lse = return_aux.lse
    mask_mod = None if block_mask is None else mask_mod_of(block_mask, q_len, kv_len)
    out, lse = attend_with((mask_mod, score_mod, None), query, key, value, scale, 0.0, return_lse)
    if return_aux is not None:
        return out, AuxOutput(lse if return_lse else None)
    return (out, lse) if return_lse else out
