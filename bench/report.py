"""Prints a file of results as a table of speed-ups, and holds it against the project's targets.

python3 bench/report.py build/bench.tsv [--recorded bench/recorded/h100.tsv]
"""

import argparse
import dataclasses
import math
import pathlib
import statistics
from collections.abc import Iterator

import results
import workloads
from results import OURS, Result

RECORDED = pathlib.Path(__file__).with_name("recorded")

# A rival is the fastest of the peers whose names start in one of these ways.
RIVALS = {
    "cuDNN": ("cudnn",),
    "SDPA": ("cudnn", "sdpa"),
    "FA2": ("sdpa_fa2",),
    "Flex": ("flex",),
    "FA3": ("fa3",),
}


@dataclasses.dataclass(frozen=True)
class Target:
    kind: str
    rows: str  # a group or a workload
    rival: str
    mean: float = 0  # the least geometric mean of the speed-ups
    worst: float = 0  # the least speed-up of any row


@dataclasses.dataclass(frozen=True)
class Ceiling:
    """Holds flashmod's time on one row to a multiple of its own, or a rival's, on another."""

    kind: str
    row: str
    other_row: str
    most: float
    rival: str = ""


TARGETS = (
    Target("forward", "plain", "cuDNN", mean=1.08, worst=0.97),
    Target("forward", "plain", "FA3"),
    Target("forward", "variant", "Flex", mean=1.45, worst=1.0),
    Target("forward", "variant", "FA3", worst=0.85),
    Target("forward", "speech_keys", "SDPA", worst=2.4),
    Target("forward", "speech_tight", "SDPA", worst=1.5),
    Target("train", "plain", "cuDNN", mean=1.03, worst=0.9),
    Target("train", "plain", "FA3"),
    Target("train", "variant", "Flex", mean=1.55, worst=1.0),
    Target("train", "variant", "FA3"),
    Target("train", "speech_keys", "SDPA", worst=2.0),
    Target("train", "dropout_d128", "SDPA", worst=1.0),
)
CEILINGS = (
    Ceiling("forward", "decode_batch", "decode_batch", 1.05, "cuDNN"),
    Ceiling("forward", "decode_long", "decode_long", 1.05, "cuDNN"),
    Ceiling("forward", "decode_softcap", "decode_batch", 1.05, "cuDNN"),
    Ceiling("forward", "paged_batch", "decode_batch", 1.1),
    Ceiling("forward", "paged_long", "decode_long", 1.1),
    Ceiling("forward", "paged_softcap", "decode_softcap", 1.1),
    Ceiling("forward", "document_packed", "document", 1.0),
    Ceiling("forward", "window_of_128k", "window_of_1k", 1.5),
    Ceiling("train", "learned_bias", "relative_bias", 1.5),
)

# The portable template's rival uses the same instructions.
PORTABLE_TARGETS = (
    Target("forward", "plain", "FA2", mean=1.0),
    Target("train", "plain", "FA2", mean=0.9),
)
PORTABLE_CEILINGS = (Ceiling("forward", "softcap_8k", "dense_d128", 1.2),)

MOST_ERROR_VERSUS_PLAIN = 2.0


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


