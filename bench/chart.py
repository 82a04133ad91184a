"""Draws a file of results as a bar chart, in SVG or PNG. Needs matplotlib.

python3 bench/chart.py build/bench.tsv -o docs/benchmark.svg
"""

import pathlib

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from report import Comparison, compare, results_parser

# The rival's name in the legend, and its colour.
RIVALS = {
    "Flex": ("FlexAttention, best tuning", "#e0a030"),
    "SDPA": ("SDPA, best back end", "#7fb685"),
    "FA3": ("FlashAttention-3", "#a9adb5"),
}
PANELS = {"plain": "Plain attention", "variant": "Variants"}
TITLES = {"forward": "Forward pass", "train": "Forward plus backward"}
BAR_WIDTH = 0.2


def draw_panel(axes: Axes, title: str, rows: list[Comparison]) -> None:
    places = [place - 1.5 * BAR_WIDTH for place in range(len(rows))]
    speeds = [each.ours.tflops for each in rows]
    bars = axes.bar(places, speeds, BAR_WIDTH, color="#1852a0", label="flashmod")
    axes.bar_label(bars, fmt="%.0f", fontsize=8, color="#1852a0", padding=1)
    for slot, (rival, (label, colour)) in enumerate(RIVALS.items(), 1):
        speeds = [each.rivals[rival].tflops if rival in each.rivals else 0 for each in rows]
        if any(rival in each.recorded for each in rows):
            label += " (recorded)"
        if any(speeds):
            axes.bar(
                [x + slot * BAR_WIDTH for x in places], speeds, BAR_WIDTH, color=colour, label=label
            )
    axes.set_xticks(range(len(rows)), [each.workload.name for each in rows], fontsize=8)
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.set_ylabel("TFLOP/s")
    axes.margins(x=0.01, y=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e8eaee")
    axes.set_axisbelow(True)


def draw(comparisons: list[Comparison], kind: str, path: pathlib.Path) -> None:
    sound = [each for each in comparisons if not each.ours.fault and each.ours.kind == kind]
    panels = {
        title: rows
        for group, title in PANELS.items()
        if (rows := [each for each in sound if each.workload.group == group])
    }
    if not panels:
        raise SystemExit("there are no plain or variant results to draw")
    figure = Figure(figsize=(12, 0.8 + 2.6 * len(panels)), layout="constrained")
    legend: dict[str, Artist] = {}
    for index, (title, rows) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(len(panels), 1, index)
        draw_panel(axes, title, rows)
        handles, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    figure.suptitle(
        f"{TITLES[kind]} on {sound[0].ours.device}, counting kept pairs only; higher is better"
    )
    figure.legend(
        legend.values(), legend.keys(), loc="outside lower center", ncols=4, frameon=False
    )
    with matplotlib.rc_context({"svg.hashsalt": "flashmod"}):  # the same results give the same file
        figure.savefig(path, dpi=120, metadata={"Date": None})


if __name__ == "__main__":
    parser = results_parser(__doc__)
    parser.add_argument("-o", "--output", type=pathlib.Path, required=True)
    parser.add_argument("--pass", dest="kind", choices=TITLES, default="forward")
    given = parser.parse_args()
    draw(compare(given.results, given.recorded), given.kind, given.output)
