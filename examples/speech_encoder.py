"""Trains a speech encoder on padded batches, with flashmod, SDPA and FlexAttention in turn.

Each step has a new length. Every run starts from the same weights and sees the same batches, and
the attention functions all get the same mask: padded keys are dropped.

    python examples/speech_encoder.py
    python examples/speech_encoder.py --device cpu --layers 1 --width 64 --batch 2 --frames 20 40
"""

import argparse
import dataclasses
import functools
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch._dynamo.utils import counters
from torch.nn.attention import flex_attention as flex

import flashmod

MELS, HEAD_DIM, CLASSES = 80, 64, 500
Attention = Callable[[Tensor, Tensor, Tensor], Tensor]


def padded_sdpa(lengths: Tensor, frames: int) -> Attention:
    keep = torch.arange(frames, device=lengths.device) < lengths[:, None]
    return functools.partial(F.scaled_dot_product_attention, attn_mask=keep[:, None, None])


def padded_flex(attention: Any, create_block_mask: Any, lengths: Tensor, frames: int) -> Attention:
    mask = create_block_mask(
        lambda b, h, q, kv: kv < lengths[b], len(lengths), None, frames, frames, lengths.device
    )
    return functools.partial(attention, block_mask=mask)


def contender(name: str) -> Callable[[Tensor, int], Attention]:
    """Makes each step's attention function. flashmod's differs from Flex's only by its import."""
    if name == "sdpa":
        return padded_sdpa
    if name == "flashmod":
        return functools.partial(padded_flex, flashmod.flex_attention, flashmod.create_block_mask)
    return functools.partial(
        padded_flex, torch.compile(flex.flex_attention), torch.compile(flex.create_block_mask)
    )


class Stopwatch:
    """Adds up stretches of the device's time, without making the host wait for it."""

    def __init__(self, device: torch.device) -> None:
        self.on_gpu = device.type == "cuda"
        self.marks: list[Any] = []

    def toggle(self) -> None:
        self.marks.append(torch.cuda.Event(True) if self.on_gpu else time.perf_counter())
        if self.on_gpu:
            self.marks[-1].record()

    def milliseconds(self) -> float:
        pairs = zip(self.marks[::2], self.marks[1::2], strict=True)
        return sum(a.elapsed_time(b) if self.on_gpu else 1000 * (b - a) for a, b in pairs)


class Toggle(torch.autograd.Function):
    """Toggles a stopwatch at this point of both passes."""

    @staticmethod
    def forward(ctx: Any, stopwatch: Stopwatch, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.stopwatch = stopwatch
        stopwatch.toggle()
        return tensors

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Any, ...]:
        ctx.stopwatch.toggle()
        return None, *gradients


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.out = nn.LayerNorm(width), nn.Linear(width, width)
        self.qkv = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor, attention: Attention, stopwatch: Stopwatch) -> Tensor:
        normed = self.norm(x)
        qkv = (project(normed).unflatten(2, (-1, HEAD_DIM)).transpose(1, 2) for project in self.qkv)
        (mixed,) = Toggle.apply(stopwatch, attention(*Toggle.apply(stopwatch, *qkv)))
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Encoder(nn.Module):
    def __init__(self, layers: int, width: int) -> None:
        super().__init__()
        self.front = nn.Linear(5 * MELS, width)
        self.blocks = nn.ModuleList(Block(width) for _ in range(layers))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, CLASSES))

    def forward(self, mels: Tensor, attention: Attention, stopwatch: Stopwatch) -> Tensor:
        x = self.front(F.pad(mels, (0, 0, 2, 2)).unfold(1, 5, 1).flatten(2))
        for block in self.blocks:
            x = block(x, attention, stopwatch)
        return self.head(x)


def batch(step: int, options: argparse.Namespace) -> tuple[Tensor, Tensor, Tensor]:
    """Noise, with each frame labelled by its loudest band. The first batch is the longest."""
    torch.manual_seed(step)
    shortest, longest = options.frames
    frames = longest - (7 * step) % max((longest - shortest) // 4, 1)
    lengths = torch.randint(shortest, frames + 1, (options.batch,), device=options.device)
    lengths[0] = frames
    padding = torch.arange(frames, device=options.device) >= lengths[:, None]
    mels = torch.randn(options.batch, frames, MELS, device=options.device)
    mels = mels.masked_fill(padding[..., None], 0)
    return mels.bfloat16(), lengths, mels.argmax(-1).masked_fill(padding, -100)


@dataclasses.dataclass
class Step:
    milliseconds: float
    attention_milliseconds: float
    loss: float


def train(name: str, options: argparse.Namespace) -> list[Step]:
    torch.manual_seed(0)
    with options.device:
        model = Encoder(options.layers, options.width).bfloat16()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    make_attention, steps = contender(name), []
    for step in range(options.warm_up + options.steps):
        mels, lengths, labels = batch(step, options)
        stopwatch, start = Stopwatch(options.device), time.perf_counter()
        stopwatch.toggle()
        attention = make_attention(lengths, mels.shape[1])
        stopwatch.toggle()
        logits = model(mels, attention, stopwatch)
        loss = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        value = loss.item()  # waits for the device
        steps.append(Step(1000 * (time.perf_counter() - start), stopwatch.milliseconds(), value))
    return steps


def compiles() -> int:
    """flashmod's kernels and torch.compile's graphs. What cuDNN builds for SDPA cannot be seen."""
    return flashmod.compile_count() + int(counters["stats"]["unique_graphs"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--width", type=int, default=1024)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--frames", type=int, nargs=2, default=(70, 1400), metavar=("MIN", "MAX"))
    parser.add_argument("--warm-up", type=int, default=3, help="steps left out of the means")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--only", nargs="+", choices=("flashmod", "sdpa", "flex"))
    options = parser.parse_args()
    on_gpu = options.device.type == "cuda"
    with torch.device("meta"):
        size = sum(each.numel() for each in Encoder(options.layers, options.width).parameters())
    print(
        f"{size / 1e6:.0f}M parameters on {torch.cuda.get_device_name() if on_gpu else 'the CPU'}"
    )
    print(f"{'':9} attention ms   step ms  warm-up s  compiles  first loss  last loss")
    # FlexAttention has no backward pass on the CPU.
    for name in options.only or ("flashmod", "sdpa", "flex")[: 3 if on_gpu else 2]:
        before = compiles()
        steps = train(name, options)
        warm_up, timed = steps[: options.warm_up], steps[options.warm_up :]
        print(
            f"{name:9} {sum(step.attention_milliseconds for step in timed) / len(timed):12.1f}"
            f" {sum(step.milliseconds for step in timed) / len(timed):9.1f}"
            f" {sum(step.milliseconds for step in warm_up) / 1000:10.1f} {compiles() - before:9}"
            f" {steps[0].loss:11.3f} {steps[-1].loss:10.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
