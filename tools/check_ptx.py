"""Builds mods to PTX, and fails on what ptxas would refuse, get wrong or make slow."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SERIALISED = re.compile(r"wgmma.*seriali[sz]ed", re.IGNORECASE)
# An array that a failed inlining or unrolling left in memory.
ON_THE_STACK = re.compile(r"^\s*\.local .*$", re.MULTILINE)
NEGATION = re.compile(r"neg\.s32\s+(%\w+),|sub\.s32\s+(%\w+), 0,|mul\.lo\.s32\s+(%\w+), %\w+, -1;")
EXTREME = re.compile(r"(min|max)\.s32\s+(%\w+), (%\w+), (%\w+);")


def dropped_negations(kernel: str) -> list[str]:
    """ptxas fuses two signed minima, or maxima, and forgets a negation under the inner one."""
    negated = {name for match in NEGATION.findall(kernel) for name in match}
    extremes = EXTREME.findall(kernel)
    operands = {(kind, operand) for kind, _, *both in extremes for operand in both}
    return [
        f"ptxas would drop the negation under {kind}.s32 {result}"
        for kind, result, *both in extremes
        if negated.intersection(both) and (kind, result) in operands
    ]


def early_loads(kernel: str) -> list[str]:
    """ptxas may move a load of read-only memory above the wait for the kernel that writes it."""
    if "griddepcontrol.wait" in kernel and "ld.global.nc" in kernel:
        return ["an ld.global.nc could move above griddepcontrol.wait"]
    return []


def check(given: argparse.Namespace, path: Path) -> list[str]:
    ptx = path.read_text()
    arch = re.findall(r"^\.target (\w+)", ptx, re.MULTILINE)[0]
    command = [given.ptxas, f"-arch={arch}", str(path), "-o", os.devnull]
    done = subprocess.run(command, capture_output=True, text=True)
    faults = [done.stderr] if done.returncode or SERIALISED.search(done.stderr) else []
    for kernel in ptx.split(".entry"):
        faults += dropped_negations(kernel) + early_loads(kernel)
    return [f"{path.name}: {fault.strip()}" for fault in faults + ON_THE_STACK.findall(ptx)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flashmod")
    parser.add_argument("ptxas")
    parser.add_argument("mods", nargs="+")
    parser.add_argument("--compiler", default="llvm")
    parser.add_argument("--arch", default="sm_90")
    parser.add_argument("--head-dim", default="128")
    parser.add_argument("--features", default="plain")
    parser.add_argument("--config", help="only this configuration of each template")
    given = parser.parse_args()
    targets = ["--arch", given.arch, "--head-dim", given.head_dim, "--features", given.features]
    targets += ["--compiler", given.compiler, *(["--config", given.config] if given.config else [])]
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        for mod in given.mods:
            command = [given.flashmod, "build", mod, *targets, "-o", folder]
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                sys.exit(f"{mod}: {done.stderr}")
        paths = sorted(Path(folder).glob("*.ptx"))
        outcomes = pool.map(lambda path: check(given, path), paths)
        faults = [fault for found in outcomes for fault in found]
    print(*faults, f"{len(paths)} kernels compiled, {len(faults)} faults", sep="\n")
    sys.exit(bool(faults) or not paths)


if __name__ == "__main__":
    main()
