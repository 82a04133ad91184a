"""Catches random draws. A mod runs once, so every position would get the same one."""

import random
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .values import refusal

# For where only names can be seen.
_NAMES = """rand randn randint randperm rand_like randn_like randint_like normal bernoulli poisson
multinomial uniform_ normal_ bernoulli_ random_ exponential_ geometric_ cauchy_ log_normal_
gumbel_softmax"""
NAMES = frozenset(_NAMES.split())
ADVICE = "all positions would share it, so draw a tensor beforehand and index that"


def is_generator(value: Any) -> bool:
    """Whether it is one of Python's or NumPy's generators, or a method of one."""
    owner = getattr(value, "__self__", value) if callable(value) else value
    return isinstance(owner, random.Random) or type(owner).__module__.startswith("numpy.random")


class NoDraws(TorchDispatchMode):
    def __torch_dispatch__(
        self, function: Any, classes: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if torch.Tag.nondeterministic_seeded in getattr(function, "tags", ()):
            with self:  # dropout, say, draws only in training
                result = function.decompose(*args, **(kwargs or {}))
            if result is NotImplemented:
                raise refusal(f"a random draw ({function.overloadpacket.__name__})", ADVICE)
            return result
        return function(*args, **(kwargs or {}))
