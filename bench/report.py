"""Prints a file of results as a table of speed-ups, and holds it against the project's targets.

python3 bench/report.py build/bench.tsv [--recorded bench/recorded/h100.tsv]
"""

import math
import pathlib
from collections.abc import Iterator

import results
import targets
import workloads
from comparisons import BEST, RELEASE, Comparison, compare, headline, results_parser
from results import OURS, REFUSED, shown


def speedup_cell(row: Comparison, rival: str) -> str:
    if rival not in row.rivals or row.ours.fault:
        return f"{'-':>7} "
    return f"{row.speedup(rival):6.2f}x{row.mark(rival)}"


def table(comparisons: list[Comparison]) -> Iterator[str]:
    yield (
        f"{'workload':18}{'pass':8}{'us':>9}{'TFLOP/s':>8}{'error':>8}"
        f"{RELEASE:>7} {'cuDNN':>7} {BEST:>7}  {'best peer':15}kernel"
    )
    for row in comparisons:
        ours, best = row.ours, row.rivals.get(BEST)
        yield (
            f"{ours.workload:18}{ours.kind:8}{shown(ours.microseconds, '.1f'):>9}"
            f"{shown(ours.tflops, '.0f'):>8}{shown(ours.error, '.1e'):>8}"
            f"{''.join(speedup_cell(row, rival) for rival in (RELEASE, 'cuDNN', BEST))}"
            f" {best.peer if best else '':15}{ours.kernel}"
        )
    yield "Speed-ups over each rival's fastest back end or tuning; * marks a recorded time."


def headlines(comparisons: list[Comparison]) -> Iterator[str]:
    parts = {kind: [x for x in comparisons if x.ours.kind == kind] for kind in workloads.PASSES}
    for rival, name in ((RELEASE, f"release {RELEASE}"), (BEST, "the best peer of each row")):
        for part, rows in (parts | {"all": comparisons}).items():
            if found := headline(rows, rival):
                yield (
                    f"{part}, against {name}: ahead on {found.ahead} of {found.rows}, geometric "
                    f"mean {found.mean:.3f}x, worst {' '.join(found.worst.ours.key)} "
                    f"{found.worst.speedup(rival):.3f}x"
                )


def sustained(comparisons: list[Comparison]) -> Iterator[str]:
    for row in comparisons:
        contestants = {each.peer: each for each in (row.ours, *row.rivals.values())}.values()
        times = [
            f"{x.peer} {x.sustained:.0f} us" for x in contestants if not math.isnan(x.sustained)
        ]
        if not math.isnan(row.ours.sustained):
            yield f"{row.ours.kind}, {row.workload.name}, sustained: {', '.join(times)}"


def show(path: pathlib.Path, recorded_path: pathlib.Path | None) -> bool:
    """Whether flashmod was right on every row that it did not refuse."""
    comparisons = compare(path, recorded_path)
    left_out: dict[str, list[str]] = {}
    for each in results.load(path):
        if each.peer != OURS and each.fault:
            left_out.setdefault(each.peer, []).append(" ".join(each.key))
    print(*{each.ours.device for each in comparisons} - {""})
    print(*table(comparisons), "", *targets.summary(comparisons), *sustained(comparisons), sep="\n")
    for peer, rows in left_out.items():
        print(f"{peer} has no time for {', '.join(rows)}; {path} says why")
    print("", *headlines(comparisons), sep="\n")
    faults = [each.ours for each in comparisons if each.ours.fault]
    for ours in faults:
        mark = "" if ours.fault.startswith(REFUSED) else "FAILED "
        print(f"{mark}{ours.workload}, {ours.kind}: {ours.fault}")
    return all(ours.fault.startswith(REFUSED) for ours in faults)


if __name__ == "__main__":
    given = results_parser(__doc__).parse_args()
    raise SystemExit(not show(given.results, given.recorded))
