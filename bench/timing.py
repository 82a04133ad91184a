"""Times a step by replaying a CUDA graph of it, which leaves host overhead out."""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor

from workloads import Burst

Step = Callable[[], tuple[Tensor, ...]]  # gives out, and then the gradients, if any

ENOUGH_MICROSECONDS = 150_000  # a slow step gets fewer rounds
HEATING_SECONDS, SUSTAINED_SECONDS, COOLING_SECONDS = 1.0, 0.5, 0.5


class Replays:
    """A burst of steps, captured on the current stream, and the outputs of the last one."""

    def __init__(self, step: Step, burst: Burst) -> None:
        self.burst, self.graph = burst, torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        # torch.cuda.graph would also collect garbage and empty the allocator, which is slow.
        self.graph.capture_begin()
        try:
            for _ in range(burst.steps - 1):
                step()
            self.outputs = step()
        finally:
            self.graph.capture_end()
        for output in self.outputs:
            output.fill_(torch.nan)

    def time(self, untimed: int, timed: int) -> float:
        """Microseconds for one step. The untimed replays also hide the launch of the timed ones."""
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        for _ in range(untimed):
            self.graph.replay()
        start.record()
        for _ in range(timed):
            self.graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1000 / (timed * self.burst.steps)

    def in_bursts(self, rounds: int) -> float:
        """The median. Without a rest, the power limit would favour whoever is timed first."""
        times: list[float] = []
        while len(times) < rounds and sum(times) * self.burst.steps < ENOUGH_MICROSECONDS:
            time.sleep(self.burst.rest_seconds)
            times.append(self.time(1, 1))
        return statistics.median(times)

    def sustained(self) -> float:
        """With no rests, as in a training run, once the power limit has set the pace."""
        per_second = 1e6 / (self.time(1, 1) * self.burst.steps)
        counts = (int(per_second * each) + 1 for each in (HEATING_SECONDS, SUSTAINED_SECONDS))
        microseconds = self.time(*counts)
        time.sleep(COOLING_SECONDS)
        return microseconds
