"""A .mod file as a callable on tensors."""

import contextlib
import os
import pathlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, overload

import torch
from torch import Tensor

from . import _library as c
from ._attend import NUMBER_TYPES, as_number, attend
from ._extent import Extent, add_extents, as_batch
from ._figure import Figure, draw
from ._float64 import narrowed
from ._launch import KEY_LISTS, MAX_SCORES, OUT_DTYPE, Numbers, Tensors, require_tensor, split_lse
from ._precompile import precompile
from ._program import Program, parse
from ._scales import named_scales, pack_scales


class Mod:
    """Attention as a mod defines it. `flashmod.load` and `flashmod.trace` make one."""

    def __init__(self, program: Program, tensors: Tensors, numbers: Numbers) -> None:
        self._program, self._tensors, self._numbers = program, tensors, numbers
        self._clashes = [
            name
            for name in _OPTIONS
            if name in program.dtypes and name not in tensors and name not in numbers
        ]

    @property
    def source(self) -> str:
        """The .mod text."""
        recipe = self._program.recipe
        is_file = recipe.file_name not in ("<source>", "<traced>")
        return self._program.text.decode(errors="replace") if is_file else recipe.source

    @property
    def bindings(self) -> dict[str, Any]:
        """The parameters and tensors that are bound already."""
        bound = {**self._numbers, **self._tensors}
        return {name: value for name, value in bound.items() if name[0] != "."}

    def __str__(self) -> str:
        return self.source

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the .mod text, which holds neither `defines` nor what was bound later."""
        if defines := self._program.recipe.defines:
            c.warn(
                f"the saved text lacks the defines {', '.join(defines)}: give them again with it"
            )
        pathlib.Path(path).write_text(self.source, encoding="utf-8")

    def show(
        self,
        q_len: int | None = None,
        kv_len: int | None = None,
        *,
        heads: int | None = None,
        head: int | Sequence[int] = 0,
        batch: int = 0,
        queries_at_end: bool = False,
        title: str | None = None,
    ) -> Figure:
        """Draws `head`, or a panel for each of several, of a call that has `heads` in all.

        Sizes that are left out follow from the bound tensors, or else are 1,024 tokens and 8 heads.
        """
        bound, sizes = (self._program, self._tensors, self._numbers), (q_len, kv_len, heads)
        return draw(*bound, *sizes, head, batch, queries_at_end, title)

    def _repr_svg_(self) -> str | None:
        with contextlib.suppress(c.Error):
            return self.show().svg
        return None

    def _repr_png_(self) -> bytes | None:
        with contextlib.suppress(c.Error):
            return self.show().png
        return None

    def bind(self, /, **bindings: Any) -> "Mod":
        """The same mod, with these parameters and tensors given once and for all."""
        tensors, numbers = dict(self._tensors), dict(self._numbers)
        for name, value in bindings.items():
            if isinstance(value, Tensor):
                tensors[name] = value
            else:
                numbers[name] = as_number(name, value)
        return Mod(self._program, tensors, numbers)

    def with_key_lists(self, indices: Tensor, *, query_block: int = 1, key_block: int = 1) -> "Mod":
        """The same mod, attending only to the keys that `indices` lists.

        `indices` is int32 or int64, [B or 1, H_KV or 1, lists, entries]. A list serves
        `query_block` queries, and an entry names `key_block` keys. An entry that is out of range,
        such as -1, is skipped, and one that is repeated counts each time. Packed queries with a
        list each may have them as [rows, H_KV or 1, entries].
        """
        require_tensor(".indices", indices)
        numbers = dict(self._numbers)
        for name, size in ("query_block", query_block), ("key_block", key_block):
            numbers[f".key_lists.{name}"] = size = as_number(name, size)
            if size < 1:
                raise c.ArgumentError(f"{name} is {size}; expected 1 or more")
        return Mod(self._program, {**self._tensors, KEY_LISTS: indices}, numbers)

    def with_scales(
        self,
        *,
        q: Tensor | None = None,
        k: Tensor | None = None,
        v: Tensor | None = None,
        out_dtype: torch.dtype | None = None,
    ) -> "Mod":
        """The same mod, for 8-bit tensors whose elements stand for themselves times these scales.

        Each is float32 on the device: one number, [heads], [sequences, heads], or for each token,
        its tensor's shape with a last size of 1. Beside an 8-bit q, out is bfloat16 unless
        `out_dtype` is float16.
        """
        if out_dtype not in (None, torch.bfloat16, torch.float16):
            raise c.ArgumentError(f"out_dtype is {out_dtype}; expected bfloat16 or float16")
        numbers = dict(self._numbers)
        if out_dtype is not None:
            numbers[OUT_DTYPE] = c.DTYPES[out_dtype]
        return Mod(self._program, self._tensors | named_scales(q=q, k=k, v=v), numbers)

    def pin(
        self,
        *,
        backend: Literal["auto", "hopper", "portable"] | None = None,
        arch: int | None = None,
        config: int | str | None = None,
        backward_config: int | str | None = None,
        spare_multiprocessors: int | None = None,
    ) -> "Mod":
        """The same mod, with choices made that flashmod would make for each call on a GPU.

        `arch` is 80 for sm_80. A configuration is a name, or a number from 1. "auto" or 0 leaves a
        choice to flashmod again, and None leaves it as it is.
        """
        given = dict(backend=backend, arch=arch, config=config, backward_config=backward_config)
        given["spare_multiprocessors"] = spare_multiprocessors
        program = self._program.replace(**{n: v for n, v in given.items() if v is not None})
        return Mod(program, self._tensors, self._numbers)

    def with_tolerance(self, tolerance: float) -> "Mod":
        """The same mod, which may skip keys that have less than this share of a query's weight.

        The share is of all the skipped keys together, and is proved. 0 skips none.
        """
        return Mod(self._program.replace(tolerance=tolerance), self._tensors, self._numbers)

    def precompile(
        self,
        dtypes: torch.dtype | Iterable[torch.dtype],
        head_dims: int | Iterable[int | tuple[int, int]],
        features: str | Iterable[str] = ("plain", "ragged"),
        *,
        learned: str | Iterable[str] = (),
        kv_dtype: torch.dtype | None = None,
        jobs: int = 0,
    ) -> None:
        """Compiles and loads, side by side, every kernel that such calls can need on this GPU.

        A head dim may be a pair of q's and v's. Each of `features` is "plain", or any of "ragged",
        "dropout", "backward", "deterministic", "max_scores", "key_lists" and "tolerance" joined by
        "+". `learned` names the tensors that need gradients. `kv_dtype` is that of k and v where it
        is not q's, and "token_scales" is the feature of calls with a scale for each token.
        """
        others = kv_dtype, self._numbers.get(OUT_DTYPE, 0)
        precompile(self._program, dtypes, head_dims, features, learned, jobs, *others)

    def _arguments(self, bindings: dict[str, Any]) -> tuple[Tensors, Numbers]:
        if self._clashes:
            raise c.ArgumentError(
                f"the mod declares '{self._clashes[0]}', which is also an option of a call: "
                f"give it with mod.bind({self._clashes[0]}=...)"
            )
        tensors: Tensors = {}
        numbers = {**self._numbers}
        for name, value in ({**self._tensors, **bindings} if self._tensors else bindings).items():
            if type(value) in NUMBER_TYPES:
                numbers[name] = value
                continue
            if not isinstance(value, Tensor):
                numbers[name] = as_number(name, value)
                continue
            # A model's parameters change dtype with the model, and the file's declarations do not.
            dtype = self._program.dtypes.get(name, value.dtype)
            if value.dtype != dtype and dtype.is_floating_point and value.is_floating_point():
                if value.dtype == torch.float64:
                    value = narrowed(value, False, name)
                value = value.to(dtype)
            tensors[name] = value
        return tensors, numbers

    @overload
    def __call__(
        self, q: Tensor, k: Tensor, v: Tensor, /, *, return_lse: Literal[True], **keywords: Any
    ) -> tuple[Tensor, Tensor]: ...

    @overload
    def __call__(self, q: Tensor, k: Tensor, v: Tensor, /, **keywords: Any) -> Tensor: ...

    def __call__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        /,
        *,
        scale: float | Tensor | None = None,
        dropout: float = 0.0,
        return_lse: bool = False,
        queries: Extent | None = None,
        keys: Extent | None = None,
        page_table: Tensor | None = None,
        queries_at_end: bool = False,
        sink: bool = True,
        split_keys: int = 0,
        **bindings: Any,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Attends q [B, H, Q_LEN, D] to k [B, H_KV, KV_LEN, D] and v [B, H_KV, KV_LEN, D_V].

        A packed tensor may be [rows, heads, D]. With a page table [B, pages], k and v are pools
        [pool pages, H_KV, page size, D]. Other keywords are the mod's parameters and tensors.
        """
        tensors, numbers = self._arguments(bindings)
        as_rows = False
        if queries is not None or keys is not None:
            add_extents(queries, keys, q.shape[0], tensors, numbers)
            if ".queries.starts" in tensors:
                pack_scales(tensors, q=q)
                as_rows, q = q.ndim == 3, as_batch(q)
                if KEY_LISTS in tensors:
                    tensors[KEY_LISTS] = as_batch(tensors[KEY_LISTS])
            if ".keys.starts" in tensors:
                pack_scales(tensors, k=k, v=v)
                k, v = as_batch(k), as_batch(v)
        if page_table is not None:
            tensors[".page_table"] = page_table
        if split_keys:
            numbers[".split_keys"] = as_number("split_keys", split_keys)
        if queries_at_end or not sink:
            at_end = c.CALL_QUERIES_AT_END if queries_at_end else 0
            numbers[".flags"] = at_end | (0 if sink else c.CALL_NO_SINK)
        out, lse = attend(self._program, q, k, v, tensors, numbers, scale, dropout, return_lse)
        if as_rows:
            out, lse = out.squeeze(0).transpose(0, 1), lse.squeeze(0) if return_lse else None
        return (out, lse) if return_lse else out

    def attend_with_max_scores(
        self, q: Tensor, k: Tensor, v: Tensor, /, **keywords: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Takes a call's arguments, and returns out, lse and each row's greatest score."""
        out, both = self(q, k, v, return_lse=True, **keywords, **{MAX_SCORES: 1})
        return out, *split_lse(both)


_OPTIONS = tuple(Mod.__call__.__kwdefaults__ or ())


def load(
    mod: str | os.PathLike[str],
    *,
    defines: Mapping[str, object] | None = None,
    math: Literal["fast", "precise"] = "fast",
    backend: Literal["auto", "hopper", "portable"] = "auto",
) -> Mod:
    """Parses a .mod file, or .mod text. A string is a path if it is one word, or ends in ".mod".

    `defines` overrides constants, and `backend` pins the template that runs on a GPU.
    """
    if isinstance(mod, str) and (
        "\n" in mod or not (mod.endswith(".mod") or len(mod.split()) == 1)
    ):
        source, file_name = mod, "<source>"
    else:
        source = pathlib.Path(mod).read_bytes().decode(errors="surrogateescape")
        file_name = os.fspath(mod)
    overrides = [f"{name}={value}" for name, value in (defines or {}).items()]
    program = parse(source, file_name, defines=overrides, math=math, backend=backend)
    if program.warning:
        c.warn(program.warning)
    return Mod(program, {}, {})
