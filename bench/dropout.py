"""The weights that flashmod's dropout keeps, as templates/mod/dropout_bits.h defines them."""

import torch
from torch import Tensor

WORD, LONG = 2**32 - 1, 2**64 - 1


def seed_next_call(device: str) -> int:
    """Sets PyTorch's generator, and gives the seed that flashmod's next call will draw from it."""
    torch.manual_seed(7)
    seed = int(torch.randint(1 << 62, (1,), device=device))
    torch.manual_seed(7)
    return seed


def mix(x: int) -> int:
    x = (x + 0x9E3779B97F4A7C15) & LONG
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & LONG
    x = (x ^ x >> 27) * 0x94D049BB133111EB & LONG
    return x ^ x >> 31


def words(side: int, positions: Tensor) -> Tensor:
    counter = ((side & WORD) + positions * 0x9E3779B9) & WORD
    product = counter * (counter ^ (side >> 32))  # wraps, which keeps its 64 bits
    return (product ^ product >> 32) & WORD | 1


def keeps(probability: float, seed: int, b: int, h: int, queries: Tensor, keys: Tensor) -> Tensor:
    """[queries, keys], at an offset of 0."""
    side = mix(mix(mix(seed)) ^ (b << 32 | h))
    products = torch.outer(words(side, queries), words(mix(side), keys))
    return products & WORD >= int(probability * WORD)
