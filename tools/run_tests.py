"""Runs cmocka programs and unittest scripts side by side, and ends with one line of totals."""

import argparse
import collections
import os
import pathlib
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

Tally = collections.Counter[str]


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


def run(program: pathlib.Path, stream: bool) -> Tally:
    is_script = program.suffix == ".py"
    command = [sys.executable, str(program)] if is_script else [str(program.absolute())]
    lines = []
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        for line in process.stdout or ():
            lines.append(line)
            if stream and not line.startswith("[       OK ]"):
                print(f"{program.stem}: {line}", end="", flush=True)
    output = "".join(lines)
    tally = tally_unittest(output) if is_script else tally_cmocka(output)
    if process.returncode or not tally.total():
        tally["failed"] = max(tally["failed"], 1)
    details = output if tally["failed"] and not stream else ""
    status = f" (exit status {process.returncode})" if process.returncode else ""
    print(f"{details}{program}: {describe(tally)}{status}\n", end="", flush=True)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=pathlib.Path, required=True, help="holds the command")
    parser.add_argument("--stream", action="store_true", help="print output as it comes")
    parser.add_argument("programs", type=pathlib.Path, nargs="+")
    given = parser.parse_args()
    build = given.build.resolve()
    search_path = [str(build / "python"), os.environ.get("PYTHONPATH", "")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    os.environ["FLASHMOD_BUILD"] = str(build)
    os.environ.pop("CMOCKA_MESSAGE_OUTPUT", None)
    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(os.cpu_count()) as pool:
        os.environ.setdefault("FLASHMOD_CACHE_DIR", cache)  # leaves the user's own cache alone
        tally = sum(pool.map(lambda program: run(program, given.stream), given.programs), Tally())
    print(describe(tally))
    sys.exit(tally["failed"] > 0)


if __name__ == "__main__":
    main()
