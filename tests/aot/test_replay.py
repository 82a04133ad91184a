"""Standalone C and a bundle make the JIT's launches, with its machine code and its arguments."""

import os
import re
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "cli"))
from command import BUILD, ROOT, CommandTest, example

BUILD = BUILD.resolve()
NO_NVRTC = {"FLASHMOD_NVRTC": "/nonexistent"}


class ReplayTest(CommandTest):
    def setUp(self):
        super().setUp()
        self.environment["LD_LIBRARY_PATH"] = str(BUILD / "tests/aot")

    def replay(self, *source):
        return self.execute(BUILD / "tests/aot/replay", *source).stdout

    def test_every_route_makes_the_same_launches(self):
        # The tests' shared cache spares a second run these dozens of compiles.
        self.environment["FLASHMOD_CACHE_DIR"] = os.environ.get("FLASHMOD_CACHE_DIR", "")
        jit = self.replay(ROOT / "tests/aot/replayed.mod")
        self.environment |= NO_NVRTC
        self.assertEqual(self.replay().splitlines(), jit.splitlines())
        self.assertEqual(
            self.replay(BUILD / "standalone/replayed.fmb").splitlines(), jit.splitlines()
        )

        cubins = {}
        for name, record in re.findall(r"^(\S.*)\n((?: .*\n)*)", jit, re.MULTILINE):
            self.assertEqual("refused" in record, name.startswith("bad "), name)
            launched = re.findall(r"launch \w+ of cubin (\w+)", record)
            self.assertTrue(launched or name.startswith(("bad ", "no ")), name)
            cubins.setdefault(name, set()).update(launched)
        self.assertGreater(len(cubins["square"]), 1)
        self.assertFalse(cubins["square"] & cubins["misaligned"])

    def test_the_example_runs_on_later_gpus_without_nvrtc(self):
        program = BUILD / "examples/ahead_of_time"
        self.assertNotIn(b"libnvrtc", program.read_bytes())
        for arch, kind in ((80, "cubin"), (89, "cubin"), (90, "cubin"), (120, "PTX")):
            self.environment["RECORDED_ARCH"] = str(arch)
            self.assertIn(f"launch fm_forward of {kind}", self.execute(program).stdout)
        self.environment["RECORDED_ARCH"] = "75"
        self.assertIn("runs on sm_75 and takes f16", self.execute(program, status=1).stderr)

    def test_the_command_takes_kernels_from_bundles(self):
        self.environment |= NO_NVRTC
        run = ["run", example("window"), "--shape", "1,1,1,64,64,64", "--dtype", "f16", "--no-jit"]
        both = [
            "--bundle",
            BUILD / "standalone/window.fmb",
            "--bundle",
            BUILD / "standalone/replayed.fmb",
        ]
        done = self.flashmod(*run, *both)
        self.assertRegex(done.stdout, "template: hopper sm_90 .* taken from a bundle")
        done = self.flashmod(*run, "--bundle", BUILD / "standalone", "--arch", "sm_80")
        self.assertRegex(done.stdout, "(?s)fm_forward of PTX.*template: portable sm_80")
        self.assert_fails("no bundle was built from this mod", *run)
        self.assert_fails("sm_90 and bf16 at head dim 64", *run, *both, "--dtype", "bf16")
        self.assert_fails("is not a flashmod bundle", *run, "--bundle", example("window"))
        self.assert_fails("holds no .fmb file", *run, "--bundle", ".")
        self.assert_fails("cannot read missing.fmb", *run, "--bundle", "missing.fmb")

    def test_a_bundle_tells_8_bit_kernels_apart(self):
        dtypes = "--dtype", "e4m3,f32", "--kv-dtype", "e4m3"
        kernels = "--arch=sm_90", "--template=hopper", "--config=3", "--head-dim=32"
        self.environment["FLASHMOD_CACHE_DIR"] = os.environ.get("FLASHMOD_CACHE_DIR", "")
        self.flashmod("build", example("dense"), *dtypes, *kernels, "-o", "out")
        self.environment |= NO_NVRTC
        run = ["run", example("dense"), "--shape=1,1,1,64,64,32", "--no-jit", "--bundle", "out"]
        for dtype, label in ("e4m3", "e4m3>bf16"), ("f32", "f32/e4m3"):
            done = self.flashmod(*run, "--dtype", dtype, "--kv-dtype=e4m3", "--scales=head")
            self.assertRegex(done.stdout, f"hopper sm_90 {label} .* taken from a bundle")
        self.assert_fails("bf16/e4m3", *run, "--kv-dtype=e4m3")

    def test_a_bundle_serves_key_lists_and_only_those(self):
        kernels = "--arch=sm_90", "--template=hopper", "--config=2", "--head-dim=32"
        features = "--features", "key_lists,key_lists+backward"
        self.environment["FLASHMOD_CACHE_DIR"] = os.environ.get("FLASHMOD_CACHE_DIR", "")
        self.flashmod("build", example("dense"), *features, *kernels, "-o", "out")
        self.environment |= NO_NVRTC
        run = ["run", example("dense"), "--shape=1,4,1,64,64,32", "--no-jit", "--bundle", "out"]
        done = self.flashmod(*run, "--key-lists=4,8", "--backward")
        self.assertRegex(done.stdout, "template: .* key_lists .* taken from a bundle")
        self.assertRegex(done.stdout, "backward: .* backward key_lists .* taken from a bundle")
        self.assert_fails("with features plain", *run)


if __name__ == "__main__":
    unittest.main()