def fastest(found: list[Result], row: workloads.Workload) -> dict[str, Result]:
    sound = [each for each in found if each.key == row.key and not each.fault]
    return {
        rival: min(peers, key=lambda peer: peer.microseconds)
        for rival, prefixes in RIVALS.items()
        if (peers := [each for each in sound if each.peer.startswith(prefixes)])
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
    for row in workloads.load():
        if row.key in ours:
            # A peer that did not run, such as Flex's autotuner, may be its rival's fastest.
            ran = {each.peer for each in measured if each.key == row.key}
            rivals = fastest(measured + [each for each in recorded if each.peer not in ran], row)
            earlier = {rival for rival, best in rivals.items() if best.peer not in ran}
            comparisons.append(Comparison(row, ours[row.key], rivals, earlier))
    return comparisons


def table(comparisons: list[Comparison]) -> Iterator[str]:
    names = "".join(f"{rival:>7} " for rival in RIVALS)
    yield f"{'workload':16}{'pass':8}{'us':>9}{'TFLOP/s':>8}{'error':>9}{names} kernel"
    for each in comparisons:
        ours = each.ours
        cells = "".join(
            f"{each.speedup(rival):6.2f}x{each.mark(rival)}"
            if rival in each.rivals and not ours.fault
            else f"{'-':>7} "
            for rival in RIVALS
        )
        figures = f"{ours.microseconds:9.1f}{ours.tflops:8.0f}{ours.error:9.1e}"
        kernel = ours.kernel + " FAILED" * bool(ours.fault)
        yield f"{ours.workload:16}{ours.kind:8}{figures}{cells} {kernel}"
    yield "Speed-ups over each rival's fastest back end or tuning; * marks a recorded time."


def verdict(figure: float, least: float, complete: bool) -> str:
    if not least:
        return ""
    outcome = "MISSED" if figure < least else "met" if complete else "met on these rows"
    return f" (target {least:.2f}: {outcome})"


def speedups_summary(comparisons: list[Comparison], targets: tuple[Target, ...]) -> Iterator[str]:
    for target in targets:
        wanted = workloads.load([target.rows], [target.kind])
        ran = [each for each in comparisons if each.workload in wanted and not each.ours.fault]
        rows = [each for each in ran if target.rival in each.rivals]
        if not rows:
            continue
        speedups = {each.workload.name: each.speedup(target.rival) for each in rows}
        mean = statistics.geometric_mean(speedups.values())
        worst, name = min((speedup, name) for name, speedup in speedups.items())
        complete = len(ran) == len(wanted)
        mark = "*" * any(target.rival in each.recorded for each in rows)
        line = f"{target.kind}, {target.rows} against {target.rival}{mark}: "
        if len(wanted) > 1:
            line += f"{len(rows)} of {len(wanted)} rows, geometric mean {mean:.3f}x"
            line += f"{verdict(mean, target.mean, complete)}, worst {name} "
        yield f"{line}{worst:.3f}x{verdict(worst, target.worst, complete)}"


def at_most(figure: float, most: float) -> str:
    return f" (at most {most:.2f}: {'met' if figure <= most else 'MISSED'})"


def ceilings_summary(comparisons: list[Comparison], ceilings: tuple[Ceiling, ...]) -> Iterator[str]:
    found = {each.workload.key: each for each in comparisons}
    for ceiling in ceilings:
        own, other = (found.get((row, ceiling.kind)) for row in (ceiling.row, ceiling.other_row))
        if not own or not other:
            continue
        base = other.rivals.get(ceiling.rival) if ceiling.rival else other.ours
        if not base or base.fault or own.ours.fault:
            continue
        ratio = own.ours.microseconds / base.microseconds
        whose = (ceiling.rival or OURS) + other.mark(ceiling.rival).strip()
        line = f"{ceiling.kind}, {ceiling.row}: {ratio:.3f}x the time of {whose}"
        yield f"{line} on {ceiling.other_row}{at_most(ratio, ceiling.most)}"


def summary(comparisons: list[Comparison]) -> Iterator[str]:
    ran = [each.ours for each in comparisons if each.ours.kernel]
    portable = all(ours.kernel.startswith("portable") for ours in ran)
    yield from speedups_summary(comparisons, PORTABLE_TARGETS if portable else TARGETS)
    yield from ceilings_summary(comparisons, PORTABLE_CEILINGS if portable else CEILINGS)
    errors = [(x.versus_plain, x.workload) for x in ran if not math.isnan(x.versus_plain)]
    if errors:
        ratio, name = max(errors)
        line = f"train, error over plain PyTorch's on small shapes: worst {name} {ratio:.2f}x"
        yield line + at_most(ratio, MOST_ERROR_VERSUS_PLAIN)


def show(path: pathlib.Path, recorded_path: pathlib.Path | None) -> bool:
    """Whether flashmod ran, and was right, on every row."""
    comparisons = compare(path, recorded_path)
    failed = [each.ours for each in comparisons if each.ours.fault]
    print(*{each.ours.device for each in comparisons} - {""})
    print(*table(comparisons), "", *summary(comparisons), sep="\n")
    for ours in failed:
        print(f"FAILED {ours.workload}, {ours.kind}: {ours.fault}")
    for peer in results.load(path):
        if peer.peer != OURS and peer.fault:
            print(f"Left out {peer.peer} on {peer.workload}, {peer.kind}: {peer.fault[:100]}")
    return not failed


def results_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("results", type=pathlib.Path)
    parser.add_argument(
        "--recorded", type=pathlib.Path, help="times for the peers that did not run"
    )
    return parser


if __name__ == "__main__":
    given = results_parser(__doc__).parse_args()
    raise SystemExit(not show(given.results, given.recorded))
