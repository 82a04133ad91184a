"""The times and the pictures of docs/gallery.md.

python3 bench/gallery.py time    times them on a GPU, records that, and writes the page
python3 bench/gallery.py draw    draws their pictures, and writes the page; needs Pillow
"""

import argparse
import csv
import dataclasses
import io
import pathlib
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

import flashmod
from gallery_page import PICTURES, RECORDED, ROOT, SECTIONS, write_page
from timing import Replays, Step
from workloads import Burst

HEADS, LENGTH, HEAD_DIM = 16, 16384, 128
DRAWN_HEADS, DRAWN_LENGTH = 8, 1024
DRAFTS, DRAFTED_SEQUENCES = 64, 8


def learned(*shape: int) -> Tensor:
    return torch.randn(shape).requires_grad_()


def tree(batch: int) -> Tensor:
    """Each draft has two children. Numbered from 1, a node's ancestors are its leading bits."""
    node = torch.arange(1, DRAFTS + 1)
    above = torch.stack([node[:, None] >> shift == node for shift in range(DRAFTS.bit_length())])
    return above.any(0).expand(batch, -1, -1)


def fractions(length: int, *shares: float) -> Tensor:
    return torch.tensor([int(share * length) for share in shares], dtype=torch.int32)


@dataclasses.dataclass
class Setting:
    """Tensors like a real model's, and what makes the pattern visible in a short sequence."""

    tensors: Callable[[int, int], dict[str, Tensor]] = lambda heads, n: {}
    defines: dict[str, Any] = dataclasses.field(default_factory=dict)
    parameters: dict[str, Any] = dataclasses.field(default_factory=dict)
    drawn_heads: tuple[int, ...] = (0,)


