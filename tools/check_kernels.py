"""Compiles mods to cubins in every configuration, and fails on what would make them slow."""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

# Spills and stack show as byte counts in the compiler's log; serialised wgmma is only a remark.
SLOW = re.compile(r"\b[1-9]\d* bytes spill|wgmma.*seriali[sz]ed", re.IGNORECASE)
STACK = re.compile(r"\b([1-9]\d*) bytes (?:stack|cumulative)")


def check(given: argparse.Namespace, mod: str, arch: str, head_dim: str) -> tuple[int, list[str]]:
    """The number of kernels compiled, and their faults."""
    command = [given.flashmod, "emit", mod, "--arch", arch, "--head-dim", head_dim]
    command += ["--dtype", given.dtype, *given.options.split()]
    command += (
        ["--config", given.config, "--format", "cuda"] if given.config else ["--list-configs"]
    )
    done = subprocess.run([*command, "--verbose"], capture_output=True, text=True)
    logs = done.stderr.split("flashmod: note: ")[1:]
    if done.returncode or not logs:
        return 0, [f"{mod} for {arch} at head dim {head_dim}: {done.stderr}"]
    faults = []
    for log in [] if given.allow_slow else logs:
        label = log.partition(",")[0]
        if "bytes spill stores" not in log:
            faults.append(f"{mod}, {label}: the compiler's log does not report spills")
        # An fp8 kernel may keep half of each of its sums in local memory, on purpose.
        most_stack = int(head_dim) if "e4m3>" in label and "widened" not in label else 0
        for line in log.splitlines():
            if SLOW.search(line) or any(int(size) > most_stack for size in STACK.findall(line)):
                faults.append(f"{mod}, {label}: {line}")
    return len(logs), faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flashmod")
    parser.add_argument("mods", nargs="+")
    parser.add_argument("--arch", default="sm_90")
    parser.add_argument("--head-dim", default="64,128,256")
    parser.add_argument("--dtype", default="bf16")
    parser.add_argument("--options", default="", help="more options for `flashmod emit`")
    parser.add_argument("--config", help="only this configuration, by its number or its name")
    parser.add_argument(
        "--first", dest="config", action="store_const", const="1", help="--config 1"
    )
    parser.add_argument("--allow-slow", action="store_true", help="only require that they compile")
    parser.add_argument(
        "--sample", action="store_true", help="give each mod one head dim on each architecture"
    )
    given = parser.parse_args()
    head_dims = given.head_dim.split(",")
    pairs = itertools.product(enumerate(given.mods), enumerate(given.arch.split(",")))
    jobs = [
        (mod, arch, head_dim)
        for (i, mod), (j, arch) in pairs
        for head_dim in ([head_dims[(i + j) % len(head_dims)]] if given.sample else head_dims)
    ]
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(os.cpu_count()) as pool:
        os.environ["FLASHMOD_CACHE_DIR"] = cache
        outcomes = list(pool.map(lambda job: check(given, *job), jobs))
    faults = [fault for _, found in outcomes for fault in found]
    count = sum(count for count, _ in outcomes)
    print(*faults, f"{count} kernels compiled, {len(faults)} faults", sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
