"""Times warm calls on a tiny input, where all the time is the host's.

python examples/call_overhead.py [DEVICE]
"""

import itertools
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

import flashmod

CALLS, ROUNDS = 500, 9
device = sys.argv[1] if len(sys.argv) > 1 else "cuda"
length = 128 if device == "cuda" else 2
q, k, v = (torch.randn(1, 1, length, 64, dtype=torch.bfloat16, device=device) for _ in range(3))
lengths = torch.tensor([length], device=device)
plain = flashmod.load("")
windowed = flashmod.load("window: int\ndef mask_mod(b, h, q, kv): return 0 <= q - kv < window")
windows = itertools.cycle(range(1, 100))


def with_fresh_closure(window: int) -> Tensor:
    def mask_mod(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
        return (q - kv < window) & (kv < lengths[b])

    mask = flashmod.create_block_mask(mask_mod, 1, None, length, length)
    return flashmod.flex_attention(q, k, v, block_mask=mask)


def microseconds(call: Callable[[], object]) -> float:
    """The median of several rounds, each of which ends when the device has caught up."""
    call()
    rounds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        if device == "cuda":
            torch.cuda.synchronize()
        rounds.append((time.perf_counter() - start) / CALLS * 1e6)
    return statistics.median(rounds)


CASES: dict[str, Callable[[], object]] = {
    "a loaded mod, with no mask": lambda: plain(q, k, v),
    "a loaded mod, with a window": lambda: windowed(q, k, v, window=16),
    "flex_attention, with a fresh closure": lambda: with_fresh_closure(16),
    "flex_attention, with a fresh closure and a new value": lambda: with_fresh_closure(
        next(windows)
    ),
    "scaled_dot_product_attention, causal": lambda: flashmod.scaled_dot_product_attention(
        q, k, v, is_causal=True
    ),
    "PyTorch's own, causal": lambda: F.scaled_dot_product_attention(q, k, v, is_causal=True),
}
for name, case in CASES.items():
    print(f"{microseconds(case):6.1f} us  {name}")
