"""The rows of workloads.tsv."""

import csv
import dataclasses
import pathlib
from collections.abc import Collection

PASSES = ("forward", "train")  # train is forward plus backward


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    variant: str
    dtype: str
    batch: int
    heads: int
    kv_heads: int
    q_len: int
    kv_len: int
    head_dim: int
    group: str
    kind: str  # one of PASSES
    extra: str  # dropout, learned, pages, packed, at_end or -

    @property
    def key(self) -> tuple[str, str]:
        return self.name, self.kind

    def shrunk(self, head_dim: int = 16) -> "Workload":
        """The same variant at a size that the CPU back end, or plain PyTorch, runs in a moment."""
        return dataclasses.replace(
            self,
            batch=min(self.batch, 2),
            heads=2,
            kv_heads=2 if self.heads == self.kv_heads else 1,
            q_len=min(self.q_len, 1104),
            kv_len=min(self.kv_len, 1104),
            head_dim=head_dim,
        )


def load(only: Collection[str] = (), passes: Collection[str] = PASSES) -> list[Workload]:
    """The rows whose name or group is in `only`; all of them if it is empty."""
    with pathlib.Path(__file__).with_name("workloads.tsv").open() as file:
        rows = [
            Workload(
                row["name"],
                row["variant"],
                row["dtype"],
                int(row["B"]),
                int(row["Hq"]),
                int(row["Hkv"]),
                int(row["Lq"]),
                int(row["Lkv"]),
                int(row["D"]),
                row["group"],
                kind,
                row["extra"],
            )
            for row in csv.DictReader(file, delimiter="\t")
            for kind in row["passes"].split(",")
        ]
    if unknown := set(only) - {name for row in rows for name in (row.name, row.group)}:
        raise ValueError(f"no such workload or group: {', '.join(sorted(unknown))}")
    chosen = [row for row in rows if not only or row.name in only or row.group in only]
    return [row for kind in passes for row in chosen if row.kind == kind]
