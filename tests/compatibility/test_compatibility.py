"""Today's library keeps what each recorded release promised. See docs/compatibility.md."""

import re
import shutil
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "cli"))
import records

from command import BUILD, ROOT, CommandTest

BUILD = BUILD.resolve()
LIBRARY = BUILD / "libflashmod.so"
HEADER = ROOT / "include/flashmod.h"
VERSION = re.search(r'#define FM_VERSION "(.*)"', HEADER.read_text())[1]
RELEASES = sorted(path.parent for path in Path(__file__).resolve().parent.glob("*/abi.txt"))


def recorded(release, name):
    return (release / name).read_text().splitlines()


def lost(promised, kept):
    return [line for line in promised if line not in kept]


def shares_recipes(release):
    return recorded(release, "kernel-interface.txt")[0] == records.kernel_interface()[0]


class PromisesTest(CommandTest):
    def test_this_version_is_recorded(self):
        current = [release.name for release in RELEASES if shares_recipes(release)]
        self.assertIn(VERSION, current, "run `make compatibility-records`")

    def test_the_abi_only_grows(self):
        today = records.abi(LIBRARY)
        for release in RELEASES:
            self.assertEqual(lost(recorded(release, "abi.txt"), today), [], release.name)

    def test_kernel_arguments_change_only_with_the_recipe_version(self):
        for release in filter(shares_recipes, RELEASES):
            self.assertEqual(
                lost(recorded(release, "kernel-interface.txt"), records.kernel_interface()),
                [],
                f"these would break the bundles of {release.name}: raise FM_RECIPE_VERSION if that "
                "is released, and run `make compatibility-records`",
            )

    def run_client(self, header, release):
        self.environment["LD_LIBRARY_PATH"] = str(BUILD / "tests/aot")
        client = BUILD / f"tests/compatibility/client-{header}"
        origin = "bundle" if shares_recipes(release) else "jit"
        said = self.execute(client, release / "sample.fmb", origin).stdout
        for kernel in ("fm_plan_mask", "fm_forward", "fm_backward", "fm_merge_parts"):
            self.assertIn(f"launch {kernel} of cubin", said)

    def test_old_programs_run_with_their_bundles(self):
        for release in RELEASES:
            self.run_client(release.name, release)

    def test_the_program_still_builds(self):
        self.run_client("today", Path(__file__).resolve().parent / VERSION)


class RecordsTest(CommandTest):
    """The records notice a break, and only a break."""

    def edited(self, path, old, new):
        text = path.read_text()
        self.assertIn(old, text)
        copy = self.folder / path.name
        copy.write_text(text.replace(old, new, 1))
        return copy

    def test_of_the_abi(self):
        today = records.abi(LIBRARY)
        for old, new, breaks in (
            ("FM_F16 = 2", "FM_F16 = 12", True),
            ("  void *stream; ", "  void *added, *stream; ", True),
            ("float scale; ", "int32_t scale; ", True),
            ("} fm_extent;", "int64_t added;\n} fm_extent;", True),
            ("fm_launch(fm_kernel *kernel,", "fm_launch(fm_mod *kernel,", True),
            ("fm_launch(fm_kernel *kernel,", "fm_launch(fm_kernel *renamed,", False),
            ("} fm_call;", "int64_t added;\n} fm_call;", False),
        ):
            changed = records.abi(LIBRARY, self.edited(HEADER, old, new))
            self.assertEqual(bool(lost(today, changed)), breaks, new)

    def test_of_the_kernel_interface(self):
        for name, old, new, breaks in (
            ("arguments.h", "} fm_view;", "int added; } fm_view;", True),
            ("recipe.h", "} fm_recipe;", "int added; } fm_recipe;", True),
            ("arguments.h", "} fm_view;", "/* A remark. */\n}  fm_view;", False),
        ):
            shutil.copytree(ROOT / "templates/abi", self.folder, dirs_exist_ok=True)
            self.edited(ROOT / "templates/abi" / name, old, new)
            changed = records.kernel_interface(self.folder)
            self.assertEqual(changed != records.kernel_interface(), breaks, new)


if __name__ == "__main__":
    unittest.main()
