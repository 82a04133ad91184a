"""Writes docs/gallery.md from the example mods and their recorded times.

python3 bench/gallery_page.py
"""

import csv
import itertools
import pathlib
import re

ROOT = pathlib.Path(__file__).resolve().parents[1]
PICTURES = ROOT / "docs/gallery"
RECORDED = ROOT / "bench/recorded/gallery.tsv"

SECTIONS = {
    "Basic masks": ["dense", "causal", "prefix_lm", "document", "key_padding", "padding"],
    "Windows": ["window", "streaming_llm", "mswa", "gemma2", "sinks"],
    "Sparse patterns": ["strided", "longformer", "bigbird", "block_sparse"],
    "Images, video and diffusion": [
        "natten",
        "video",
        "sliding_tile",
        "transfusion",
        "block_diffusion",
    ],
    "Biases": ["alibi", "relative_bias", "t5", "forgetting"],
    "Other weightings": ["softcap", "ssmax", "sigmoid"],
    "Decoding": ["tree"],
}

INTRODUCTION = """\
<!-- Written by bench/gallery_page.py. Change that, or the mods, and not this page. -->

# Gallery

These are published attention variants, each written as a mod of a few lines. Every one is a file in
[`examples/`](../examples) that you can run as it is, or copy as the start of your own. The tests
check each against a plain PyTorch version, in its values and its gradients.

{contents}

**The pictures** come from [`flashmod show`](command-line.md#show). Queries run down, and keys
across. Windows and blocks are shrunk to fit a short sequence, as the line under each title says.

**The times** are for one sequence of 16,384 tokens with 16 heads of 128 in bf16, with each file's
own constants and defaults. `tree` instead verifies 64 drafts for each of 8 such sequences. A
training step is the forward and the backward pass, with the gradients of the mod's float tensors.
TFLOP/s counts only the pairs that the mask keeps, so a pattern that leaves its tiles mostly empty
scores low. Each time is the median of three CUDA-graph replays with rests between them, and
includes the analysis of the mask. {measured}
`python3 bench/gallery.py time` measures them, and [that script](../bench/gallery.py) has the
tensors that it binds.
"""


def speed(row: dict[str, str]) -> str:
    training = f", and a training step {float(row['training']):,.0f} us" if row["training"] else ""
    return (
        f"It keeps {float(row['kept']):.1%} of the pairs. The forward pass takes "
        f"{float(row['forward']):,.0f} us ({row['tflops']} TFLOP/s){training}.\n\n"
    )


def entry(name: str, row: dict[str, str] | None) -> str:
    """A mod's opening comment is its description, and the last line of that its source."""
    lines = (ROOT / "examples" / f"{name}.mod").read_text().splitlines(keepends=True)
    *about, source = (line[2:] for line in itertools.takewhile(lambda x: x[0] == "#", lines))
    source = re.sub(r"arXiv:(\S+)", r"[arXiv:\1](https://arxiv.org/abs/\1)", source.strip())
    code = "".join(lines[len(about) + 1 :])
    return (
        f"### {name}\n\n{''.join(about)}{source}.\n\n"
        + (f"```python\n{code}```\n\n" if code else "")
        + (speed(row) if row else "")
        + f'<img src="gallery/{name}.png" height="300" alt="A picture of {name}.mod">\n'
    )


def page() -> str:
    lines = RECORDED.read_text().splitlines() if RECORDED.exists() else []
    rows = {row["mod"]: row for row in csv.DictReader(lines, delimiter="\t")}
    devices = " and ".join(sorted({row["device"] for row in rows.values()}))
    contents = "\n".join(
        f"- {title}: {', '.join(f'[{name}](#{name})' for name in names)}"
        for title, names in SECTIONS.items()
    )
    measured = f"The GPU is an {devices}." if rows else "None has been recorded yet."
    parts = [INTRODUCTION.format(contents=contents, measured=measured)]
    for title, names in SECTIONS.items():
        parts += [f"## {title}\n", *(entry(name, rows.get(name)) for name in names)]
    return "\n".join(parts)


def write_page() -> None:
    (ROOT / "docs/gallery.md").write_text(page())


if __name__ == "__main__":
    write_page()
