"""Draws flashmod's speed over each row's best peer, in SVG or PNG. Needs matplotlib.

python3 bench/chart.py build/bench.tsv -o chart.png
"""

import math
import pathlib

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from comparisons import BEST, Comparison, compare, results_parser
from workloads import GROUPS, PASS_TITLES

COLUMNS = (("plain", "variant", "training"), ("models", "bias"), ("mask", "decode", "traffic"))
COLOURS = {"forward": "#1852a0", "train": "#e8a33d"}
TICKS = (0.25, 0.5, 1, 2, 4)
LONGEST_BAR = 4.5  # a greater speed-up is cut short, and keeps its number
FAINT = "#59616d"
# The same results give the same file, whose text stays text.
SETTINGS = {"font.size": 8, "svg.hashsalt": "flashmod", "svg.fonttype": "none"}


def draw_workload(axes: Axes, line: int, rows: list[Comparison]) -> None:
    for index, row in enumerate(rows):
        y = line + 0.44 * (index - (len(rows) - 1) / 2)
        speedup = 1.0 if row.ours.fault else row.speedup(BEST)
        end = math.log2(min(max(speedup, 1 / LONGEST_BAR), LONGEST_BAR))
        label = "no result" if row.ours.fault else f"{speedup:.2f}"
        axes.barh(y, end, 0.4, color=COLOURS[row.ours.kind])
        axes.text(max(end, 0) + 0.04, y, label, va="center", size=6, color=FAINT)


def draw_column(axes: Axes, groups: tuple[str, ...], rows: list[Comparison]) -> int:
    """Gives the number of lines."""
    labels: list[str] = []
    for group in groups:
        names = dict.fromkeys(row.workload.name for row in rows if row.workload.group == group)
        if names:
            heading = {"va": "center", "weight": "bold", "transform": axes.get_yaxis_transform()}
            axes.text(0, len(labels), GROUPS[group].title, backgroundcolor="white", **heading)
            labels.append("")
        for name in names:
            draw_workload(axes, len(labels), [row for row in rows if row.workload.name == name])
            labels.append(name)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_xticks([math.log2(tick) for tick in TICKS], [f"{tick}x" for tick in TICKS])
    axes.set_xlim(-math.log2(LONGEST_BAR), math.log2(LONGEST_BAR) + 0.45)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.grid(axis="x", color="#e8eaee")
    axes.axvline(0, color=FAINT, linewidth=0.6)
    axes.set_axisbelow(True)
    return len(labels)


def draw(comparisons: list[Comparison], path: pathlib.Path) -> None:
    rows = [each for each in comparisons if BEST in each.rivals]
    if not rows:
        raise SystemExit("no row has a peer to be drawn against")
    with matplotlib.rc_context(SETTINGS):
        figure = Figure(layout="constrained")
        columns = figure.subplots(1, len(COLUMNS))
        pairs = zip(columns, COLUMNS, strict=True)
        lines = max(draw_column(axes, groups, rows) for axes, groups in pairs)
        for axes in columns:
            axes.set_ylim(lines - 0.4, -0.6)
        figure.set_size_inches(10, 0.9 + 0.21 * lines)
        figure.legend(
            handles=[Patch(color=COLOURS[kind], label=x) for kind, x in PASS_TITLES.items()],
            title=f"flashmod's speed over the fastest peer of each row, on {rows[0].ours.device}",
            title_fontproperties={"size": 11, "weight": "bold"},
            loc="outside upper center",
            ncols=len(COLOURS),
            frameon=False,
        )
        figure.savefig(path, dpi=120, metadata={"Date": None})


if __name__ == "__main__":
    parser = results_parser(__doc__)
    parser.add_argument("-o", "--output", type=pathlib.Path, required=True)
    given = parser.parse_args()
    draw(compare(given.results, given.recorded), given.output)
