"""Processes that compile side by side, and then take turns on the GPU.

NVRTC's front end and PyTorch's compilers take one program at a time, so threads would not do. A
fault or a hang also costs only the process that it happens in.
"""

import argparse
import importlib
import multiprocessing
import queue
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import results
from results import Result
from workloads import Workload

Figures = list[tuple[str, str]]  # the pass and the peer


def in_worker(function: str, *arguments: Any) -> Any:
    """Only the workers import PyTorch."""
    return getattr(importlib.import_module("trial"), function)(*arguments)


class Worker:
    def __init__(self, given: argparse.Namespace) -> None:
        self.given, self.starts_left = given, 1 + given.restarts
        self.process: ProcessPoolExecutor | None = None

    def call(self, function: str, *arguments: Any) -> Any:
        if not self.process:
            if not self.starts_left:
                raise BrokenProcessPool("not run, after too many faults")
            self.starts_left -= 1
            self.process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self.process.submit(in_worker, function, *arguments).result()
        except BrokenProcessPool:
            self.stop()
            raise BrokenProcessPool("its process crashed or hung") from None

    def stop(self) -> None:
        if self.process:
            self.process.shutdown()
        self.process = None

    def run(self, row: Workload, figures: Figures, timed: bool) -> Figures:
        """Records each time and each fault, and gives the figures that ran."""
        sound = []
        for kind, peer in figures:
            result = Result(row.name, row.group, kind, peer)
            try:
                if not (result := self.call("attempt", self.given, row, result, timed)):
                    continue
                if result.fault and not self.call("is_usable", self.given.device):
                    self.stop()
            except BrokenProcessPool as error:
                result.fault = result.fault or str(error)
            if timed or result.fault:
                results.record(self.given.output, result)
                outcome = result.fault[:100] or f"{result.microseconds:.1f} us"
                print(f"{row.name} {kind} {peer}: {outcome}", file=sys.stderr, flush=True)
            if not result.fault:
                sound.append((kind, peer))
        if self.process:
            self.call("release")
        return sound


def run_all(given: argparse.Namespace, wanted: dict[Workload, Figures]) -> None:
    workers = [Worker(given) for _ in range(min(given.jobs, len(wanted)))]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def prepare(row: Workload) -> tuple[Worker, Figures]:
        worker = idle.get()
        try:
            return worker, worker.run(row, wanted[row], timed=False)
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(max(len(workers), 1)) as threads:
        try:
            for row, (worker, figures) in zip(
                wanted, list(threads.map(prepare, wanted)), strict=True
            ):
                worker.run(row, figures, timed=True)
        finally:
            threads.map(Worker.stop, workers)
