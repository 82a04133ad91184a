"""The file of results: a row is appended as soon as it is known, so that a crash loses nothing."""

import csv
import dataclasses
import math
import pathlib
import sys

OURS = "flashmod"
COLUMNS = (
    "workload",
    "pass",
    "peer",
    "microseconds",
    "tflops",
    "error",
    "device",
    "kernel",
    "fault",
    "versus_plain",
)


@dataclasses.dataclass
class Result:
    workload: str
    kind: str  # the pass
    peer: str
    microseconds: float = math.nan
    tflops: float = math.nan
    error: float = math.nan  # the largest relative error of a sampled row
    device: str = ""
    kernel: str = ""
    fault: str = ""  # why it did not run, or how its output was wrong
    versus_plain: float = math.nan  # its error on a small shape, over plain PyTorch's

    @property
    def key(self) -> tuple[str, str]:
        return self.workload, self.kind


def start(path: pathlib.Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\t".join(COLUMNS) + "\n")


def record(path: pathlib.Path, result: Result) -> None:
    figures = (f"{result.microseconds:.1f}", f"{result.tflops:.1f}", f"{result.error:.1e}")
    fields = (
        result.workload,
        result.kind,
        result.peer,
        *figures,
        result.device,
        result.kernel,
        result.fault,
        f"{result.versus_plain:.2f}",
    )
    with path.open("a") as file:
        file.write("\t".join(fields) + "\n")
    progress = f"{result.workload:16}{result.kind:8}{result.peer:15}{figures[0]:>9} us  "
    print((progress + result.fault).rstrip(), file=sys.stderr, flush=True)


def load(path: pathlib.Path) -> list[Result]:
    """Also reads the files of recorded/, which have only the first five columns."""
    with path.open() as file:
        return [
            Result(
                row["workload"],
                row["pass"],
                row["peer"],
                float(row["microseconds"]),
                float(row["tflops"]),
                float(row.get("error", "nan")),
                row.get("device", ""),
                row.get("kernel", ""),
                row.get("fault", ""),
                float(row.get("versus_plain", "nan")),
            )
            for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        ]
