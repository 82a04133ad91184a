"""What a worker process does: one contestant on one problem, timed, checked, and never raising."""

import argparse
import contextlib
import functools
import os
import signal
import time
import warnings

import torch

import dropout
import flashmod
from peers import peer_step
from problems import Problem, make_problem
from reference import Reference, WrongOutputError
from results import OURS, REFUSED, Result
from timing import Replays, Step
from workloads import GROUPS, Workload

# A worker that takes longer over one figure has hung, and its alarm ends it.
OUR_SECONDS, OTHER_SECONDS = 30, 900

references: dict[str, Reference] = {}


@functools.cache
def start(device: str) -> str:
    """Gives the device's name."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    torch.set_num_threads(1)
    torch.utils.deterministic.fill_uninitialized_memory = False
    warnings.filterwarnings("ignore", module="peers")  # SDPA explains each refusal at length
    if device == "cpu":
        return device
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU")
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    return str(torch.cuda.get_device_name())


@functools.lru_cache(maxsize=1)
def problem_of(row: Workload, device: str) -> Problem:
    problem = make_problem(row.shrunk() if device == "cpu" else row, device)
    if row.name not in references:
        references[row.name] = Reference(problem)
    return problem


def release() -> None:
    """Frees a row's tensors for the other workers."""
    problem_of.cache_clear()
    with contextlib.suppress(RuntimeError):  # the next attempt reports a lost context
        torch.cuda.empty_cache()


def is_usable(device: str) -> bool:
    try:
        torch.ones(1, device=device).item()
    except RuntimeError:
        return False
    return True


def step_of(given: argparse.Namespace, problem: Problem, kind: str, peer: str) -> Step | None:
    if peer != OURS:
        return peer_step(problem, kind, peer)
    config = "backward_config" if kind == "train" else "config"
    pins = {"backend": given.template, "arch": given.arch, config: given.config}
    return problem.flashmod_step(kind, pins)


def capture(problem: Problem, step: Step, result: Result) -> Replays:
    """A peer plans on the host, so only flashmod's graph can begin with other lengths."""
    burst = GROUPS[problem.row.group].burst
    if "once_even" not in problem.row.extras or result.peer != OURS:
        return Replays(step, burst)
    with problem.made_even():
        replays = Replays(step, burst)
        replays.graph.replay()
    return replays


def measure(given: argparse.Namespace, problem: Problem, step: Step, result: Result) -> None:
    row = problem.row
    if given.device == "cpu":
        started = time.perf_counter()
        outputs = step()
        microseconds = (time.perf_counter() - started) * 1e6
    else:
        replays = capture(problem, step, result)
        microseconds, outputs = replays.in_bursts(given.rounds), replays.outputs
        if row.name in given.sustained:
            result.sustained = replays.sustained() / problem.layers
    if problem.dropout:  # each timed step has drawn a seed of its own
        dropout.seed_next_call(problem.device)
        outputs = step()
    reference = references[row.name]
    try:
        result.error, result.versus_plain = reference.check(problem, outputs, result.peer == OURS)
    except WrongOutputError as error:
        raise WrongOutputError(f"{error}, in {microseconds / problem.layers:.1f} us") from None
    result.microseconds = microseconds / problem.layers
    result.tflops = reference.flops[result.kind] / result.microseconds / 1e6


def attempt(given: argparse.Namespace, row: Workload, result: Result, timed: bool) -> Result | None:
    """Runs the step once, which compiles it, and then times it if asked. None if there is none."""
    signal.alarm(OTHER_SECONDS)
    try:
        result.device = start(given.device)
        problem = problem_of(row, given.device)
        if not (step := step_of(given, problem, result.kind, result.peer)):
            return None
        if result.peer == OURS and given.device == "cuda":
            signal.alarm(OUR_SECONDS)
        torch.use_deterministic_algorithms("deterministic" in row.extras)
        with flashmod.record_kernels() as kernels:
            step()[-1].sum().item()  # waits, so that a fault is laid at the right door
        if kernels:
            last = kernels[-1]
            result.kernel = f"{last.label} (config {last.config} of {last.config_count})"
        if timed:
            measure(given, problem, step, result)
    except Exception as error:  # noqa: BLE001 (one failure must not stop the others)
        is_refusal = type(error) is flashmod.Error and "NVRTC" not in str(error)
        cause = REFUSED if is_refusal and is_usable(given.device) else type(error).__name__
        result.fault = " ".join(f"{cause}: {error}".split())[:400]
    finally:
        torch.use_deterministic_algorithms(False)
        signal.alarm(0)
    return result
