"""Times a step as the median of CUDA-graph replays, which leaves host overhead out."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor

Step = Callable[[], tuple[Tensor, ...]]  # gives out, and then lse or the gradients, if any

STEPS_PER_GRAPH = 4
ROUNDS = 9
REST_SECONDS = 0.03  # without a rest the power limit favours whoever is timed first


def poison(outputs: tuple[Tensor, ...]) -> None:
    for output in outputs:
        output.fill_(torch.nan)


def capture(step: Step) -> tuple[torch.cuda.CUDAGraph, tuple[Tensor, ...]]:
    """torch.cuda.graph would also collect garbage and empty the allocator, which is slow."""
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        try:
            for _ in range(STEPS_PER_GRAPH - 1):
                step()
            outputs = step()
        finally:
            graph.capture_end()
    return graph, outputs


def measure(step: Step, rounds: int = ROUNDS) -> tuple[float, tuple[Tensor, ...]]:
    """Microseconds for one step, and the outputs that the timed steps themselves wrote."""
    outputs = step()
    if not outputs[0].is_cuda:
        poison(outputs)
        started = time.perf_counter()
        outputs = step()
        return (time.perf_counter() - started) * 1e6, outputs
    graph, outputs = capture(step)
    poison(outputs)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    milliseconds = []
    for _ in range(rounds):
        time.sleep(REST_SECONDS)
        graph.replay()  # wakes the clocks, and hides the launch of the timed replay
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        milliseconds.append(start.elapsed_time(end))
    return statistics.median(milliseconds) * 1000 / STEPS_PER_GRAPH, outputs
