"""PyTorch's BlockMask, with lists that are made only when someone asks for them."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as pytorch

from ._library import ArgumentError, Error
from ._python_mods import trace

MaskMod = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]

_LISTS = ("kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices")


class BlockMask(pytorch.BlockMask):
    """One from create_block_mask is only its mask_mod: each launch finds the blocks to skip.

    Its lists count once they or its mask_mod have been changed, and always in one built from lists.
    """

    ndim = 4
    _source: MaskMod | None = None  # what the lists are, or would be, made from
    _made: Any = None  # PyTorch's mask of _source, and the versions of its lists
    _assigned: Any = None  # lists that were given, by name
    _options: Any = None
    _home: Any = None  # where the lists are made
    _device: Any = None  # where they then go

    def __init__(self, *args: Any, **keywords: Any) -> None:
        """Takes PyTorch's arguments, or a mask_mod, a shape and a block size."""
        if len(args) == 3 and not keywords:
            self._describe(*args)
        elif "block_size" in keywords:
            names = ("mask_mod", "shape", "block_size")[len(args) :]
            BlockMask.__init__(self, *args, *(keywords[name] for name in names))
        else:
            super().__init__(*args, **keywords)

    def _describe(self, mask_mod: MaskMod, shape: Any, block_size: tuple[int, int]) -> None:
        self.mask_mod = self._source = mask_mod
        self._shape, self.seq_lengths, self.BLOCK_SIZE = shape, shape[2:], block_size

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.shape[:-2]

    def _with_lists(self) -> Any:
        if self._made is None:
            home = _default_device() if self._home is None else self._home
            with torch.inference_mode(False):  # whose tensors would have no versions
                made = pytorch.create_block_mask(
                    self._source, *self._shape, home, self.BLOCK_SIZE, **(self._options or {})
                )
                made = made if self._device is None else made.to(self._device)
            self._made = made, None if torch.compiler.is_compiling() else _versions(made)
        return self._made[0]

    def _is_mod_alone(self) -> bool:
        if self.mask_mod is not self._source or self._assigned is not None:
            return False
        if self._made is None:
            return True
        return not torch.compiler.is_compiling() and _versions(self._made[0]) == self._made[1]

    @property
    def shape(self) -> tuple[int, ...]:
        if self._source is None or self._assigned is not None:
            return (*self.kv_indices.shape[:-2], *self.seq_lengths)
        return (*self._shape[:2], *self.seq_lengths)

    def _copy(self, lengths: tuple[int, int], device: Any) -> "BlockMask":
        result = BlockMask(self.mask_mod, (*self.batch_shape, *lengths), self.BLOCK_SIZE)
        result._options, result._home, result._device = self._options, self._home, device
        return result

    def to(self, device: torch.device | str) -> "BlockMask":
        """As in PyTorch, tensors that mask_mod captures stay where they are."""
        if self._is_mod_alone():
            return self._copy(self.seq_lengths, device)
        return _adopted(super().to(device))

    def _adjust(self, new_q_len: int, new_kv_len: int) -> "BlockMask":
        if self._is_mod_alone():
            return self._copy((new_q_len, new_kv_len), self._device)
        return _adopted(super()._adjust(new_q_len, new_kv_len))

    def __getitem__(self, index: Any) -> "BlockMask":
        part = _adopted(super().__getitem__(index))
        rows = part.kv_indices.shape[-2] * self.BLOCK_SIZE[0]  # older releases keep the old length
        part.seq_lengths = min(part.seq_lengths[0], rows), part.seq_lengths[1]
        return part

    def _repr_svg_(self) -> str | None:
        with contextlib.suppress(Error):
            q_len, kv_len = self.seq_lengths
            mod = trace(mask_mod=mask_mod_of(self, q_len, kv_len, torch.empty(0, device="cpu")))
            heads = self.shape[-3] if len(self.shape) > 2 and self.shape[-3] > 1 else None
            return mod.show(q_len, kv_len, heads=heads, title="BlockMask").svg
        return None

    def __repr__(self) -> str:
        name = getattr(self.mask_mod, "__name__", self.mask_mod)
        return f"BlockMask(shape={self.shape}, mask_mod={name})"


def _lazy_list(name: str) -> property:
    def read(self: BlockMask) -> Any:
        if self._assigned is not None and name in self._assigned:
            return self._assigned[name]
        return getattr(self._with_lists(), name)

    def write(self: BlockMask, value: Any) -> None:
        self._assigned = {**(self._assigned or {}), name: value}

    return property(read, write)


