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


def printed(includes, values, *flags):
    """Gives each line, ended by the value of its C expression."""
    prints = "".join(f'printf("{line} %ld\\n", (long)({value}));\n' for line, value in values)
    heads = "".join(f'#include "{header}"\n' for header in includes)
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "measure.c"), Path(folder, "measure")
        source.write_text(
            f"#include <stddef.h>\n#include <stdio.h>\n{heads}int main(void) {{\n{prints}}}\n"
        )
        output_of(*shlex.split(os.environ.get("CC", "cc")), *flags, source, "-o", program)
        return output_of(program).splitlines()


def abi(library, header=ROOT / "include/flashmod.h"):
    text = header.read_text()
    symbols = sorted(re.findall(r" T (fm_\w+)", output_of("nm", "-D", library)))
    return [
        *(f"symbol {name}" for name in symbols),
        *signatures(without_comments(text)),
        *printed([header], measures(text)),
    ]


def digest(header):
    """Ignores comments and spacing. Of scope.h, kernels share only fm_word with the host."""
    part = "typedef union fm_word.*? fm_word;" if header.name == "scope.h" else ".*"
    code = re.search(part, without_comments(header.read_text()), re.DOTALL)[0]
    tokens = " ".join(re.findall(r"\w+|[^\s\\]", code))
    return f"{header.name} {hashlib.sha256(tokens.encode()).hexdigest()}"


if __name__ == "__main__":
    library, folder = map(Path, sys.argv[1:])
    (folder / "abi.txt").write_text("\n".join(abi(library)) + "\n")
    headers = sorted(folder.with_name(f"{folder.name}-kernels").glob("*.h"))
    (folder / "kernel-interface.txt").write_text("".join(f"{digest(h)}\n" for h in headers))
