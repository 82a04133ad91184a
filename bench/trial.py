"""One contestant on one problem: timed, checked, and recorded whatever happens."""

import torch

from problems import Problem
from reference import Reference
from results import Result
from timing import Step, measure


def device_name(device: str) -> str:
    return torch.cuda.get_device_name() if device == "cuda" else device


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:400]


def attempt(problem: Problem, reference: Reference, peer: str, step: Step, rounds: int) -> Result:
    result = Result(*problem.row.key, peer, device=device_name(problem.q.device.type))
    try:
        result.microseconds, outputs = measure(step, rounds)
        result.tflops = problem.flops / result.microseconds / 1e6
        result.error = reference.check(outputs, peer)
    except Exception as error:  # noqa: BLE001 (one failure must not stop the others)
        result.fault = describe(error)
    return result
