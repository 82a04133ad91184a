"""Context parallelism: each process of a group holds one share of the sequence.

A process gathers every key and value, attends its own queries to them at their global positions,
and keeps only its own share for the backward pass, which gathers them again.
"""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ._attend import complete
from ._autograd import backward, forward, learned_names
from ._launch import KEY_LISTS, Numbers, Tensors
from ._library import ArgumentError
from ._mod import Mod
from ._program import Program

__all__ = ["ContextParallel"]

_SEQUENCE = 2
# PyTorch renamed it. torch.compile cannot trace the form that takes a list.
_reduce_scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


class ContextParallel:
    """Shards sequences over a process group, and attends across the shards.

    When `balanced`, the sequence is cut into two chunks for each process, which takes one from each
    end. That evens out the work under a causal mask.
    """

    def __init__(self, group: dist.ProcessGroup | None = None, *, balanced: bool = True) -> None:
        self.group = group
        self._rank, size = dist.get_rank(group), dist.get_world_size(group)
        self._chunks = [[rank, 2 * size - 1 - rank] if balanced else [rank] for rank in range(size)]
        self._chunk_count = size * len(self._chunks[0])

    def _cut(self, tensor: Tensor, count: int, dim: int) -> tuple[Tensor, ...]:
        if tensor.shape[dim] % count:
            raise ArgumentError(
                f"a length of {tensor.shape[dim]} does not split into {count} equal chunks: "
                f"pad the whole sequence to a multiple of {self._chunk_count}"
            )
        return tensor.tensor_split(count, dim)

    def _share(self, whole: Tensor, rank: int, dim: int) -> Tensor:
        chunks = self._cut(whole, self._chunk_count, dim)
        return torch.cat([chunks[index] for index in self._chunks[rank]], dim)

    def shard(self, whole: Tensor, dim: int = _SEQUENCE) -> Tensor:
        """This process's share of a tensor that every process holds whole."""
        return self._share(whole, self._rank, dim)

    def gather(self, share: Tensor, dim: int = _SEQUENCE) -> Tensor:
        """The whole tensor, in order, from every process's share. It carries no gradient."""
        share = share.detach().contiguous()
        shares = [torch.empty_like(share) for _ in self._chunks]
        dist.all_gather(shares, share, self.group)
        chunks: dict[int, Tensor] = {}
        for indices, each in zip(self._chunks, shares, strict=True):
            chunks.update(zip(indices, self._cut(each, len(indices), dim), strict=True))
        return torch.cat([chunks[index] for index in sorted(chunks)], dim)

    def _scatter_sum(self, whole: Tensor) -> Tensor:
        ranks = range(len(self._chunks))
        shares = [self._share(whole, rank, _SEQUENCE) for rank in ranks]
        total = whole.new_empty(shares[0].shape)
        _reduce_scatter(total, torch.cat(shares).contiguous(), group=self.group)
        return total

    def _calls(self, shares: Tensors, numbers: Numbers) -> list[tuple[Tensors, Numbers]]:
        """One call for each of this process's chunks of queries."""
        own = self._chunks[self._rank]
        by_row = {
            name: self._cut(shares[name], len(own), _SEQUENCE)
            for name in (".q", ".out", ".lse", ".gradients.dout")
            if name in shares
        }
        whole = shares | {name: self.gather(shares[name]) for name in (".k", ".v")}
        length = by_row[".q"][0].shape[_SEQUENCE]
        numbers = numbers | {".queries.global_length": length * self._chunk_count}
        return [
            (
                whole | {name: chunks[place] for name, chunks in by_row.items()},
                numbers | {".queries.position": index * length},
            )
            for place, index in enumerate(own)
        ]

    def attend(
        self,
        mod: Mod,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        /,
        *,
        scale: float | None = None,
        dropout: float = 0.0,
        **bindings: Any,
    ) -> Tensor:
        """Takes shares of q, k and v, and returns the share of the output. Every process calls it.

        The mod sees global positions and lengths, so its tensors are whole. A learned tensor gets
        the gradient from this process's queries, to be summed like that of any other parameter.
        """
        tensors, numbers = complete(q, k, v, *mod._arguments(bindings), scale, dropout)
        if KEY_LISTS in tensors:
            raise ArgumentError("context parallelism takes no key lists")
        # torch.compile refuses a Function that is given one tensor twice, as q and k may be.
        views = [tensor.view_as(tensor) for tensor in tensors.values()]
        out: Tensor = _Sharded.apply(self, mod._program, list(tensors), numbers, *views)
        return out


class _Sharded(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        context: ContextParallel,
        program: Program,
        names: list[str],
        numbers: Numbers,
        *tensors: Tensor,
    ) -> Tensor:
        calls = context._calls(dict(zip(names, tensors, strict=True)), numbers)
        parts = [forward(program, *call) for call in calls]
        out, lse = (torch.cat(each, _SEQUENCE) for each in zip(*parts, strict=True))
        ctx.context, ctx.program, ctx.names, ctx.numbers = context, program, names, numbers
        ctx.learned = learned_names(names, [tensor.requires_grad for tensor in tensors])
        ctx.save_for_backward(*tensors, out, lse)
        return out

    @staticmethod
    def backward(ctx: Any, dout: Tensor) -> tuple[Any, ...]:
        names = (*ctx.names, ".out", ".lse", ".gradients.dout")
        shares = dict(zip(names, (*ctx.saved_tensors, dout), strict=True))
        calls = ctx.context._calls(shares, ctx.numbers)
        parts = [backward(ctx.program, tensors, numbers, ctx.learned) for tensors, numbers in calls]
        dq, *others = zip(*parts, strict=True)
        dk, dv, *sums = (sum(part.float() for part in each) for each in others)
        found = dict(zip(ctx.learned, sums, strict=True))
        found[".q"] = torch.cat(dq, _SEQUENCE)
        found[".k"], found[".v"] = ctx.context._scatter_sum(dk), ctx.context._scatter_sum(dv)
        if torch.is_grad_enabled():  # a collective has no history, and dq's refuses a derivative
            nothing = found[".q"].flatten()[:0].sum()
            found[".k"], found[".v"] = found[".k"] + nothing, found[".v"] + nothing
        return None, None, None, None, *(found.get(name) for name in ctx.names)
