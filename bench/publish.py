"""Puts a run's figures into the README and docs/performance.md, and draws the chart again.

python3 bench/publish.py build/bench.tsv [LATER.tsv ...]

A later file's rows replace an earlier one's. The result is kept as docs/benchmark.tsv. A page marks
the place for each part with <!-- bench: NAME --> and <!-- end -->.
"""

import argparse
import math
import pathlib
import re
from collections.abc import Iterable, Iterator

import chart
import results
import targets
from comparisons import BEST, Comparison, compare, headline
from results import shown
from workloads import GROUPS, PASS_TITLES

MARKED = re.compile(r"(<!-- bench: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
SUMMARY = ["Rows ahead:", "Geometric mean:", "Worst row"]
PEER_NAMES = {
    "cudnn": "cuDNN",
    "sdpa_fa2": "FA2",
    "sdpa_efficient": "SDPA efficient",
    "flex_fa4": "Flex on FA4",
    "flex": "Flex",
    "fa3": "FA3",
    "fa4": "FA4",
    "flashinfer": "FlashInfer",
}


def table(headings: list[str], rows: Iterable[list[str]]) -> Iterator[str]:
    """A heading that ends in a colon stands over numbers, which are set to the right."""
    rules = ["--:" if each.endswith(":") else "---" for each in headings]
    titles = [each.removesuffix(":") for each in headings]
    return (f"| {' | '.join(cells)} |" for cells in (titles, rules, *rows))


def peer_name(peer: str) -> str:
    return next(name for prefix, name in PEER_NAMES.items() if peer.startswith(prefix))


def time_of(microseconds: float) -> str:
    return shown(microseconds, ".1f" if microseconds < 100 else ",.0f")


def summary_cells(rows: list[Comparison], rival: str = BEST) -> list[str]:
    if not (found := headline(rows, rival)):
        return ["", "", ""]
    worst = f"{found.worst.speedup(rival):.2f}x ({found.worst.workload.name})"
    return [f"{found.ahead} of {found.rows}", f"{found.mean:.2f}x", worst]


def of_pass(rows: list[Comparison], kind: str) -> list[Comparison]:
    return [row for row in rows if row.ours.kind == kind]


def headline_part(rows: list[Comparison]) -> Iterator[str]:
    cells = [[title, *summary_cells(of_pass(rows, kind))] for kind, title in PASS_TITLES.items()]
    yield from table(["Against each row's best peer", *SUMMARY], cells)
    if missing := [f"{row.workload.name} ({row.ours.kind})" for row in rows if row.ours.fault]:
        yield from ("", f"flashmod has no result for {', '.join(missing)}.")


def peers_part(rows: list[Comparison]) -> Iterator[str]:
    cells = [
        [rival, title, *summary_cells(of_pass(rows, kind), rival)]
        for rival in ("cuDNN", "Flex", "FA3", "FA4", "FlashInfer")
        for kind, title in PASS_TITLES.items()
        if headline(of_pass(rows, kind), rival)
    ]
    return table(["Against", "Pass", *SUMMARY], cells)


def pass_cells(rows: list[Comparison]) -> list[str]:
    """For one workload's comparison in one pass, if it has one."""
    if not rows or rows[0].ours.fault:
        return ["no result" if rows else "", "", ""]
    row, versus = rows[0], ""
    if best := row.rivals.get(BEST):
        versus = f"{row.speedup(BEST):.2f}x {peer_name(best.peer)}{'†' * (BEST in row.recorded)}"
    return [time_of(row.ours.microseconds), shown(row.ours.tflops, ".0f"), versus]


def group_part(rows: list[Comparison], group: str) -> Iterator[str]:
    rows = [row for row in rows if row.workload.group == group]
    kinds = [kind for kind in PASS_TITLES if of_pass(rows, kind)]
    headings = ["Workload"]
    for kind in kinds:
        headings += f"{kind.title()}, us:", "TFLOP/s:", "Speed over best peer"
    cells = []
    for name in dict.fromkeys(row.workload.name for row in rows):
        own = [row for row in rows if row.workload.name == name]
        cells.append([name, *(cell for kind in kinds for cell in pass_cells(of_pass(own, kind)))])
    return table(headings, cells)


def sustained_part(rows: list[Comparison]) -> Iterator[str]:
    cells = []
    for row in rows:
        if math.isnan(row.ours.sustained):
            continue
        peers = (row.rivals.get(name) for name in ("cuDNN", "FA4"))
        times = [row.ours.microseconds, row.ours.sustained]
        times += [peer.sustained if peer else math.nan for peer in peers]
        cells.append([*row.ours.key, *map(time_of, times)])
    columns = "In bursts, us:", "Sustained, us:", "cuDNN, sustained:", "FA4†, sustained:"
    return table(["Workload", "Pass", *columns], cells)


def accuracy_part(rows: list[Comparison]) -> Iterator[str]:
    if not (sound := [row for row in rows if not math.isnan(row.ours.error)]):
        return
    cells = [
        [dtype, f"{max(row.ours.error for row in sound if row.workload.dtype == dtype):.1e}"]
        for dtype in dict.fromkeys(row.workload.dtype for row in sound)
    ]
    yield from table(["Dtype", "Largest relative error:"], cells)
    if worst := targets.worst_versus_plain(rows):
        yield ""
        yield f"A gradient's largest error is at most {worst[0]:.2f} times that of plain PyTorch in"
        yield f"the same dtype, on {worst[1]}."


PARTS = {
    "headline": headline_part,
    "peers": peers_part,
    "sustained": sustained_part,
    "accuracy": accuracy_part,
}


def publish(paths: list[pathlib.Path], root: pathlib.Path) -> None:
    latest = {(*each.key, each.peer): each for path in paths for each in results.load(path)}
    kept = root / "docs" / "benchmark.tsv"
    results.start(kept)
    for each in latest.values():
        results.record(kept, each)
    rows = compare(kept, None)

    def filled(marked: re.Match[str]) -> str:
        name = marked[2]
        lines = group_part(rows, name) if name in GROUPS else PARTS[name](rows)
        return "\n".join([marked[1], *lines, "", marked[3]])

    for page in (root / "README.md", root / "docs" / "performance.md"):
        page.write_text(MARKED.sub(filled, page.read_text()))
    chart.draw(rows, root / "docs" / "benchmark.svg")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("results", type=pathlib.Path, nargs="+")
    publish(parser.parse_args().results, pathlib.Path(__file__).resolve().parents[1])
