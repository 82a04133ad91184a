"""Records how a trace came by its captured values, as Python code that does it again.

The code takes the mods, fetches what they capture, repeats any arithmetic on it, and gives up as
soon as anything that shaped the trace has changed. So a fresh closure costs a few lines, no trace.
"""

import math
import operator
import re
from collections.abc import Callable
from typing import Any

import torch

_MOST_LINES = 4000
_LARGEST_PARAMETER = {int: 2**31 - 1, float: 3.4e38}


class Doubt(Exception):
    """A mod reaches something that a recording cannot watch."""


class Recording:
    def __init__(self, lifts_numbers: bool) -> None:
        self.lifts_numbers = lifts_numbers
        self._lines: list[str] = []
        self._droppable: set[str] = set()
        self._constants: dict[str, Any] = {}

    def _add(self, line: str) -> None:
        if len(self._lines) >= _MOST_LINES:
            raise Doubt
        self._lines.append(line)

    def constant(self, value: Any) -> str:
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def assign(self, expression: str, droppable: bool = False) -> str:
        variable = f"v{len(self._lines)}"
        self._add(f"{variable} = {expression}")
        if droppable:
            self._droppable.add(self._lines[-1])
        return variable

    def require(self, condition: str) -> None:
        self._add(f"if not ({condition}): return None")

    def pin(self, variable: str, value: Any) -> None:
        """Requires this very value, of a type that is already known."""
        if isinstance(value, float) and (value == 0 or math.isnan(value)):
            self.require(f"repr({variable}) == {repr(value)!r}")
        else:
            self.require(f"{variable} == {self.constant(value)}")

    def compile(self, parameters: str, result: str) -> Callable[..., Any]:
        lines = [f"return {result}"]
        used = set(re.findall(r"\bv\d+", result))
        for line in reversed(self._lines):
            if line not in self._droppable or line.partition(" ")[0] in used:
                used.update(re.findall(r"\bv\d+", line))
                lines.append(line)
        text = "\n    ".join([f"def replay({parameters}):", *reversed(lines)])
        namespace = dict(self._constants)
        exec(compile(text, "<flashmod replay>", "exec"), namespace)
        replay: Callable[..., Any] = namespace["replay"]
        return replay


class Number:
    """Stands in for a captured int or float, so that it can become a parameter.

    Arithmetic among numbers stays in Python, with Python's meaning. Where Python needs the value
    itself, as `range` does, the recording is tied to that value.
    """

    def __init__(self, recording: Recording, variable: str, value: Any, label: str) -> None:
        self.recording, self.variable, self.value, self.label = recording, variable, value, label

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # for isinstance
        return type(self.value)

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        """Lets PyTorch's functions accept a Number. The recording's mode takes the call first."""
        raise Doubt

    def pinned(self) -> Any:
        self.recording.pin(self.variable, self.value)
        return self.value

    def fits_parameter(self) -> bool:
        largest = _LARGEST_PARAMETER[type(self.value)]
        fits: bool = -largest <= self.value <= largest
        if fits:
            self.recording.require(f"{-largest} <= {self.variable} <= {largest}")
        return fits

    def _apply(self, function: Callable[..., Any], template: str, *operands: Any) -> Any:
        if not all(isinstance(each, int | float) for each in operands):
            return NotImplemented
        recording = self.recording
        value = function(*(each.value if type(each) is Number else each for each in operands))
        spelt = (
            each.variable if type(each) is Number else recording.constant(each) for each in operands
        )
        variable = recording.assign(template.format(*spelt), droppable=True)
        if type(value) is bool:
            recording.pin(variable, value)
            return value
        if type(value) not in _LARGEST_PARAMETER:
            raise Doubt
        if function is operator.pow:  # the one whose type depends on its operands' values
            recording.require(f"type({variable}) is {type(value).__name__}")
        return Number(recording, variable, value, self.label)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        return operator.index(self.pinned())

    def __int__(self) -> int:
        return int(self.pinned())

    def __float__(self) -> float:
        return float(self.pinned())

    def __hash__(self) -> int:
        return hash(self.pinned())

    def __repr__(self) -> str:
        return repr(self.pinned())

    def __getattr__(self, name: str) -> Any:
        getattr(self.value, name)  # a probe for an attribute that numbers lack pins nothing
        return getattr(self.pinned(), name)


def _define_operators() -> None:
    def define(name: str, function: Callable[..., Any], template: str, step: int = 1) -> None:
        def method(self: Number, *others: Any) -> Any:
            return self._apply(function, template, *(self, *others)[::step])

        setattr(Number, f"__{name}__", method)

    arithmetic = "add + sub - mul * truediv / floordiv // mod % pow ** lshift << rshift >>"
    words = f"{arithmetic} and & or | xor ^".split()
    for name, symbol in zip(words[::2], words[1::2], strict=True):
        define(name, getattr(operator, f"__{name}__"), f"{{}} {symbol} {{}}")
        define(f"r{name}", getattr(operator, f"__{name}__"), f"{{}} {symbol} {{}}", step=-1)
    for name, symbol in dict(eq="==", ne="!=", lt="<", le="<=", gt=">", ge=">=").items():
        define(name, getattr(operator, name), f"{{}} {symbol} {{}}")
    for name, template in dict(neg="-{}", pos="+{}", invert="~{}", abs="abs({})").items():
        define(name, getattr(operator, name), template)


_define_operators()


def plain(value: Any) -> Any:
    """The value itself, for a number that shapes the trace."""
    if type(value) is Number:
        return value.pinned()
    if isinstance(value, torch.SymInt | torch.SymFloat):
        return int(value) if isinstance(value, torch.SymInt) else float(value)
    return value