for _name in pytorch.BlockMask.__annotations__:
    if _name not in ("seq_lengths", "BLOCK_SIZE", "mask_mod"):
        setattr(BlockMask, _name, _lazy_list(_name))


def _default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def _versions(block_mask: Any) -> list[int]:
    return [each._version for name in _LISTS if (each := getattr(block_mask, name)) is not None]


def _adopted(block_mask: Any) -> BlockMask:
    result = object.__new__(BlockMask)
    for name, value in vars(block_mask).items():
        setattr(result, name, value)
    return result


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
    """Only records the mod and the shape. The other arguments matter only to the block lists."""
    if not callable(mask_mod):
        raise ArgumentError(f"mask_mod is {mask_mod!r}; expected a function")
    block_size = (BLOCK_SIZE, BLOCK_SIZE) if isinstance(BLOCK_SIZE, int) else BLOCK_SIZE
    shape = (1 if B is None else B, 1 if H is None else H, Q_LEN, KV_LEN)
    result = object.__new__(BlockMask)  # sorting out __init__'s arguments would slow each call
    result._describe(mask_mod, shape, block_size)
    result._home = device
    if separate_full_blocks and not compute_dq_write_order:
        return result
    options: dict[str, bool] = {}
    if not separate_full_blocks:  # older releases of PyTorch lack these
        options["separate_full_blocks"] = False
    if compute_dq_write_order:
        options |= {"compute_dq_write_order": True, "dq_kv_order": dq_kv_order}
    result._options = options
    return result


def _as_table(counts: Tensor, indices: Tensor, columns: int, device: torch.device) -> Tensor:
    """Whether each block is listed: [B or 1, H or 1, rows of blocks, columns]."""
    counts, indices = counts.to(device), indices.to(device)
    is_listed = torch.arange(indices.shape[-1], device=device) < counts[..., None]
    table = indices.new_zeros((*indices.shape[:-1], columns + 1), dtype=torch.bool)
    places = torch.where(is_listed, indices.clamp(-1, columns), -1) % (columns + 1)
    return table.scatter_(-1, places.long(), True)[(None,) * (4 - indices.ndim)]


def _listed_mod(block_mask: Any, device: torch.device) -> MaskMod:
    """Keeps all of a full block, and what mask_mod keeps of a partial one, as PyTorch's kernels do.

    The tables are made at each call, because the lists may be written by any kernel at any time.
    """
    mask_mod, (q_size, kv_size) = block_mask.mask_mod, block_mask.BLOCK_SIZE
    columns = -(-block_mask.seq_lengths[1] // kv_size)
    partial = _as_table(block_mask.kv_num_blocks, block_mask.kv_indices, columns, device)
    full = None
    if block_mask.full_kv_num_blocks is not None:
        full = _as_table(block_mask.full_kv_num_blocks, block_mask.full_kv_indices, columns, device)
    has_b, has_h = partial.shape[0] != 1, partial.shape[1] != 1

    def listed(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
        block = b if has_b else 0, h if has_h else 0, q // q_size, kv // kv_size
        kept = partial[block] & mask_mod(b, h, q, kv)
        return kept if full is None else full[block] | kept

    return listed


def mask_mod_of(block_mask: Any, q_len: int, kv_len: int, q: Tensor) -> MaskMod:
    """What the mask keeps. Any tables that this takes are made on q's device."""
    is_ours = isinstance(block_mask, BlockMask)
    if not is_ours and not isinstance(block_mask, pytorch.BlockMask):
        raise ArgumentError(f"block_mask is a {type(block_mask).__name__}; expected a BlockMask")
    lengths = block_mask.seq_lengths
    if lengths[0] != q_len or lengths[1] != kv_len:
        raise ArgumentError(
            f"block_mask was created for lengths {lengths}, "
            f"but query and key have {(q_len, kv_len)}"
        )
    mask_mod: MaskMod = block_mask.mask_mod
    if is_ours and block_mask._is_mod_alone():
        return mask_mod
    if mask_mod is getattr(pytorch, "_sliced_mask_mod_error", None):
        raise ArgumentError("a sliced BlockMask has no mask_mod: assign one that adds the offsets")
    return _listed_mod(block_mask, q.device)
