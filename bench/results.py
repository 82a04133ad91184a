"""The file of results: a row is appended as soon as it is known, so that a crash loses nothing."""

import csv
import dataclasses
import math
import pathlib
from typing import Any

OURS = "flashmod"
REFUSED = "refused"  # starts the fault of a call that flashmod says it does not take


@dataclasses.dataclass
class Result:
    workload: str
    group: str
    kind: str  # the pass
    peer: str
    microseconds: float = math.nan  # in bursts; a wrong output has no time
    sustained: float = math.nan  # microseconds, without rests
    tflops: float = math.nan
    error: float = math.nan  # the largest relative error of a sampled row
    versus_plain: float = math.nan  # its gradients' largest error, over plain PyTorch's
    device: str = ""
    kernel: str = ""
    fault: str = ""  # why it did not run, or how its output was wrong

    @property
    def key(self) -> tuple[str, str]:
        return self.workload, self.kind


COLUMNS = ["pass" if field.name == "kind" else field.name for field in dataclasses.fields(Result)]
FORMATS = {
    "microseconds": ".1f",
    "sustained": ".1f",
    "tflops": ".1f",
    "error": ".1e",
    "versus_plain": ".2f",
}


def shown(figure: float, form: str) -> str:
    return "" if math.isnan(figure) else format(figure, form)


def start(path: pathlib.Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\t".join(COLUMNS) + "\n")


def record(path: pathlib.Path, result: Result) -> None:
    cells = [
        shown(value, FORMATS[column]) if column in FORMATS else value
        for column, value in zip(COLUMNS, dataclasses.astuple(result), strict=True)
    ]
    with path.open("a") as file:
        file.write("\t".join(cells) + "\n")


def parsed(column: str, cell: str | None) -> Any:
    return float(cell or "nan") if column in FORMATS else cell or ""


def load(path: pathlib.Path) -> list[Result]:
    """Also reads the files of recorded/, which have only some of the columns."""
    with path.open() as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return [Result(*(parsed(column, row.get(column)) for column in COLUMNS)) for row in rows]
