"""The rows of workloads.tsv.

A length is one number for the whole batch, or parts joined by +. The part 1024x63 is 63 sequences
of 1,024, and 64..4096x32 is 32 lengths spread evenly in their logarithm.
"""

import csv
import dataclasses
import pathlib
import random
from collections.abc import Collection
from typing import NamedTuple

PASS_TITLES = {"forward": "Forward", "train": "Forward plus backward"}
PASSES = tuple(PASS_TITLES)


class Burst(NamedTuple):
    """The power limit slows a longer burst, so a group keeps that of its recorded peers."""

    steps: int
    rest_seconds: float


class Group(NamedTuple):
    title: str
    burst: Burst


GROUPS = {
    "plain": Group("Plain attention", Burst(4, 0.03)),
    "variant": Group("The example mods", Burst(4, 0.03)),
    "training": Group("Options of training", Burst(4, 0.03)),
    "models": Group("Shapes of real models", Burst(3, 0.02)),
    "bias": Group("Biases", Burst(3, 0.02)),
    "mask": Group("Sparse masks", Burst(3, 0.02)),
    "lists": Group("Lists of keys", Burst(3, 0.02)),
    "fp8": Group("Attention in e4m3", Burst(4, 0.03)),
    "decode": Group("Contiguous decode", Burst(4, 0.03)),
    "serving": Group("Pages, packing and windows", Burst(4, 0.03)),
    "traffic": Group("A server's batches", Burst(3, 0.02)),
}


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    group: str
    variant: str
    dtype: str
    heads: int
    kv_heads: int
    q_lens: tuple[int, ...]
    kv_lens: tuple[int, ...]
    head_dim: int
    value_dim: int
    passes: tuple[str, ...]
    # dropout, learned, deterministic, tolerance, packed, at_end, pages_N, latent, fp8 or i8,
    # room_N for a max_length, and once_even for a graph that began with an even batch
    extras: frozenset[str]

    @property
    def batch(self) -> int:
        return len(self.q_lens)

    @property
    def q_len(self) -> int:
        return max(self.q_lens)

    @property
    def kv_len(self) -> int:
        return max(self.kv_lens)

    def number_after(self, prefix: str) -> int:
        found = [each.removeprefix(prefix) for each in self.extras if each.startswith(prefix)]
        return int(found[0]) if found else 0

    @property
    def page_size(self) -> int:
        return self.number_after("pages_")

    @property
    def max_length(self) -> int:
        """What the host knows of the keys' lengths."""
        return self.number_after("room_") or self.kv_len

    def shrunk(self) -> "Workload":
        """The same variant at a size that the CPU back end runs in a moment."""
        return dataclasses.replace(
            self,
            heads=2,
            kv_heads=2 if self.heads == self.kv_heads else 1,
            q_lens=tuple(min(each, 1104) for each in self.q_lens[:2]),
            kv_lens=tuple(min(each, 1104) for each in self.kv_lens[:2]),
            head_dim=16,
            value_dim=16 if self.value_dim == self.head_dim else 8,
        )


def lengths(text: str, batch: int) -> tuple[int, ...]:
    found: list[int] = []
    for part in text.split("+"):
        span, _, times = part.partition("x")
        ends, count = [int(end) for end in span.split("..")], int(times or 1)
        draw = random.Random(count)
        found += (int(ends[0] * (ends[-1] / ends[0]) ** draw.random()) for _ in range(count))
    return tuple(found * (batch // len(found)))


def load(only: Collection[str] = (), passes: Collection[str] = PASSES) -> list[Workload]:
    """The rows whose name or group is in `only`; all of them if it is empty."""
    with pathlib.Path(__file__).with_name("workloads.tsv").open() as file:
        rows = [
            Workload(
                row["name"],
                row["group"],
                row["variant"],
                row["dtype"],
                int(row["Hq"]),
                int(row["Hkv"]),
                lengths(row["Lq"], int(row["B"])),
                lengths(row["Lkv"], int(row["B"])),
                int(row["D"]),
                int(row["Dv"]),
                tuple(kind for kind in row["passes"].split(",") if kind in passes),
                frozenset(row["extra"].split(",")) - {"-"},
            )
            for row in csv.DictReader(file, delimiter="\t")
        ]
    if unknown := set(only) - {name for row in rows for name in (row.name, row.group)}:
        raise ValueError(f"no such workload or group: {', '.join(sorted(unknown))}")
    return [row for row in rows if row.passes and (not only or {row.name, row.group} & set(only))]
