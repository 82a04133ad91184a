"""Times flashmod beside PyTorch's peers, forward and in training, and checks every timed output.

flashmod's time includes its mask analysis. TFLOP/s counts kept pairs only, at 4 * D flops each
forward, and 14 * D in training.
"""

import argparse
import os
import pathlib
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import torch

import peers
import report
import results
import timing
import workloads
from binding import ROOT, Launch, Training, c
from problems import Problem
from reference import Reference, versus_plain
from results import OURS, Result
from trial import attempt, describe, device_name

HANG_SECONDS = 15
QUICK_ROUNDS = 5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", type=lambda names: names.split(","), default=[], help="workloads or groups")
    add("--pass", dest="kind", choices=[*workloads.PASSES, "all"], default="all")
    add("--peers", choices=["none", "sdpa", "flex", "all"], default="all")
    add("--autotune", action="store_true", help="also autotune Flex, which takes minutes")
    add("--jobs", type=int, default=13, help="processes that compile Flex")
    add("--arch", type=lambda name: int(name.removeprefix("sm_").removesuffix("a")), default=0)
    add("--template", choices=["hopper", "portable"])
    add("--config", type=int, default=0, help="pin flashmod's configuration")
    add(
        "--rounds", type=int, help=f"timed replays: {timing.ROUNDS}, or {QUICK_ROUNDS} without Flex"
    )
    add("--recorded", type=pathlib.Path, help="times for peers that do not run (default: by card)")
    add("-o", "--output", type=pathlib.Path, default=ROOT / "build" / "bench.tsv")
    add("--resume", action="store_true", help="keep the output's rows, and run the rest")
    add("--restarts", type=int, default=3, help="how many GPU faults or hangs to carry on after")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu: small shapes, as a check")
    given = parser.parse_args()
    given.flex = given.peers in ("flex", "all") and given.device == "cuda"
    given.sdpa = given.peers in ("sdpa", "all") and given.device == "cuda"
    if given.rounds is None:
        given.rounds = timing.ROUNDS if given.flex else QUICK_ROUNDS
    if given.rounds < 1 or given.jobs < 1:
        parser.error("--rounds and --jobs must be at least 1")
    try:
        given.rows = workloads.load(
            given.only, workloads.PASSES if given.kind == "all" else [given.kind]
        )
    except ValueError as error:
        parser.error(str(error))
    if given.device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no GPU")
    return given


def restart(given: argparse.Namespace) -> None:
    """A faulted or hung CUDA context is lost for good, so the other rows need a new process."""
    if given.restarts < 1:
        report.show(given.output, given.recorded)
        print("Stopped early, after too many GPU faults; --resume runs the rest.", flush=True)
        os._exit(1)
    again = [*sys.argv, "--resume", f"--restarts={given.restarts - 1}"]
    os.execv(sys.executable, [sys.executable, *again])


def context_is_lost(device: str) -> bool:
    try:
        torch.ones(1, device=device).item()
    except RuntimeError:
        return True
    return False


def choice_of(given: argparse.Namespace) -> dict[str, int]:
    return {
        "backend": c.GPU_BACKENDS[given.template or "auto"],
        "arch": given.arch,
        "config": given.config,
    }


def launch_small(given: argparse.Namespace, problem: Problem) -> tuple[Problem, Launch | Training]:
    small = Problem(problem.row.shrunk(problem.row.head_dim), given.device)
    return small, small.launch(**choice_of(given))


def time_ours(
    given: argparse.Namespace,
    problem: Problem,
    reference: Reference,
    launch: Launch | Training,
    small: Future[tuple[Problem, Launch | Training]] | None,
) -> Result:
    def hung() -> None:
        fault = f"no result after {HANG_SECONDS} s"
        results.record(given.output, Result(*problem.row.key, OURS, fault=fault))
        restart(given)

    watchdog = threading.Timer(HANG_SECONDS, hung)
    watchdog.daemon = True
    watchdog.start()
    result = attempt(problem, reference, OURS, launch, given.rounds)
    if small and not result.fault:
        try:
            shrunk, step = small.result()
            result.versus_plain = versus_plain(shrunk, step())
        except Exception as error:  # noqa: BLE001 (one failure must not stop the others)
            result.fault = describe(error)
    watchdog.cancel()
    info = launch.info
    result.kernel = f"{info.label.decode()} (config {info.config} of {info.config_count})"
    return result


def time_in_process(given: argparse.Namespace, rows: list[workloads.Workload]) -> None:
    problems = [
        Problem(row.shrunk() if given.device == "cpu" else row, given.device) for row in rows
    ]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        launches = [pool.submit(problem.launch, **choice_of(given)) for problem in problems]
        trained = [problem for problem in problems if problem.row.kind == "train"]
        smalls = {problem: pool.submit(launch_small, given, problem) for problem in trained}
        references = [Reference(problem) for problem in problems]
    for problem, reference, launch in zip(problems, references, launches, strict=True):
        for peer, step in peers.sdpa_steps(problem) if given.sdpa else ():
            results.record(given.output, attempt(problem, reference, peer, step, given.rounds))
        if error := launch.exception():
            ours = Result(
                *problem.row.key, OURS, device=device_name(given.device), fault=describe(error)
            )
        else:
            ours = time_ours(given, problem, reference, launch.result(), smalls.get(problem))
        results.record(given.output, ours)
        if ours.fault and context_is_lost(given.device):
            restart(given)


def rows_without(given: argparse.Namespace, peer: str) -> list[workloads.Workload]:
    done = {each.key for each in results.load(given.output) if each.peer == peer}
    return [row for row in given.rows if row.key not in done]


def main() -> bool:
    given = parse_arguments()
    if not (given.resume and given.output.exists()):
        results.start(given.output)
    time_in_process(given, rows_without(given, OURS))
    finished = True
    rows = [row for row in rows_without(given, "flex") if row.extra == "-"]
    if given.flex and rows:
        torch.cuda.empty_cache()
        finished = peers.time_flex(rows, given.jobs, given.autotune, given.rounds, given.output)
    return report.show(given.output, given.recorded) and finished


if __name__ == "__main__":
    sys.exit(not main())
