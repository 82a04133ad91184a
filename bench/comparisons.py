"""Sets each of flashmod's results beside its rivals' times, from the same run or a recorded one."""

import argparse
import dataclasses
import pathlib
import statistics
from typing import NamedTuple

import results
import workloads
from results import OURS, Result

RECORDED = pathlib.Path(__file__).with_name("recorded")
BEST, RELEASE = "best", "0.1.0"

# A rival is the fastest of the peers whose names start in one of these ways.
RIVALS = {
    BEST: ("cudnn", "sdpa", "flex", "fa3", "fa4", "flashinfer"),
    "cuDNN": ("cudnn",),
    "SDPA": ("cudnn", "sdpa"),
    "FA2": ("sdpa_fa2",),
    "Flex": ("flex",),
    "FA3": ("fa3",),
    "FA4": ("fa4",),
    "FlashInfer": ("flashinfer",),
    RELEASE: (RELEASE,),  # flashmod's own, which shows what has slowed
}


@dataclasses.dataclass
class Comparison:
    workload: workloads.Workload
    ours: Result
    rivals: dict[str, Result]
    recorded: set[str]  # the rivals that were not timed in this run

    def speedup(self, rival: str) -> float:
        return self.rivals[rival].microseconds / self.ours.microseconds

    def mark(self, rival: str) -> str:
        return "*" if rival in self.recorded else " "


def fastest(found: list[Result]) -> dict[str, Result]:
    return {
        rival: min(peers, key=lambda peer: peer.microseconds)
        for rival, prefixes in RIVALS.items()
        if (peers := [each for each in found if each.peer.startswith(prefixes)])
    }


def compare(path: pathlib.Path, recorded_path: pathlib.Path | None) -> list[Comparison]:
    """Without a recorded file, the one named after the card is used, if there is one."""
    measured = results.load(path)
    cards = {each.device.lower() for each in measured}
    matching = (file for file in RECORDED.glob("*.tsv") if any(file.stem in card for card in cards))
    recorded_path = recorded_path or next(matching, None)
    recorded = results.load(recorded_path) if recorded_path else []
    ours = {each.key: each for each in measured if each.peer == OURS}
    comparisons = []
    for kind in workloads.PASSES:
        for row in workloads.load():
            if (key := (row.name, kind)) not in ours:
                continue
            ran = {each.peer: each for each in measured if each.key == key and not each.fault}
            # A peer that did not run, such as Flex's autotuner, may be its rival's fastest.
            others = [each for each in recorded if each.key == key and each.peer not in ran]
            rivals = fastest([*ran.values(), *others])
            earlier = {rival for rival, best in rivals.items() if best.peer not in ran}
            comparisons.append(Comparison(row, ours[key], rivals, earlier))
    return comparisons


class Headline(NamedTuple):
    """flashmod's speed over a rival's, on the rows that both run."""

    rows: int
    ahead: int
    mean: float  # geometric
    worst: Comparison


def headline(comparisons: list[Comparison], rival: str = BEST) -> Headline | None:
    rows = [each for each in comparisons if rival in each.rivals and not each.ours.fault]
    if not rows:
        return None
    speedups = [each.speedup(rival) for each in rows]
    ahead, worst = sum(each >= 1 for each in speedups), rows[speedups.index(min(speedups))]
    return Headline(len(rows), ahead, statistics.geometric_mean(speedups), worst)


def results_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("results", type=pathlib.Path)
    parser.add_argument(
        "--recorded", type=pathlib.Path, help="times for the peers that did not run"
    )
    return parser
