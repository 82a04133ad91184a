"""Checks outputs and gradients against float64 PyTorch, on a seeded sample of their rows."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

import dropout
from problems import DROPOUT_SEED, Problem
from results import OURS

ROW_TOLERANCE = {torch.bfloat16: 1.2e-2, torch.float16: 2.5e-3}  # relative, in the L2 norm
LSE_TOLERANCE = {"rtol": 1e-3, "atol": 2e-3}
SAMPLED_HEADS, SAMPLED_QUERIES = 6, 96
QUERIES_AT_ONCE, BLOCK_ROWS = 2048, 64


class WrongOutputError(Exception):
    pass


def sample(generator: random.Random, size: int, count: int) -> list[int]:
    """The first, the last, and some in between."""
    return sorted({0, size - 1, *generator.sample(range(size), min(size, count - 2))})


def attend(
    problem: Problem, b: int, h: int, queries: Tensor, q: Tensor, k: Tensor, v: Tensor
) -> tuple[Tensor, Tensor]:
    """out and lse for some rows of one head, with every step in the dtype of q."""
    row, variant = problem.row, problem.variant
    keys = torch.arange(row.kv_len, device=queries.device)
    position = (b, h, queries[:, None], keys)
    scores = q @ k.T * row.head_dim**-0.5
    if variant.score:
        scores = variant.score(scores, *position).to(q.dtype)
    if variant.mask:
        scores = scores.where(variant.mask(*position), -torch.inf)
    weights = scores.softmax(-1).nan_to_num(0)  # a row with no keys gives zeros
    if problem.dropout:
        kept = dropout.keeps(problem.dropout, DROPOUT_SEED, b, h, queries, keys)
        weights = weights * kept / (1 - problem.dropout)
    return weights @ v, scores.detach().logsumexp(-1)


def differentiate(problem: Problem, b: int, kv_head: int, dtype: torch.dtype) -> list[Tensor]:
    """out, dq, dk and dv for one key head, and its share of each learned gradient."""
    row, group = problem.row, problem.row.heads // problem.row.kv_heads
    heads = slice(kv_head * group, (kv_head + 1) * group)
    inputs = (problem.q[b, heads], problem.k[b, kv_head], problem.v[b, kv_head])
    q, k, v = (each.to(dtype, copy=True).requires_grad_() for each in inputs)
    leaves = [q, k, v, *problem.learned.values()]
    out, totals = torch.empty_like(q), [torch.zeros_like(each) for each in leaves]
    for member, h in enumerate(range(row.heads)[heads]):
        for queries in torch.arange(row.q_len, device=q.device).split(QUERIES_AT_ONCE):
            part, _ = attend(problem, b, h, queries, q[member, queries], k, v)
            out[member, queries] = part.detach()
            gradients = torch.autograd.grad(part, leaves, problem.dout[b, h, queries].to(dtype))
            for total, gradient in zip(totals, gradients, strict=True):
                total += gradient
    return [out, *totals]


class Gradients:
    """out and the gradients over a few key heads, each with all its query heads."""

    def __init__(self, problem: Problem, dtype: torch.dtype) -> None:
        row = problem.row
        self.kv_heads = row.kv_heads
        self.heads = sorted({0, row.kv_heads - 1})
        self.batches = list(range(row.batch)) if problem.learned else sorted({0, row.batch - 1})
        parts = [differentiate(problem, b, h, dtype) for b in self.batches for h in self.heads]
        columns = list(zip(*parts, strict=True))
        self.values = [torch.stack(column).flatten(0, -2) for column in columns[:4]]
        self.values += [self.of_heads(torch.stack(column).sum(0)) for column in columns[4:]]
        self.names = ["out", "dq", "dk", "dv", *(f"d{name}" for name in problem.learned)]

    def of_heads(self, tensor: Tensor) -> Tensor:
        """For a tensor whose first dimension is the head, as every learned one's is here."""
        return tensor.unflatten(0, (self.kv_heads, -1))[self.heads].reshape(-1, 1)

    def select(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """The parts of whole outputs that the values stand for."""
        common = [
            each[self.batches].unflatten(1, (self.kv_heads, -1))[:, self.heads].flatten(0, -2)
            for each in outputs[:4]
        ]
        return common + [self.of_heads(each) for each in outputs[4:]]

    def check(self, outputs: Sequence[Tensor]) -> float:
        """One row of a gradient may be near zero by cancellation, so rows are judged in blocks."""

        def block_norms(rows: Tensor) -> Tensor:
            squares = rows.square().sum(-1)
            padded = torch.nn.functional.pad(squares, (0, -len(squares) % BLOCK_ROWS))
            return padded.view(-1, BLOCK_ROWS).sum(-1).sqrt()

        worst = 0.0
        compared = zip(self.names, self.select(outputs), self.values, strict=True)
        for name, got, wanted in list(compared)[1:]:
            sizes = block_norms(wanted)
            errors = block_norms(got - wanted) / (sizes + sizes.square().mean().sqrt())
            if not (error := float(errors.max())) <= ROW_TOLERANCE[outputs[0].dtype]:
                raise WrongOutputError(f"a sampled block of {name} has error {error:.3g}")
            worst = max(worst, error)
        return worst


def versus_plain(problem: Problem, outputs: Sequence[Tensor]) -> float:
    """The most by which an output's largest error exceeds plain PyTorch's in the same dtype."""
    exact, plain = Gradients(problem, torch.float64), Gradients(problem, problem.q.dtype)
    compared = zip(exact.select(outputs), plain.values, exact.values, strict=True)
    ratios = [(ours - x).abs().max() / (theirs - x).abs().max() for ours, theirs, x in compared]
    return float(torch.stack(ratios).nan_to_num(torch.inf).max())


class Reference:
    def __init__(self, problem: Problem) -> None:
        row, device = problem.row, problem.q.device
        generator = random.Random(row.name)
        heads = [
            divmod(i, row.heads) for i in sample(generator, row.batch * row.heads, SAMPLED_HEADS)
        ]
        indices, results = [], []
        for b, h in heads:
            queries = sample(generator, row.q_len, SAMPLED_QUERIES)
            indices += [(b, h, q) for q in queries]
            kv_head = h // (row.heads // row.kv_heads)
            inputs = (problem.q[b, h, queries], problem.k[b, kv_head], problem.v[b, kv_head])
            q, k, v = (each.double() for each in inputs)
            with torch.no_grad():
                results.append(attend(problem, b, h, torch.tensor(queries, device=device), q, k, v))
        self.indices = indices
        self.rows = torch.tensor(indices, device=device).unbind(1)
        self.out = torch.cat([out for out, _ in results])
        self.lse = torch.cat([lse for _, lse in results])
        self.gradients = Gradients(problem, torch.float64) if row.kind == "train" else None
        self.has_dropout = problem.dropout > 0

    def check(self, outputs: Sequence[Tensor], peer: str) -> float:
        """A peer drops other weights than flashmod, so with dropout it need only avoid NaN."""
        unchecked = self.has_dropout and peer != OURS
        if (unchecked or peer == OURS) and any(each.isnan().any() for each in outputs):
            raise WrongOutputError("some rows are NaN, or were never written")
        if unchecked:
            return torch.nan
        if not self.gradients:
            return self.check_rows(*outputs)
        return max(self.check_rows(outputs[0]), self.gradients.check(outputs))

    def check_rows(self, out: Tensor, lse: Tensor | None = None) -> float:
        """Gives the largest error of a sampled row, or raises WrongOutputError.

        Peers give no lse, and differ over rows with no keys, so without lse those are not checked.
        """
        distance = (out[self.rows].double() - self.out).norm(dim=-1)
        error = (distance / self.out.norm(dim=-1)).where(distance != 0, 0)
        if lse is None:
            error = error.where(self.lse.isfinite(), 0)
        wrong = ~(error <= ROW_TOLERANCE[out.dtype])
        if lse is not None:
            wrong |= ~torch.isclose(
                lse[self.rows].double(), self.lse, LSE_TOLERANCE["rtol"], LSE_TOLERANCE["atol"]
            )
        if wrong.any():
            first = int(wrong.nonzero()[0])
            at = self.indices[first]
            detail = "" if lse is None else f", lse {lse[at]:.6g} for {self.lse[first]:.6g}"
            raise WrongOutputError(
                f"{int(wrong.sum())} of {len(wrong)} sampled rows are wrong; "
                f"row {at} has error {error[first]:.3g}{detail}"
            )
        return float(error.max())
