"""A parsed mod, named by one string so that a compiled graph or a pickle can carry it."""

import ctypes
import functools
import itertools
import json
import weakref
from collections.abc import Collection, Sequence
from typing import Any

from . import _library as c

_TORCH_DTYPES = {code: dtype for dtype, code in c.DTYPES.items()}


def _check_choice(name: str, given: str, known: Collection[str]) -> None:
    if given not in known:
        raise c.ArgumentError(f"{name} is {given!r}; expected one of {', '.join(known)}")


class Program:
    def __init__(self, key: str) -> None:
        self.key = key
        self.source, file_name, defines, self.math, self.backend, *pins = json.loads(key)
        self.arch, self.config, self.backward_config = pins or (0, 0, 0)
        text = self.source.encode()
        desc = c.ModDesc(source=text, source_size=len(text), file_name=file_name.encode())
        desc.defines = (ctypes.c_char_p * len(defines))(*(define.encode() for define in defines))
        desc.define_count = len(defines)
        self.handle = ctypes.c_void_p()
        c.check(c.library.fm_mod_parse(ctypes.byref(desc), ctypes.byref(self.handle)))
        # At exit another thread may still be launching.
        weakref.finalize(self, c.library.fm_mod_free, self.handle).atexit = False

        self.warning = (c.library.fm_mod_warning(self.handle) or b"").decode(errors="replace")
        found = (c.library.fm_mod_declaration(self.handle, index) for index in itertools.count())
        declared = [pointer.contents for pointer in itertools.takewhile(bool, found)]
        self.dtypes = {each.name.decode(): _TORCH_DTYPES[each.dtype] for each in declared}
        self.launches: dict[tuple[Any, ...], Any] = {}

    def pinned(self, backend: str, arch: int, config: int, backward_config: int) -> "Program":
        _check_choice("backend", backend, c.GPU_BACKENDS)
        for name, value in dict(arch=arch, config=config, backward_config=backward_config).items():
            if type(value) is not int or not 0 <= value < 1 << 31:
                raise c.ArgumentError(f"{name} is {value!r}; expected an int of 0 or more")
        kept = json.loads(self.key)[:4]
        return program_of(json.dumps([*kept, backend, arch, config, backward_config]))

    def __reduce__(self) -> tuple[Any, ...]:
        return program_of, (self.key,)


@functools.lru_cache(maxsize=1024)
def program_of(key: str) -> Program:
    return Program(key)


def parse(
    source: str,
    file_name: str,
    defines: Sequence[str] = (),
    math: str = "fast",
    backend: str = "auto",
) -> Program:
    _check_choice("math", math, c.MATH_MODES)
    _check_choice("backend", backend, c.GPU_BACKENDS)
    return program_of(json.dumps([source, file_name, list(defines), math, backend]))
