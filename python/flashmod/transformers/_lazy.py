"""Stand-ins for large tensors, which are made only if a model reads them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only


class Lazy:
    """Any use that a subclass does not answer makes the tensor, and goes to that."""

    requires_grad = False

    def __init__(
        self, make: Callable[[], Tensor], shape: tuple[int, ...], dtype: torch.dtype, device: Any
    ) -> None:
        self._make = make
        self.shape, self.dtype, self.device = torch.Size(shape), dtype, torch.device(device)
        self.ndim = len(shape)
        self.tensor: Tensor | None = None

    def dense(self) -> Tensor:
        if self.tensor is None:
            self.tensor = self._make()
        return self.tensor

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def contiguous(self) -> "Lazy":
        return self

    def to(self, *args: Any, **keywords: Any) -> Any:
        moved = torch.empty(0, dtype=self.dtype, device=self.device).to(*args, **keywords)
        is_same = moved.dtype == self.dtype and moved.device == self.device
        return self if is_same else self.dense().to(*args, **keywords)

    def __getitem__(self, index: Any) -> Any:
        return self.dense()[index]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        return getattr(self.dense(), name)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), keywords: Any = None) -> Any:
        args, keywords = tree_map_only(Lazy, Lazy.dense, (args, keywords or {}))
        return function(*args, **keywords)


def _forward_operators() -> None:
    names = (
        "add radd sub rsub mul rmul truediv neg invert and rand or ror eq ne lt le gt ge setitem"
    )
    for name in (f"__{each}__" for each in names.split()):
        setattr(Lazy, name, lambda self, *args, name=name: getattr(self.dense(), name)(*args))


_forward_operators()
