"""Copies a mod with stand-ins for all that it captures, so that every use is recorded."""

import dis
import enum
import functools
import operator
import re
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from . import custom, draws, operations
from .recording import Doubt, Number, Recording
from .values import Traced, read

_VALUE_TYPES = (bool, str, bytes, range, torch.device)
_SINGLETON_TYPES = (types.NoneType, types.EllipsisType, enum.Enum, torch.dtype, torch.layout)
# These would see through a stand-in, or around it.
_PRYING_BUILTINS = {"eval", "exec", "globals", "id", "super", "type", "vars", "__import__"}
# PyTorch's functions that give a setting, and that no mode sees.
_SETTINGS = re.compile(r"(get|is|are|current|initial)_\w*(dtype|device|enabled|rank|size|seed)")
_CONVERSIONS = {"__bool__", "__float__", "__index__", "__int__", "__len__"}


def _is_setting(name: str) -> bool:
    homes = torch, torch.cuda, torch.distributed
    return bool(_SETTINGS.fullmatch(name)) and any(hasattr(home, name) for home in homes)


def _is_pytorch_own(value: Any) -> bool:
    """Such code keeps no state that a mod's meaning depends on, unless it is a closure."""
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0] in ("torch", "operator", "functools")
    if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return True
    if isinstance(value, types.MethodDescriptorType):
        value = value.__objclass__
    if isinstance(value, types.FunctionType):
        home = "" if value.__closure__ else value.__globals__.get("__name__", "")
    elif isinstance(value, types.BuiltinFunctionType | type):
        home = value.__module__ or ""
    else:
        return False
    if _is_setting(value.__name__):
        return False
    if home == "builtins":
        return value.__name__ not in _PRYING_BUILTINS
    return home.partition(".")[0] in ("torch", "_operator", "_functools")


def _global_names(code: types.CodeType, outer: frozenset[str]) -> Iterator[str]:
    if any(map(_is_setting, code.co_names)):
        raise Doubt
    for instruction in dis.get_instructions(code):
        name = instruction.opname
        if name in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
        elif name in ("STORE_GLOBAL", "IMPORT_NAME") or (
            name == "STORE_DEREF" and instruction.argval in outer
        ):
            raise Doubt
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant, outer & set(constant.co_freevars))


def _contents(container: Any) -> list[Any]:
    return [*container, *(container.values() if isinstance(container, dict) else ())]


