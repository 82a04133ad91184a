"""Checks an output against float64 PyTorch, on a seeded sample of its rows."""

import random

import torch
from torch import Tensor

from problems import Problem

ROW_TOLERANCE = {torch.bfloat16: 1.2e-2, torch.float16: 2.5e-3}  # relative, in the L2 norm
LSE_TOLERANCE = {"rtol": 1e-3, "atol": 2e-3}
SAMPLED_HEADS, SAMPLED_QUERIES = 6, 96


class WrongOutputError(Exception):
    pass


def sample(generator: random.Random, size: int, count: int) -> list[int]:
    """The first, the last, and some in between."""
    return sorted({0, size - 1, *generator.sample(range(size), min(size, count - 2))})


def attend(problem: Problem, b: int, h: int, queries: Tensor) -> tuple[Tensor, Tensor]:
    row, variant = problem.row, problem.variant
    kv_head = h // (row.heads // row.kv_heads)
    position = (b, h, queries[:, None], torch.arange(row.kv_len, device=queries.device))
    scores = problem.q[b, h, queries].double() @ problem.k[b, kv_head].double().T
    scores *= row.head_dim**-0.5
    if variant.score:
        scores = variant.score(scores, *position)
    if variant.mask:
        scores = scores.where(variant.mask(*position), -torch.inf)
    weights = scores.softmax(-1).nan_to_num(0)  # a row with no keys gives zeros
    return weights @ problem.v[b, kv_head].double(), scores.logsumexp(-1)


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
            results.append(attend(problem, b, h, torch.tensor(queries, device=device)))
        self.indices = indices
        self.rows = torch.tensor(indices, device=device).unbind(1)
        self.out = torch.cat([out for out, _ in results])
        self.lse = torch.cat([lse for _, lse in results])

    def check(self, out: Tensor, lse: Tensor | None = None) -> float:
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
        if lse is not None and (out.isnan().any() or lse.isnan().any()):
            raise WrongOutputError("rows outside the sample are NaN, or were never written")
        return float(error.max())
