"""Runs groups of GPU test cases under each of compute-sanitizer's tools, side by side."""

import argparse
import contextlib
import itertools
import os
import pathlib
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from run_tests import describe, tally_cmocka

TOOLS = ("racecheck", "memcheck", "synccheck")
GROUPS = [
    f"{template}_{kind}"
    for template in ("default", "portable")
    for kind in ("backward", "forward", "decode", "serving", "quantised")
]
SHOWN_LINES = 12


def run(command: list[str], cases: str, log: pathlib.Path, seconds: float) -> int | None:
    """Gives the exit status, or None after a timeout."""
    environment = os.environ | {"FLASHMOD_TEST_ONLY": cases}
    if "--tool=synccheck" not in command:
        environment["FLASHMOD_RACECHECK"] = "1"
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, stdout=output, stderr=output, env=environment, start_new_session=True
        ) as process,
    ):
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:  # the sanitizer's child would outlive it
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def check(given: argparse.Namespace, tool: str, group: str) -> bool:
    log = given.logs / f"{tool}-{group}.log"
    # The library checks every driver call itself, and expects some to fail.
    options = ["--error-exitcode=1", "--report-api-errors=no", "--print-limit=20"]
    start = time.monotonic()
    command = [given.sanitizer, f"--tool={tool}", *options, str(given.program.absolute())]
    status = run(command, f"{group}_*", log, given.timeout)
    output = log.read_text(errors="replace")
    tally = tally_cmocka(output)
    summaries = re.findall(r"^=+ \w+ SUMMARY: (.*)", output, re.MULTILINE)
    clean = status == 0 and tally["passed"] > 0 and bool(summaries)
    verdict = "ok" if clean else "TIMEOUT" if status is None else "FAILED"
    lines = [
        f"{tool:9} {group:17} {verdict:7} {time.monotonic() - start:4.0f} s  "
        f"{describe(tally)}; {summaries[0] if summaries else 'no summary'}"
    ]
    if not clean:
        findings = [
            line for line in output.splitlines() if not re.match(r"\[|compiling|.*Host Frame", line)
        ]
        lines += [f"    {line[:160]}" for line in findings[:SHOWN_LINES]]
    print("\n".join(lines) + "\n", end="", flush=True)
    return clean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=pathlib.Path)
    parser.add_argument("--logs", type=pathlib.Path, required=True, help="gets a file for each run")
    parser.add_argument("--tools", nargs="+", default=TOOLS)
    parser.add_argument("--groups", nargs="+", default=GROUPS)
    parser.add_argument("--timeout", type=float, default=40, help="seconds for each run")
    given = parser.parse_args()
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    given.sanitizer = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:{toolkit}/bin")
    if not given.sanitizer:
        sys.exit("compute-sanitizer is neither on the PATH nor in the CUDA toolkit")
    given.logs.mkdir(parents=True, exist_ok=True)
    os.environ.update(FLASHMOD_REQUIRE_GPU="1", FLASHMOD_TEST_NO_GUARDS="1")
    runs = list(itertools.product(given.tools, given.groups))
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(len(runs)) as pool:
        os.environ.setdefault("FLASHMOD_CACHE_DIR", cache)
        log = given.logs / "plain.log"  # this run compiles for all the others
        status = run([str(given.program.absolute())], "*", log, given.timeout)
        if status != 0:
            print(f"without a sanitizer: FAILED\n{log.read_text(errors='replace')[-1000:]}")
        results = list(pool.map(lambda each: check(given, *each), runs))
    print(f"{sum(results)} of {len(results)} runs are clean; their logs are in {given.logs}")
    sys.exit(status != 0 or not all(results))


if __name__ == "__main__":
    main()
