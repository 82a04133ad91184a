"""Describes what a release promises, a fact to a line: records.py LIBRARY FOLDER"""

import hashlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# What a bundle's kernels and a later library must agree on: all of these files, or a part.
KERNEL_INTERFACE = {
    "recipe.h": ".*",
    "arguments.h": ".*",
    "backward_arguments.h": ".*",
    "merge_arguments.h": ".*",
    "scope.h": "typedef union fm_word.*? fm_word;",
}


def output_of(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def without_comments(text):
    return re.sub(r"/\*.*?\*/|//[^\n]*", " ", text, flags=re.DOTALL)


def signatures(code):
    """Without the parameters' names, which may change."""
    pattern = r"^(?:FM_API|typedef) ([\w *]+\bfm_\w+)\(([^)]*)\);"
    for head, parameters in re.findall(pattern, code, re.MULTILINE):
        types = [
            re.sub(r"(?<=[ *])\w+$", "", each.strip()).strip() for each in parameters.split(",")
        ]
        yield f"function {head}({', '.join(types)})"


def fields(body):
    """Gives each name with its type. A reserved field may be put to use."""
    for declaration in body.split(";")[:-1]:
        base, declarators = re.fullmatch(
            r"\s*((?:const )?\w+) (.*)", declaration, re.DOTALL
        ).groups()
        for declarator in declarators.split(","):
            before, name, after = re.fullmatch(r"(.*?)(\w+)(\[\w+\])?", declarator.strip()).groups(
                ""
            )
            if name != "reserved":
                yield name, f"{base} {before}".strip() + after


def measures(header):
    """Gives the start of each line, and the C expression whose value ends it."""
    code = without_comments(header)
    for name in re.findall(r"\b(FM_\w+) =", code) + re.findall(r"#define (FM_\w+) [(\d]", code):
        yield f"constant {name} is", name
    for body, struct in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", code, re.DOTALL):
        for name, kind in fields(body):
            yield f"field {struct}.{name} is {kind} at", f"offsetof({struct}, {name})"
    for struct in re.findall(r"never changes\. \*/\ntypedef struct (\w+)", header):
        yield f"size of {struct} is", f"sizeof({struct})"


def abi(library, header=ROOT / "include/flashmod.h"):
    text = header.read_text()
    prints = "".join(f'printf("{line} %ld\\n", (long){value});\n' for line, value in measures(text))
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "measure.c"), Path(folder, "measure")
        source.write_text(
            f'#include <stdio.h>\n#include "{header}"\nint main(void) {{\n{prints}}}\n'
        )
        output_of(*shlex.split(os.environ.get("CC", "cc")), source, "-o", program)
        measured = output_of(program).splitlines()
    symbols = sorted(re.findall(r" T (fm_\w+)", output_of("nm", "-D", library)))
    return [f"symbol {name}" for name in symbols] + [*signatures(without_comments(text)), *measured]


def kernel_interface(templates=ROOT / "templates/abi"):
    """The recipe version, and then a digest of each file that ignores comments and spacing."""
    version = re.search(r"#define FM_RECIPE_VERSION (\d+)", (templates / "recipe.h").read_text())
    lines = [f"recipe version {version[1]}"]
    for name, part in KERNEL_INTERFACE.items():
        code = re.search(part, without_comments((templates / name).read_text()), re.DOTALL)[0]
        tokens = " ".join(re.findall(r"\w+|[^\s\\]", code))
        lines.append(f"{name} {hashlib.sha256(tokens.encode()).hexdigest()}")
    return lines


if __name__ == "__main__":
    library, folder = map(Path, sys.argv[1:])
    (folder / "abi.txt").write_text("\n".join(abi(library)) + "\n")
    (folder / "kernel-interface.txt").write_text("\n".join(kernel_interface()) + "\n")
