"""Trains through top-k attention, where each query attends to the blocks of keys that suit it best.

python examples/top_k.py [--device cpu --length 256 --block 16 --top 4]
"""

import argparse
import pathlib

import torch
import torch.nn.functional as F
from torch import Tensor

import flashmod

HEADS, KV_HEADS, HEAD_DIM = 32, 2, 128
causal = flashmod.load(pathlib.Path(__file__).with_name("causal.mod"))


@torch.no_grad()
def pick_blocks(q: Tensor, k: Tensor, block: int, top: int) -> Tensor:
    """[B, H_KV, Q_LEN, top]: each query's own block and the best earlier ones, then -1.

    As in MoBA, a block's rank is its mean key times the query. A key head's queries vote together.
    """
    means = F.avg_pool1d(k.flatten(0, 1).mT, block, ceil_mode=True).unflatten(0, k.shape[:2])
    ranks = q.unflatten(1, (k.shape[1], -1)).sum(2) @ means
    own = torch.arange(q.shape[2], device=q.device)[:, None] // block
    blocks = torch.arange(ranks.shape[-1], device=q.device)
    ranks = ranks.masked_fill(blocks == own, torch.inf).masked_fill(blocks > own, -torch.inf)
    best, picks = ranks.topk(min(top, len(blocks)))
    return picks.where(best > -torch.inf, -1)


def last_row_by_hand(q: Tensor, k: Tensor, v: Tensor, picks: Tensor, block: int) -> Tensor:
    """The first head's last query, which may see every key of its blocks."""
    is_kept = torch.isin(torch.arange(k.shape[2], device=k.device) // block, picks[0, 0, -1])
    scores = k[0, 0, is_kept].float() @ q[0, 0, -1].float() * HEAD_DIM**-0.5
    return scores.softmax(0) @ v[0, 0, is_kept].float()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--length", type=int, default=32768)
    parser.add_argument("--block", type=int, default=64, help="keys in a block")
    parser.add_argument("--top", type=int, default=16, help="blocks that a query keeps")
    given = parser.parse_args()
    q, k, v = (
        torch.randn(1, heads, given.length, HEAD_DIM, device=given.device).half().requires_grad_()
        for heads in (HEADS, KV_HEADS, KV_HEADS)
    )

    picks = pick_blocks(q, k, given.block, given.top)
    # The lists choose the blocks, and the mod masks the later keys of a query's own block.
    out = causal.with_key_lists(picks, key_block=given.block)(q, k, v)
    out.backward(torch.randn_like(out))

    share = float((picks >= 0).sum()) * given.block / (KV_HEADS * given.length**2)
    error = (out[0, 0, -1] - last_row_by_hand(q, k, v, picks, given.block)).abs().max()
    print(f"the lists name {share:.1%} of all pairs")
    print(f"the last row differs from a plain softmax by {error:.1e}")


if __name__ == "__main__":
    main()
