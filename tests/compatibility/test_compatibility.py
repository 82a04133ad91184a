"""Today's library keeps what each recorded release promised. See docs/compatibility.md."""

import shutil
import subprocess
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "cli"))
import records
from kernel_layout import Layout, breaks

from command import BUILD, ROOT, CommandTest

BUILD = BUILD.resolve()
LIBRARY = BUILD / "libflashmod.so"
HEADER = ROOT / "include/flashmod.h"
KERNEL_HEADERS = ROOT / "templates/abi"
RELEASES = sorted(path.parent for path in Path(__file__).resolve().parent.glob("*/abi.txt"))


def recorded(release, name):
    return (release / name).read_text().splitlines()


def lost(promised, kept):
    return [line for line in promised if line not in kept]


def kernels_of(release):
    return release.with_name(f"{release.name}-kernels")


class PromisesTest(CommandTest):
    def test_the_abi_only_grows(self):
        today = records.abi(LIBRARY)
        for release in RELEASES:
            self.assertEqual(lost(recorded(release, "abi.txt"), today), [], release.name)

    def test_the_kept_headers_are_the_released_ones(self):
        for release in RELEASES:
            digests = [line for line in recorded(release, "kernel-interface.txt") if ".h " in line]
            kept = map(records.digest, kernels_of(release).glob("*.h"))
            self.assertEqual(sorted(kept), sorted(digests), release.name)

    def test_the_kernel_interface_only_grows(self):
        today = Layout(KERNEL_HEADERS)
        for release in RELEASES:
            self.assertEqual([*breaks(Layout(kernels_of(release)), today)], [], release.name)

    def test_the_host_knows_the_sizes_that_the_first_release_did_not_store(self):
        first = Layout(kernels_of(RELEASES[0]))
        forward = first.sizes["fm_forward_args"]
        learned = first.fields["fm_backward_args"]["learned"][1]
        code = (ROOT / "runtime/launch/targets.c").read_text()
        self.assertIn(f"FIRST_FORWARD_ARGS_BYTES = {forward},", code)
        backward = first.sizes["fm_backward_args"] - learned
        self.assertIn(f"FIRST_BACKWARD_ARGS_BYTES = {backward},", code)

    def run_client(self, header, release):
        self.environment["LD_LIBRARY_PATH"] = str(BUILD / "tests/aot")
        client = BUILD / f"tests/compatibility/client-{header}"
        said = self.execute(client, release / "sample.fmb", "bundle").stdout
        for kernel in ("fm_plan_mask", "fm_forward", "fm_backward", "fm_merge_parts"):
            self.assertIn(f"launch {kernel} of cubin", said)

    def test_old_programs_run_with_their_bundles(self):
        for release in RELEASES:
            self.run_client(release.name, release)

    def test_the_program_still_builds(self):
        self.run_client("today", RELEASES[-1])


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
        for old, new, is_break in (
            ("FM_F16 = 2", "FM_F16 = 12", True),
            ("  void *stream; ", "  void *added, *stream; ", True),
            ("float scale; ", "int32_t scale; ", True),
            ("} fm_extent;", "int64_t added;\n} fm_extent;", True),
            ("fm_launch(fm_kernel *kernel,", "fm_launch(fm_mod *kernel,", True),
            ("fm_launch(fm_kernel *kernel,", "fm_launch(fm_kernel *renamed,", False),
            ("} fm_call;", "int64_t added;\n} fm_call;", False),
        ):
            changed = records.abi(LIBRARY, self.edited(HEADER, old, new))
            self.assertEqual(bool(lost(today, changed)), is_break, new)

    def test_of_the_kernel_interface(self):
        first = Layout(kernels_of(RELEASES[0]))
        for name, old, new, is_break in (
            ("arguments.h", "} fm_view;", "long added; } fm_view;", True),
            ("arguments.h", "} fm_run;", "int added; } fm_run;", True),
            ("arguments.h", "int use_sink;", "float use_sink;", True),
            ("arguments.h", "int q_len, kv_len;", "int kv_len, q_len;", True),
            ("arguments.h", "FM_PLAN_THREADS 512", "FM_PLAN_THREADS 256", True),
            ("backward_arguments.h", "} fm_backward_args;", "long a[2]; } fm_backward_args;", True),
            ("launch_config.h", "X(threads)", "X(splits) X(threads)", True),
            ("arguments.h", "int use_sink;", "int renamed;", False),
            ("arguments.h", "} fm_forward_args;", "void *added; } fm_forward_args;", False),
            ("backward_arguments.h", "  fm_learned_view l", "long added; fm_learned_view l", False),
        ):
            shutil.copytree(KERNEL_HEADERS, self.folder, dirs_exist_ok=True)
            self.edited(KERNEL_HEADERS / name, old, new)
            self.assertEqual(any(breaks(first, Layout(self.folder))), is_break, new)

    def test_recorded_versions_are_final(self):
        command = ["make", "-sC", ROOT, "compatibility-records", f"VERSION={RELEASES[0].name}"]
        said = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertNotEqual(said.returncode, 0)
        self.assertIn("its records are final", said.stderr)


if __name__ == "__main__":
    unittest.main()
