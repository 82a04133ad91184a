"""Draws a file of results as a bar chart, in SVG or PNG. Needs matplotlib.

python3 bench/chart.py build/bench.tsv -o docs/benchmark.svg
"""

import pathlib

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from comparisons import Comparison, compare, results_parser
from results import OURS

# Each contestant's name in the legend, and its colour.
STYLES = {
    OURS: ("flashmod", "#1852a0"),
    "FA3": ("FlashAttention-3", "#9aa1ac"),
    "SDPA": ("Best SDPA back end", "#a9d8b8"),
    "Flex": ("Best FlexAttention", "#e8a33d"),
}
PANELS = {"plain": "Plain attention", "variant": "Variants"}
TITLES = {"forward": "Forward pass", "train": "Forward plus backward"}
# For the workloads whose names do not explain themselves.
CAPTIONS = {
    "dense_1k_fp16": "dense\n1k, f16",
    "causal_gqa": "causal\nGQA",
    "gemma2": "Gemma 2",
    "speech_keys": "padded\nkeys",
    "speech_tight": "lightly\npadded",
    "speech_both": "padded\nq and k",
    "alibi": "ALiBi",
    "prefix_lm": "prefix\nLM",
    "natten": "NATTEN",
}
BAR_WIDTH = 0.2
FAINT = "#59616d"
SETTINGS = {"font.size": 9, "svg.hashsalt": "flashmod"}  # the same results give the same file


def draw_workload(axes: Axes, place: int, row: Comparison) -> None:
    found = {OURS: row.ours} | row.rivals
    drawn = [name for name in STYLES if name in found]
    places = [place + (slot - (len(drawn) - 1) / 2) * BAR_WIDTH for slot in range(len(drawn))]
    speeds = [row.ours.tflops * row.ours.microseconds / found[name].microseconds for name in drawn]
    axes.bar(places, speeds, 0.9 * BAR_WIDTH, color=[STYLES[name][1] for name in drawn])
    if speedups := [row.speedup(rival) for rival in drawn[1:]]:
        axes.annotate(
            f"{min(speedups):.2f}x",
            (place, max(speeds)),
            (0, 2.5),
            textcoords="offset points",
            ha="center",
            color=STYLES[OURS][1],
            fontweight="bold",
        )


def draw_panel(axes: Axes, title: str, rows: list[Comparison]) -> None:
    for place, row in enumerate(rows):
        draw_workload(axes, place, row)
    names = [row.workload.name for row in rows]
    axes.set_xticks(range(len(rows)), [CAPTIONS.get(x, x.replace("_", "\n")) for x in names])
    axes.set_xlim(-0.5, len(rows) - 0.5)
    axes.margins(y=0.15)
    axes.set_ylabel(f"{title}\nTFLOP/s")
    axes.tick_params(length=0, labelsize=8.5)
    axes.tick_params("y", labelcolor=FAINT)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.grid(axis="y", color="#e8eaee")
    axes.set_axisbelow(True)


def draw_key(figure: Figure, rows: list[Comparison]) -> None:
    recorded = {rival for row in rows for rival in row.recorded}
    patches = [
        Patch(color=colour, label=label + "*" * (name in recorded))
        for name, (label, colour) in STYLES.items()
        if name == OURS or any(name in row.rivals for row in rows)
    ]
    ours = rows[0].ours
    figure.legend(
        handles=patches,
        title=f"{TITLES[ours.kind]} on {ours.device}",
        title_fontproperties={"size": 11, "weight": "bold"},
        loc="outside upper center",
        ncols=len(patches),
        frameon=False,
    )
    note = "Numbers are flashmod's speed over the fastest peer's. Only kept pairs count as work."
    figure.supxlabel(note + " * From a recorded run." * bool(recorded), size=8.5, color=FAINT)


def draw(comparisons: list[Comparison], kind: str, path: pathlib.Path) -> None:
    sound = [each for each in comparisons if not each.ours.fault and each.ours.kind == kind]
    panels = {
        title: rows
        for group, title in PANELS.items()
        if (rows := [each for each in sound if each.workload.group == group])
    }
    if not panels:
        raise SystemExit("there are no plain or variant results to draw")
    with matplotlib.rc_context(SETTINGS):
        figure = Figure(figsize=(9.6, 0.8 + 1.75 * len(panels)), layout="constrained")
        for index, (title, rows) in enumerate(panels.items(), 1):
            draw_panel(figure.add_subplot(len(panels), 1, index), title, rows)
        draw_key(figure, [row for rows in panels.values() for row in rows])
        figure.savefig(path, dpi=120, metadata={"Date": None})


if __name__ == "__main__":
    parser = results_parser(__doc__)
    parser.add_argument("-o", "--output", type=pathlib.Path, required=True)
    parser.add_argument("--pass", dest="kind", choices=TITLES, default="forward")
    given = parser.parse_args()
    draw(compare(given.results, given.recorded), given.kind, given.output)
