"""Compares what a release's kernels and today's host must agree on: the headers of templates/abi.

Fields are matched by place, so they may be renamed. One that keeps its name must keep its place.
"""

import re
import tempfile
from pathlib import Path

from records import ROOT, printed, without_comments

LAUNCH_CONFIG = "the stored launch config"
WALK = "fm_forward_args"
SCALARS = {"float": "float", "double": "float"}

# A constant's name in an earlier release, and its name today.
RENAMED = {
    "FM_SLAB_ROWS": "FM_WARP_TILE_ROWS",
    "FM_RECIPE_VERSION": "FM_KERNEL_ABI_VERSION",
    "FM_SUM_COLUMNS": "FM_ACCUM_COLUMNS",
    "FM_SUM_BYTES": "FM_ACCUM_BYTES",
}
HOST_ONLY = {"FM_MAX_CONFIGS"}


def members(body):
    """Gives each one's type, its name, and whether it is an array."""
    for declaration in body.split(";")[:-1]:
        base, declarators = re.fullmatch(
            r"\s*(.*?)\s*(\**\w+(?:\[[^]]*\])?\s*(?:,.*)?)", declaration, re.DOTALL
        ).groups()
        for declarator in declarators.split(","):
            stars, name, size = re.match(r"\s*(\**)(\w+)(\[)?", declarator).groups()
            yield "pointer" if stars else base, name, bool(size)


class Layout:
    """`fields` has {path: (place, size, kind)} for each struct, and `constants` has values."""

    def __init__(self, folder):
        headers = sorted(folder.glob("*.h"))
        code = without_comments("".join(h.read_text() for h in headers if h.name != "scope.h"))
        word = re.search(
            r"typedef union fm_word.*? fm_word;", (folder / "scope.h").read_text(), re.S
        )
        pattern = r"typedef (?:struct|union) [^{;]*\{(.*?)\} (\w+);"
        self.structs = {
            name: list(members(body))
            for body, name in re.findall(pattern, code + without_comments(word[0]), re.DOTALL)
        }
        leaves = {name: dict(self.leaves(name)) for name in self.structs}
        found = self.measure(headers, [*self.questions(leaves), *constants(code)])
        self.constants = {name: value for name, value in found.items() if name.startswith("FM_")}
        self.sizes = {name: found[name] for name in leaves}
        self.fields = {
            name: {
                path: (found[f"{name}.{path}@"], found[f"{name}.{path}"], kind)
                for path, kind in paths.items()
            }
            for name, paths in leaves.items()
        }
        self.store_launch_config(code)
        for name, parts in self.structs.items():
            if parts[0][0] == WALK:
                self.separate_parts(name)

    def leaves(self, struct):
        for kind, name, is_array in self.structs[struct]:
            first = f"{name}[0]" if is_array else name
            if is_array:
                yield name, "array"
            if kind in self.structs:
                yield from ((f"{first}.{path}", leaf) for path, leaf in self.leaves(kind))
            elif name != "reserved":
                yield first, kind if kind == "pointer" else SCALARS.get(kind, "integer")

    @staticmethod
    def questions(leaves):
        for name, paths in leaves.items():
            yield name, f"sizeof({name})"
            for path in paths:
                yield f"{name}.{path}@", f"offsetof({name}, {path})"
                yield f"{name}.{path}", f"sizeof((({name} *)0)->{path})"

    @staticmethod
    def measure(headers, questions):
        with tempfile.TemporaryDirectory() as root:
            # Releases differ in the folder that their includes name.
            for folder in (Path(root, "templates"), Path(root, "templates/abi")):
                folder.mkdir()
                for header in headers:
                    (folder / header.name).symlink_to(header)
            lines = printed(headers, questions, f"-I{root}", f"-I{ROOT}", f"-I{ROOT}/include")
        return {line.rpartition(" ")[0]: int(line.rpartition(" ")[2]) for line in lines}

    def store_launch_config(self, code):
        """A bundle holds it as a list of ints. In 0.1.0 that was the struct itself."""
        stored = re.search(r"#define FM_STORED_FIELDS\(X\)((?:.*\\\n)*.*)", code)
        fields = self.fields.pop("fm_launch_config" if stored else "fm_recipe")
        self.fields.pop("fm_kernel_spec", None)
        order = re.findall(r"X\(([\w.]+)\)", stored[1]) if stored else []
        if stored:
            placed, at = {}, 0
            for name in order:
                own = {p: field for p, field in fields.items() if f"{p}.".startswith(f"{name}.")}
                placed |= {p.removeprefix("spec."): (at, *field[1:]) for p, field in own.items()}
                at += max(size for _, size, _ in own.values())
            fields = placed
        self.fields[LAUNCH_CONFIG] = fields

    def separate_parts(self, name):
        """fm_args_as_built lets such a struct grow in two places: at the end of its first member,
        and before any array that ends it."""
        _, last, is_array = self.structs[name][-1]
        tail = self.fields[name][last][0] if is_array else self.sizes[name]
        starts = (("tail", tail), ("own", self.sizes[WALK]), ("first", 0))
        for path, (at, *rest) in self.fields[name].items():
            part, start = next(each for each in starts if at >= each[1])
            self.fields[name][path] = (f"{part}+{at - start}", *rest)


def constants(code):
    for name in re.findall(r"\b(FM_\w+) = ", code) + re.findall(r"#define (FM_\w+) [(\d]", code):
        yield name, name
    for name, parameters in re.findall(r"#define (FM_\w+)\(([a-z_, ]+)\) [(\d]", code):
        for values in ((200, 1), (0, 0)) if "set" not in parameters else ():
            call = f"{name}({','.join(map(str, values[: parameters.count(',') + 1]))})"
            yield call, call


def breaks(old, new):
    """What would lead the old release's kernels astray, a line each."""
    nested = {kind for parts in old.structs.values() for kind, _, _ in parts}
    for struct, fields in old.fields.items():
        if struct not in new.fields:
            if struct not in nested:
                yield f"{struct} is gone"
            continue
        for path, field in fields.items():
            today = new.fields[struct]
            if field != today.get(path, field) or field not in today.values():
                yield f"{struct}: {path} is no longer {field}"
        grows = struct == LAUNCH_CONFIG or struct.endswith(("_args", "_maps"))
        if not grows and old.sizes[struct] != new.sizes[struct]:
            yield f"{struct} no longer has {old.sizes[struct]} bytes"
    for name, value in old.constants.items():
        today = re.sub(r"^\w+", lambda found: RENAMED.get(found[0], found[0]), name)
        # A kernel addresses its part of a workspace by its own sizes, so more room is harmless.
        has_more_room = "_BYTES(" in name and new.constants.get(today, 0) > value
        if name not in HOST_ONLY and new.constants.get(today) != value and not has_more_room:
            yield f"{name} is no longer {value}"