SETTINGS = {
    "alibi": Setting(drawn_heads=(0, 1, 2, 3)),
    "bigbird": Setting(
        lambda heads, n: {"draws": torch.randint(1 << 20, (heads, n // 64, 3)).int()}
    ),
    "block_diffusion": Setting(defines={"BLOCK": 64}),
    "block_sparse": Setting(
        lambda heads, n: {"blocks": torch.rand(1, heads, n // 128, n // 128) < 0.25},
        drawn_heads=(0, 1, 2, 3),
    ),
    "document": Setting(
        lambda heads, n: {
            "doc": torch.bucketize(torch.arange(n), fractions(n, 0.1, 0.45, 0.5, 0.8)).int()
        }
    ),
    "forgetting": Setting(
        lambda heads, n: {
            "decay": (3 * torch.randn(1, heads, n) + 8).sigmoid().log().cumsum(-1).requires_grad_()
        }
    ),
    "gemma2": Setting(parameters={"window": 400}),
    "key_padding": Setting(lambda heads, n: {"pads": torch.arange(n)[None] >= 0.7 * n}),
    "longformer": Setting(parameters={"radius": 96}),
    "mswa": Setting(defines={"WINDOWS": [64, 128, 256, 512]}, drawn_heads=(0, 2, 4, 6)),
    "natten": Setting(defines={"SIDE": 32, "RADIUS": 3}),
    "padding": Setting(lambda heads, n: {"lengths": fractions(n, 0.7)}),
    "prefix_lm": Setting(parameters={"prefix": 300}),
    "relative_bias": Setting(
        lambda heads, n: {"table": (torch.randn(heads, 2 * n - 1).cumsum(1) / 16).requires_grad_()}
    ),
    "sinks": Setting(lambda heads, n: {"sinks": learned(heads)}),
    "sliding_tile": Setting(defines={"TILE": 8}),
    "ssmax": Setting(lambda heads, n: {"sharpness": torch.full([heads], 0.4).requires_grad_()}),
    "streaming_llm": Setting(parameters={"first": 16, "window": 240}),
    "strided": Setting(defines={"STRIDE": 32}),
    "t5": Setting(lambda heads, n: {"table": learned(32, heads)}),
    "transfusion": Setting(
        lambda heads, n: {"images": fractions(n, 0.05, 0.3, 0.5, 0.78)[None]},
        parameters={"patches": 160},
    ),
    "tree": Setting(lambda heads, n: {"ancestors": tree(DRAFTED_SEQUENCES if n == LENGTH else 1)}),
    "video": Setting(defines={"HEIGHT": 16, "WIDTH": 16, "FRAMES_AWAY": 1, "RADIUS": 2}),
    "window": Setting(parameters={"window": 256}),
}


def load(name: str, heads: int, length: int, **defines: Any) -> flashmod.Mod:
    torch.manual_seed(0)
    tensors = SETTINGS.get(name, Setting()).tensors(heads, length)
    return flashmod.load(ROOT / "examples" / f"{name}.mod", defines=defines).bind(**tensors)


def draw(name: str) -> None:
    from PIL import Image

    setting = SETTINGS.get(name, Setting())
    mod = load(name, DRAWN_HEADS, DRAWN_LENGTH, **setting.defines).bind(**setting.parameters)
    q_len, kv_len = (DRAFTS, 2 * DRAFTS) if name == "tree" else (DRAWN_LENGTH, DRAWN_LENGTH)
    figure = mod.show(
        q_len, kv_len, heads=DRAWN_HEADS, head=setting.drawn_heads, queries_at_end=name == "tree"
    )
    PICTURES.mkdir(exist_ok=True)
    small = Image.open(io.BytesIO(figure.png)).reduce(2)
    small = small.quantize(96, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    small.save(PICTURES / f"{name}.png", optimize=True)


@dataclasses.dataclass
class Trial:
    name: str
    mod: flashmod.Mod
    inputs: list[Tensor]

    def forward(self) -> tuple[Tensor, ...]:
        with torch.no_grad():
            return (self.mod(*self.inputs, queries_at_end=self.name == "tree"),)

    def training(self) -> tuple[Tensor, ...]:
        tables = [each for each in self.mod.bindings.values() if each.requires_grad]
        out = self.mod(*self.inputs)
        return torch.autograd.grad(out, self.inputs + tables, self.inputs[0].detach())

    def kept_share(self) -> float:
        (_, _, q_len, _), at_end = self.inputs[0].shape, self.name == "tree"
        text = self.mod.show(q_len, LENGTH, heads=HEADS, queries_at_end=at_end).text
        return int(re.findall(r"(\d+) kept", text)[0]) / (
            len(self.inputs[0]) * HEADS * q_len * LENGTH
        )

    def steps(self) -> dict[str, Step]:
        return {"forward": self.forward} | (
            {} if self.name == "tree" else {"training": self.training}
        )


def time_all(names: list[str], output: pathlib.Path) -> None:
    def normal(batch: int, length: int) -> Tensor:
        return torch.randn(batch, HEADS, length, HEAD_DIM, dtype=torch.bfloat16).requires_grad_()

    stream = torch.cuda.Stream()
    with torch.device("cuda"), torch.cuda.stream(stream):
        prefill = [normal(1, LENGTH) for _ in "qkv"]
        decode = [normal(DRAFTED_SEQUENCES, length) for length in (DRAFTS, LENGTH, LENGTH)]
        trials = [
            Trial(name, load(name, HEADS, LENGTH), decode if name == "tree" else prefill)
            for name in names
        ]

    def compile_kernels(trial: Trial) -> None:
        # Autograd would run every backward pass, and so every compile, in one thread of its own.
        with torch.cuda.stream(stream), torch.autograd.set_multithreading_enabled(False):
            for step in trial.steps().values():
                step()

    with ThreadPoolExecutor(2 * len(trials)) as pool:
        counting = pool.map(Trial.kept_share, trials)
        list(pool.map(compile_kernels, trials))
        shares = list(counting)
    with output.open("w") as file, torch.cuda.stream(stream):
        columns = ["mod", "device", "kept", "tflops", "forward", "training"]
        table = csv.DictWriter(file, columns, delimiter="\t", lineterminator="\n")
        table.writeheader()
        for trial, share in zip(trials, shares, strict=True):
            times = {
                kind: round(Replays(step, Burst(1, 0.02)).in_bursts(3), 1)
                for kind, step in trial.steps().items()
            }
            flops = 4 * trial.inputs[0].numel() * LENGTH * share
            row = {
                "mod": trial.name,
                "device": torch.cuda.get_device_name(),
                "kept": f"{share:.4f}",
            }
            row |= {"tflops": f"{flops / times['forward'] / 1e6:.0f}"}
            table.writerow(row | times)
            print(trial.name, *times.values(), flush=True)


def main() -> None:
    names = [name for section in SECTIONS.values() for name in section]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["time", "draw"])
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="MOD")
    parser.add_argument("-o", type=pathlib.Path, help="write the times here, and leave the page")
    given = parser.parse_args()
    if given.action == "time":
        if given.only != names and not given.o:
            parser.error("--only needs -o, or the other mods' recorded times would be lost")
        time_all(given.only, given.o or RECORDED)
    for name in given.only if given.action == "draw" else ():
        draw(name)
    if not given.o:
        write_page()


if __name__ == "__main__":
    main()
