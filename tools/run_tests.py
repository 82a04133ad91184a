"""Runs cmocka programs and unittest scripts side by side, and ends with one line of totals."""

import argparse
import collections
import contextlib
import itertools
import os
import pathlib
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

NO_MATCH = 5  # the exit status of a program in which FLASHMOD_TEST_ONLY matches no case
Tally = collections.Counter[str]
KEPT_SECONDS = 3 * 24 * 3600


def total(pattern: str, output: str) -> int:
    return sum(map(int, re.findall(pattern, output, re.MULTILINE)))


def tally_cmocka(output: str) -> Tally:
    """A test that started, and neither passed nor was skipped, has failed or crashed."""
    passed = output.count("[       OK ]")
    skipped = total(r"^\[  SKIPPED \] .*?(\d+) test\(s\)", output)
    return Tally(
        passed=passed, skipped=skipped, failed=output.count("[ RUN      ]") - passed - skipped
    )


def tally_unittest(output: str) -> Tally:
    ran = total(r"^Ran (\d+) tests? in", output)
    skipped = total(r"^(?:OK|FAILED) .*skipped=(\d+)", output)
    failed = len(set(re.findall(r"^(?:FAIL|ERROR): (\w+ \(\S+\))", output, re.MULTILINE)))
    return Tally(passed=ran - failed - skipped, skipped=skipped, failed=failed)


def describe(tally: Tally) -> str:
    return ", ".join(f"{tally[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped"))


def run(program: pathlib.Path, shard: int, stream: bool) -> Tally:
    is_script = program.suffix == ".py"
    command = [sys.executable, str(program)] if is_script else [str(program.absolute())]
    lines, environment = [], os.environ | {"FLASHMOD_TEST_SHARD": str(shard)}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        for line in process.stdout or ():
            lines.append(line)
            if stream and not line.startswith("[       OK ]"):
                print(f"{program.stem}: {line}", end="", flush=True)
        _, ending, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(ending)
    output = "".join(lines)
    tally = tally_unittest(output) if is_script else tally_cmocka(output)
    may_be_empty = not is_script and (shard > 1 or os.environ.get("FLASHMOD_TEST_ONLY"))
    if process.returncode == NO_MATCH and may_be_empty and not tally["failed"]:
        return tally
    tally["matched"] = total(r"^FLASHMOD_TEST_ONLY=.* matches (\d+) cases", output)
    if process.returncode or not tally.total():
        tally["failed"] = max(tally["failed"], 1)
    details = output if tally["failed"] and not stream else ""
    status = f" (exit status {process.returncode})" if process.returncode else ""
    cost = f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU"
    print(f"{details}{program}: {describe(tally)}{status}, {cost}\n", end="", flush=True)
    return tally


def share_cache(build: pathlib.Path) -> None:
    """Uses the Makefile's folder for compiled kernels, and clears out the long unused ones."""
    cache = pathlib.Path(os.environ.get("FLASHMOD_TEST_CACHE", build / "cache")).absolute()
    os.environ["FLASHMOD_TEST_CACHE"] = str(cache)
    os.environ.setdefault("FLASHMOD_CACHE_DIR", str(cache / "kernels"))
    for path in cache.glob("emulated/*.*"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > KEPT_SECONDS:
                path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=pathlib.Path, required=True, help="holds the command")
    parser.add_argument("--stream", action="store_true", help="print output as it comes")
    # NVRTC's front end takes one kernel at a time, so a program's threads cannot fill many cores.
    parser.add_argument("--shards", type=int, default=1, help="processes for each GPU test program")
    parser.add_argument("programs", type=pathlib.Path, nargs="+")
    given = parser.parse_args()
    build = given.build.resolve()
    search_path = [str(build / "python"), os.environ.get("PYTHONPATH", "")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    os.environ["FLASHMOD_BUILD"] = str(build)
    os.environ.pop("CMOCKA_MESSAGE_OUTPUT", None)
    os.environ["FLASHMOD_TEST_SHARDS"] = str(given.shards)
    share_cache(build)
    jobs = itertools.product(given.programs, range(1, given.shards + 1))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        tally = sum(pool.map(lambda job: run(job[0], job[1], given.stream), jobs), Tally())
    if os.environ.get("FLASHMOD_TEST_ONLY") and not tally["matched"]:
        sys.exit(f"FLASHMOD_TEST_ONLY={os.environ['FLASHMOD_TEST_ONLY']} matches no case")
    print(describe(tally))
    sys.exit(tally["failed"] > 0)


if __name__ == "__main__":
    main()
