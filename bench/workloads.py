"""The rows of workloads.tsv."""

import csv
import dataclasses
import pathlib
from collections.abc import Collection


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

    def shrunk(self) -> "Workload":
        """The same variant at a size that the CPU back end runs in a moment."""
        return dataclasses.replace(
            self,
            batch=min(self.batch, 2),
            heads=2,
            kv_heads=2 if self.heads == self.kv_heads else 1,
            q_len=min(self.q_len, 1100),
            kv_len=min(self.kv_len, 1100),
            head_dim=16,
        )


def load(only: Collection[str] = ()) -> list[Workload]:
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
            )
            for row in csv.DictReader(file, delimiter="\t")
        ]
    if unknown := set(only) - {name for row in rows for name in (row.name, row.group)}:
        raise ValueError(f"no such workload or group: {', '.join(sorted(unknown))}")
    return [row for row in rows if not only or row.name in only or row.group in only]
