"""Runs the mods and commands in the manual, compiles its C, and follows its links.

A ```python block is a mod, saved under the name that its first line gives. A ```text block after a
```sh block holds lines that the commands must print. tests/python runs the PyTorch.
"""

import argparse
import os
import pathlib
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import numpy

ROOT = pathlib.Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
IS_PYTORCH = re.compile(r"^(import|from) flashmod", re.MULTILINE)
NEEDS_A_GPU = re.compile(r"error: .*(needs a GPU|no CUDA driver)")
# What the fragments of C take for granted.
CONTEXT = """
#include <stdio.h>
#include <flashmod.h>
#include "window.h"
fm_runtime *runtime; fm_mod *mod; fm_kernel *kernel; fm_call call, prefix, suffix;
fm_tensor q, k, v, out, dout, dq, dk, dv, table, dtable, cos_table, sin_table;
int32_t sequences, longest_prompt, *token_starts, *cache_lengths;
const char *text; uint64_t seed, step; size_t size; void *stream, *bytes;
"""


def execute(command: list[str], text: str = "") -> tuple[bool, str]:
    done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=300)
    return done.returncode == 0, done.stdout + done.stderr


def check_mod(source: str, page: pathlib.Path, flashmod: str) -> Iterator[str]:
    named = re.match(r"# (\w+\.mod)", source)
    path = pathlib.Path(named[1] if named else "unnamed.mod")
    path.write_text(source)
    passed, output = execute([flashmod, "check", str(path)])
    if not passed and not (output and output in page.read_text()):  # a page may show a mistake
        yield output


def check_commands(script: str, shown: str, flashmod: str) -> Iterator[str]:
    printed = []
    for line in script.replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True) or [""]
        if program not in ("flashmod", "build/flashmod") or "..." in arguments:
            continue
        if arguments[0] == "build":
            arguments.append("--config=1")  # every configuration would take minutes
        passed, output = execute([flashmod, *arguments])
        printed += output.splitlines()
        if not (passed or "error:" in shown or NEEDS_A_GPU.search(output)):
            yield f"{line}\n{output}"
    if missing := [line for line in shown.splitlines() if line not in printed]:
        yield "\n".join(["these lines were not printed:", *missing, "by:", script])


def check_c(source: str) -> Iterator[str]:
    body = re.sub(r"^#include.*", "", source, flags=re.MULTILINE)
    defines_functions = re.search(r"^\w.*\) \{$", source, re.MULTILINE)
    unit = source if defines_functions else f"{CONTEXT}void fragment(void) {{\n{body}}}\n"
    flags = ["-std=c11", "-Wall", "-Wno-unused", "-Werror", f"-I{ROOT}/include", "-Iout"]
    passed, output = execute(["cc", *flags, "-fsyntax-only", "-xc", "-"], unit)
    if not passed:
        yield output


def anchors(page: pathlib.Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def check_links(page: pathlib.Path) -> Iterator[str]:
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield f"{link} leads nowhere"


def check_page(page: pathlib.Path, flashmod: str) -> Iterator[str]:
    yield from check_links(page)
    for language, code, shown in BLOCK.findall(page.read_text()):
        if (
            language == "python"
            and not page.name.startswith("pytorch")
            and not IS_PYTORCH.search(code)
        ):
            yield from check_mod(code, page, flashmod)
        elif language == "sh":
            yield from check_commands(code, shown, flashmod)
        elif language == "c":
            yield from check_c(code)


def write_inputs() -> None:
    """What the pages take for granted: the examples, and a folder of a user's tensors."""
    pathlib.Path("examples").symlink_to(ROOT / "examples")
    pathlib.Path("data").mkdir()
    for name in "qkv":
        numpy.save(f"data/{name}.npy", numpy.ones((1, 2, 40, 64), numpy.float32))
    numpy.save("data/doc.npy", numpy.arange(40) // 9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flashmod", type=os.path.abspath)
    flashmod = parser.parse_args().flashmod
    # By name, so that ahead-of-time.md has built its pair before any fragment includes it.
    pages = [*sorted(ROOT.glob("docs/*.md")), ROOT / "README.md"]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["FLASHMOD_CACHE_DIR"] = f"{folder}/cache"
        write_inputs()
        faults = [f"{page.name}: {fault}" for page in pages for fault in check_page(page, flashmod)]
    print(*faults, f"{len(pages)} pages checked, {len(faults)} faults", sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
