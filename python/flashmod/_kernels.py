"""Tells which kernels the calls in a stretch of code were given, and has them tuned."""

import contextlib
import dataclasses
from collections.abc import Iterator
from ctypes import c_void_p

from . import _library as c


@dataclasses.dataclass(frozen=True)
class KernelInfo:
    """A kernel that was launched."""

    label: str
    """For people to read, such as "hopper sm_90 bf16 d128 128x128"."""
    backend: str
    """Its template, "hopper" or "portable", or else "cpu"."""
    arch: int
    config: int
    config_count: int
    is_backward: bool
    log: str = dataclasses.field(repr=False)
    """The compiler's, with registers and spills."""
    config_name: str = ""
    """Such as "m128n128_split"."""


@dataclasses.dataclass(eq=False)
class Tuning:
    again: bool
    met: set[object] = dataclasses.field(default_factory=set)


recordings: list[list[KernelInfo]] = []
tunings: list[Tuning] = []
_BACKEND_NAMES = {code: name for name, code in c.GPU_BACKENDS.items()} | {c.BACKEND_CPU: "cpu"}


def describe(kernel: c_void_p, is_backward: bool) -> KernelInfo:
    info = c.library.fm_kernel_get_info(kernel).contents
    label, log = info.label.decode(), (info.log or b"").decode(errors="replace")
    backend = _BACKEND_NAMES[info.backend]
    numbers = info.arch, info.config, info.config_count
    return KernelInfo(label, backend, *numbers, is_backward, log, info.config_name.decode())


@contextlib.contextmanager
def record_kernels() -> Iterator[list[KernelInfo]]:
    """Gives a list that gains an entry at each launch, from any thread, until the block ends."""
    kernels: list[KernelInfo] = []
    recordings.append(kernels)
    try:
        yield kernels
    finally:
        recordings[:] = [each for each in recordings if each is not kernels]


@contextlib.contextmanager
def tuning(*, again: bool = False) -> Iterator[None]:
    """Times the configurations of each call on a GPU in the block, forward or backward.

    The winner is kept on disk, for later calls of the same sizes in any process. A call that has a
    winner already is left alone, unless `again` is set.
    """
    block = Tuning(again)
    tunings.append(block)
    try:
        yield
    finally:
        tunings.remove(block)