class Captures(TorchFunctionMode):
    """Makes the stand-ins. Tensors stand for themselves, and this mode sees their uses."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording = recording
        self.has_drawn = False
        self._copies: list[tuple[Any, list[Any]]] = []
        # By id: the original, which this keeps alive, then its variable, label and stand-in.
        self._seen: dict[int, tuple[Any, str, str, Any]] = {}

    def variable_of(self, value: Any) -> str:
        if type(value) is Number:
            return value.variable
        if id(value) not in self._seen:
            raise Doubt
        return self._seen[id(value)][1]

    def capture(self, value: Any, expression: str, label: str) -> Any:
        """A stand-in for the value, which the expression fetches."""
        with torch._C.DisableTorchFunction():
            return self._stand_in(value, self.recording.assign(expression), label)

    def _stand_in(self, value: Any, variable: str, label: str) -> Any:
        recording, kind = self.recording, type(value)
        if id(value) in self._seen:
            recording.require(f"{variable} is {self.variable_of(value)}")
            return self._seen[id(value)][3]
        if custom.is_function_apply(value):
            recording.require(f"{variable} == {recording.constant(value)}")
            owner = value.__self__
            forward = self.capture(owner.forward, f"{variable}.__self__.forward", label)
            return functools.partial(custom.apply_function, owner, forward)
        self.has_drawn |= draws.is_generator(value)
        if isinstance(value, _SINGLETON_TYPES) or _is_pytorch_own(value):
            recording.require(f"{variable} is {recording.constant(value)}")
            return value
        recording.require(f"type({variable}) is {recording.constant(kind)}")
        if kind in (int, float) and recording.lifts_numbers:
            return Number(recording, variable, value, label)
        if isinstance(value, (int, float, *_VALUE_TYPES)):
            recording.pin(variable, value)
            return value
        if kind in (tuple, list, torch.Size):
            recording.require(f"len({variable}) == {len(value)}")
            items = (self.capture(each, f"{variable}[{i}]", label) for i, each in enumerate(value))
            return self._watched(list(items)) if kind is list else tuple(items)
        if kind is dict and all(type(key) in (str, int) for key in value):
            recording.pin(f"list({variable})", list(value))
            pairs = value.items()
            return self._watched(
                {key: self.capture(each, f"{variable}[{key!r}]", str(key)) for key, each in pairs}
            )
        if kind is types.FunctionType:
            return self._copy_function(value, variable)
        if kind is types.MethodType:
            return types.MethodType(*self._attributes(value, variable, "__func__", "__self__"))
        if kind is functools.partial:
            function, args, keywords = self._attributes(value, variable, "func", "args", "keywords")
            return functools.partial(function, *args, **keywords)
        if isinstance(value, Tensor):
            if any(not name.startswith("_") for name in vars(value)):
                raise Doubt  # the mode does not see reads of such attributes
            dtype = recording.constant(value.dtype)
            recording.require(f"{variable}.dtype is {dtype} and {variable}.ndim == {value.ndim}")
        stand_in = value if isinstance(value, Tensor) else _Object(self, value, variable)
        self._seen[id(value)] = value, variable, label, stand_in
        return stand_in

    def _watched(self, copy: Any) -> Any:
        self._copies.append((copy, _contents(copy)))
        return copy

    def has_changed_a_copy(self) -> bool:
        """Whether the mod keeps state in a list or a dict, so that it must be run itself."""
        return any(list(map(id, _contents(now))) != list(map(id, old)) for now, old in self._copies)

    def _attributes(self, value: Any, variable: str, *names: str) -> list[Any]:
        return [self.capture(getattr(value, name), f"{variable}.{name}", name) for name in names]

    def _copy_function(self, function: Any, variable: str) -> Any:
        code, scope = function.__code__, function.__globals__
        self.recording.require(f"{variable}.__code__ is {self.recording.constant(code)}")
        names = {"__builtins__": function.__builtins__, "__name__": scope.get("__name__")}
        cells = tuple(types.CellType() for _ in code.co_freevars)
        copy = types.FunctionType(code, names, function.__name__, None, cells)
        self._seen[id(function)] = function, variable, "", copy
        for index, name in enumerate(code.co_freevars):
            cells[index].cell_contents = self.capture(
                function.__closure__[index].cell_contents,
                f"{variable}.__closure__[{index}].cell_contents",
                name,
            )
        for name in dict.fromkeys(_global_names(code, frozenset(code.co_freevars))):
            if name in scope:
                names[name] = self.capture(scope[name], f"{variable}.__globals__[{name!r}]", name)
            elif name in _PRYING_BUILTINS:
                raise Doubt
            else:
                self.recording.require(f"{name!r} not in {variable}.__globals__")
        (copy.__defaults__,) = self._attributes(function, variable, "__defaults__")
        if vars(function):
            (copy.__dict__,) = self._attributes(function, variable, "__dict__")
        else:
            self.recording.require(f"not {variable}.__dict__")
        parameters = reversed(code.co_varnames[: code.co_argcount])
        for default, name in zip(reversed(copy.__defaults__ or ()), parameters, strict=False):
            if type(default) is Number:
                default.label = name
        if code.co_kwonlyargcount:
            (copy.__kwdefaults__,) = self._attributes(function, variable, "__kwdefaults__")
        return copy

    def _original(self, value: Any) -> tuple[Any, str]:
        """What a stand-in stands for, and an expression that gives it again."""
        kind = type(value)
        if kind is Number:
            return value.value, value.variable
        if kind is _Object:
            return _parts(value)[1:]
        if isinstance(value, Tensor):
            return value, self.variable_of(value)
        if kind in (tuple, list, slice):
            items = (value.start, value.stop, value.step) if kind is slice else value
            pairs = [self._original(each) for each in items]
            originals, text = [pair[0] for pair in pairs], "".join(f"{pair[1]}, " for pair in pairs)
            if kind is slice:
                return slice(*originals), f"slice({text})"
            return kind(originals), f"[{text}]" if kind is list else f"({text})"
        if isinstance(value, (int, float, *_VALUE_TYPES, *_SINGLETON_TYPES)):
            return value, self.recording.constant(value)
        raise Doubt

    def call(self, function: Any, callee: str, args: Any, keywords: Any, label: str) -> Any:
        """Makes a call that no index reaches, and records it to be made at each launch."""
        originals, texts = [], []
        for each in args:
            original, text = self._original(each)
            originals.append(original)
            texts.append(text)
        named = {}
        for name, each in keywords.items():
            named[name], text = self._original(each)
            texts.append(f"**{{{name!r}: {text}}}")
        with torch._C.DisableTorchFunction():
            result = function(*originals, **named)
        return self.capture(result, f"{callee}({', '.join(texts)})", label)

    def read(self, value: Any) -> Any:
        """Makes a tensor an operand whose sizes are watched only if they are used."""
        if not isinstance(value, Tensor) or isinstance(value, Traced):
            return value
        variable, recording = self.variable_of(value), self.recording
        sizes = tuple(
            Number(recording, recording.assign(f"{variable}.shape[{dim}]", True), size, "size")
            for dim, size in enumerate(value.shape)
        )
        return read(value, sizes, self._seen[id(value)][2], self._derive)

    def _derive(self, function: Any, *args: Any) -> Any:
        return self.call(function, self.recording.constant(function), args, {}, "derived")

    def __torch_function__(
        self, function: Any, classes: Any, args: Any = (), keywords: Any = None
    ) -> Any:
        keywords, name = keywords or {}, operations.name_of(function)
        if name == "_set_grad_enabled":  # a replay must leave its caller's setting alone
            raise Doubt
        leaves = tree_leaves((args, keywords))
        if any(isinstance(each, Traced) for each in leaves):
            return operations.apply(function, *tree_map(self.read, (args, keywords)))
        scalar = operations.new_scalar(name, args, keywords)
        if scalar is not None:
            return scalar
        labels = (self._seen[id(each)][2] for each in leaves if id(each) in self._seen)
        label = next(labels, name)
        result = self.call(function, self.recording.constant(function), args, keywords, label)
        return result.pinned() if name in _CONVERSIONS and type(result) is Number else result


def _parts(stand_in: "_Object") -> tuple[Captures, Any, str]:
    parts: tuple[Captures, Any, str] = object.__getattribute__(stand_in, "parts")
    return parts


def _forwarded(function: Callable[..., Any], finish: Callable[[Any], Any] | None = None) -> Any:
    def method(self: "_Object", *others: Any) -> Any:
        captures = _parts(self)[0]
        callee = captures.recording.constant(function)
        result = captures.call(function, callee, (self, *others), {}, "item")
        return finish(result) if finish else result

    return method


class _Object:
    """Stands in for any other object: a module, a model, its configuration, a function in C."""

    def __init__(self, captures: Captures, value: Any, variable: str) -> None:
        object.__setattr__(self, "parts", (captures, value, variable))

    def __getattribute__(self, name: str) -> Any:
        captures, value, variable = _parts(self)
        if name == "__class__":  # for isinstance
            return type(value)
        with torch._C.DisableTorchFunction():
            is_there = hasattr(value, name)
            if not is_there:
                captures.recording.require(f"not hasattr({variable}, {name!r})")
            found = getattr(value, name)
        spelt = f"{variable}.{name}" if name.isidentifier() else f"getattr({variable}, {name!r})"
        return captures.capture(found, spelt, name)

    def __setattr__(self, name: str, value: Any) -> None:
        raise Doubt

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        captures, value, variable = _parts(self)
        if not any(isinstance(each, Traced) for each in tree_leaves((args, keywords))):
            return captures.call(value, variable, args, keywords, "value")
        if isinstance(value, torch.nn.Module):
            if self._forward_hooks or self._forward_pre_hooks:
                raise Doubt
            return self.forward(*args, **keywords)
        if not isinstance(type(value).__call__, types.FunctionType):
            raise Doubt
        method = captures.capture(type(value).__call__, f"type({variable}).__call__", "")
        return method(self, *args, **keywords)

    __bool__ = _forwarded(bool)
    __contains__ = _forwarded(operator.contains)
    __eq__ = _forwarded(operator.eq)
    __getitem__ = _forwarded(operator.getitem)
    __hash__ = _forwarded(hash, int)
    __iter__ = _forwarded(tuple, iter)
    __len__ = _forwarded(len, int)
    __repr__ = _forwarded(repr)
    __str__ = _forwarded(str)
