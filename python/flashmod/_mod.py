"""A .mod file as a callable on tensors."""

import codecs
import os
import pathlib
import warnings
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, overload

import torch
from torch import Tensor

from . import _library as c
from ._attend import attend
from ._launch import Numbers, Tensors
from ._program import Program, parse


class Extent(NamedTuple):
    """Where each sequence's queries or keys lie, and which positions the mod sees.

    Tensors are int32, on q's device, and read as the kernel runs.
    """

    starts: Tensor | None = None
    """[B + 1]: sequence b is rows starts[b] up to starts[b + 1] of a packed tensor."""
    lengths: Tensor | None = None
    """[B]: only this many of a sequence's rows are valid."""
    position: int | Tensor = 0
    """The position of a sequence's first row: one for all, or [B]."""
    global_length: int | Tensor = 0
    """Q_LEN or KV_LEN: one for all, or [B]. Default: the position plus the valid length."""
    max_length: int = 0
    """No packed or paged sequence is longer. Default: all that could fit."""


def _add_extent(side: str, extent: Extent, batch: int, tensors: Tensors, numbers: Numbers) -> None:
    for field, value in zip(Extent._fields, extent, strict=True):
        if isinstance(value, Tensor):
            size = batch + 1 if field == "starts" else batch
            if field == "max_length":
                raise c.ArgumentError(f"{side}.max_length must be an int, not a tensor")
            if value.dtype != torch.int32 or value.shape != (size,):
                raise c.ArgumentError(
                    f"{side}.{field} is {value.dtype} of shape {list(value.shape)}; "
                    f"expected torch.int32 of shape [{size}]"
                )
            tensors[f".{side}.{field.removesuffix('s')}s"] = value
        elif value is not None:
            if field in ("starts", "lengths"):
                raise c.ArgumentError(f"{side}.{field} must be a tensor")
            numbers[f".{side}.{field}"] = value


def _as_batch(packed: Tensor) -> Tensor:
    return packed.transpose(0, 1).unsqueeze(0) if packed.ndim == 3 else packed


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
        return str(self._program.source)

    @property
    def bindings(self) -> dict[str, Any]:
        """The parameters and tensors that are bound already."""
        return {**self._numbers, **self._tensors}

    def __str__(self) -> str:
        return self.source

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the .mod text."""
        pathlib.Path(path).write_text(self.source, encoding="utf-8")

    def bind(self, /, **bindings: Any) -> "Mod":
        """The same mod, with these parameters and tensors given once and for all."""
        tensors, numbers = dict(self._tensors), dict(self._numbers)
        for name, value in bindings.items():
            (tensors if isinstance(value, Tensor) else numbers)[name] = value
        return Mod(self._program, tensors, numbers)

    def pin(
        self,
        *,
        backend: Literal["auto", "hopper", "portable"] | None = None,
        arch: int | None = None,
        config: int | None = None,
        backward_config: int | None = None,
    ) -> "Mod":
        """The same mod, with choices made that flashmod would make for each call on a GPU.

        `arch` is 80 for sm_80, and configurations count from 1. "auto" or 0 leaves a choice to
        flashmod again, and None leaves it as it is.
        """
        old = self._program
        program = old.pinned(
            old.backend if backend is None else backend,
            old.arch if arch is None else arch,
            old.config if config is None else config,
            old.backward_config if backward_config is None else backward_config,
        )
        return Mod(program, self._tensors, self._numbers)

    def _arguments(self, bindings: dict[str, Any]) -> tuple[Tensors, Numbers]:
        if self._clashes:
            raise c.ArgumentError(
                f"the mod declares '{self._clashes[0]}', which is also an option of a call: "
                f"give it with mod.bind({self._clashes[0]}=...)"
            )
        tensors: Tensors = {}
        numbers = dict(self._numbers)
        for name, value in ({**self._tensors, **bindings} if self._tensors else bindings).items():
            if not isinstance(value, Tensor):
                numbers[name] = value
                continue
            # A model's parameters change dtype with the model, and the file's declarations do not.
            dtype = self._program.dtypes.get(name, value.dtype)
            if value.dtype != dtype and dtype.is_floating_point and value.is_floating_point():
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
        scale: float | None = None,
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
            batch = q.shape[0]
            if queries is not None and isinstance(queries.starts, Tensor):
                numbers[".sequence_count"] = batch = queries.starts.numel() - 1
                as_rows, q = q.ndim == 3, _as_batch(q)
            if queries is not None:
                _add_extent("queries", queries, batch, tensors, numbers)
            if keys is not None:
                _add_extent("keys", keys, batch, tensors, numbers)
                if keys.starts is not None:
                    k, v = _as_batch(k), _as_batch(v)
        if page_table is not None:
            tensors[".page_table"] = page_table
        if split_keys:
            numbers[".split_keys"] = split_keys
        if queries_at_end or not sink:
            at_end = c.CALL_QUERIES_AT_END if queries_at_end else 0
            numbers[".flags"] = at_end | (0 if sink else c.CALL_NO_SINK)
        out, lse = attend(self._program, q, k, v, tensors, numbers, scale, dropout, return_lse)
        if as_rows:
            out, lse = out.squeeze(0).transpose(0, 1), lse.squeeze(0) if return_lse else None
        return (out, lse) if return_lse else out


_OPTIONS = tuple(Mod.__call__.__kwdefaults__ or ())


def _read(path: str | os.PathLike[str]) -> str:
    data = pathlib.Path(path).read_bytes()
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise c.SourceError(f"{path}: error: {error}") from None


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
        source, file_name = _read(mod), os.fspath(mod)
    overrides = [f"{name}={value}" for name, value in (defines or {}).items()]
    program = parse(source, file_name, overrides, math, backend)
    if program.warning:
        warnings.warn(program.warning, stacklevel=2)
    return Mod(program, {}, {})
