"""Times flashmod beside its peers, forward and in training, and checks every timed output.

flashmod's time includes its mask analysis. TFLOP/s counts kept pairs only, at 4 * D flops each
forward, and 14 * D in training.
"""

import argparse
import os
import pathlib
import sys
import time

import report
import results
import workers
import workloads
from results import OURS

SDPA = ["cudnn", "sdpa_fa2", "sdpa_efficient"]
FLEX = ["flex", "flex_tma", "flex_128x128", "flex_64x64", "flex_64", "flex_fa4"]
PEERS = {
    "none": [],
    "cudnn": ["cudnn"],
    "sdpa": SDPA,
    "flex": FLEX,
    "autotune": ["flex_autotune"],
    "fa4": ["fa4"],
    "flashinfer": ["flashinfer"],
    "all": [*SDPA, *FLEX, "fa4", "flashinfer"],
}


def names(text: str) -> list[str]:
    return text.split(",")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", type=names, default=[], help="workloads or groups")
    add("--pass", dest="kind", choices=[*workloads.PASSES, "all"], default="all")
    add("--peers", type=names, default=["all"], help=f"some of {', '.join(PEERS)}")
    add("--sustained", type=names, default=[], help="workloads or groups to time without rests too")
    add("--rounds", type=int, default=5, help="the most bursts to time")
    add("--jobs", type=int, default=min(len(os.sched_getaffinity(0)), 15), help="worker processes")
    add("--arch", type=lambda name: int(name.removeprefix("sm_").removesuffix("a")), default=0)
    add("--template", default="auto", help="pin flashmod's template")
    add(
        "--config", type=int, default=0, help="pin its configuration; in training, the backward one"
    )
    add("--recorded", type=pathlib.Path, help="times for peers that do not run (default: by card)")
    add("-o", "--output", type=pathlib.Path, default=pathlib.Path("build/bench.tsv"))
    add("--resume", action="store_true", help="keep the output's rows, and run the rest")
    add("--restarts", type=int, default=2, help="GPU faults or hangs that each worker outlives")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu: small shapes, as a check")
    given = parser.parse_args()
    if given.rounds < 1 or given.jobs < 1 or given.restarts < 0:
        parser.error("--rounds and --jobs must be at least 1, and --restarts at least 0")
    if unknown := set(given.peers) - set(PEERS):
        parser.error(f"no such peers: {', '.join(sorted(unknown))}")
    passes = workloads.PASSES if given.kind == "all" else [given.kind]
    try:
        given.rows = workloads.load(given.only, passes)
        given.sustained = [row.name for row in workloads.load(given.sustained) if given.sustained]
    except ValueError as error:
        parser.error(str(error))
    chosen = [peer for name in given.peers for peer in PEERS[name] if given.device == "cuda"]
    given.peers = list(dict.fromkeys([OURS, *chosen]))
    return given


def main() -> bool:
    given, started = parse_arguments(), time.monotonic()
    if not (given.resume and given.output.exists()):
        results.start(given.output)
    done = {(*each.key, each.peer) for each in results.load(given.output)}
    wanted = {
        row: [
            (kind, peer)
            for kind in row.passes
            for peer in given.peers
            if (row.name, kind, peer) not in done
        ]
        for row in given.rows
    }
    workers.run_all(given, {row: figures for row, figures in wanted.items() if figures})
    print(f"Finished in {time.monotonic() - started:.0f} s.", file=sys.stderr, flush=True)
    return report.show(given.output, given.recorded)


if __name__ == "__main__":
    sys.exit(not main())
