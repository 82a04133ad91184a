"""Runs the flashmod command in a scratch folder, with any GPU hidden from it."""

import os
import pathlib
import subprocess
import tempfile
import unittest

ROOT = pathlib.Path(__file__).resolve().parents[2]
BUILD = pathlib.Path(os.environ.get("FLASHMOD_BUILD", ROOT / "build"))


def example(name):
    return ROOT / "examples" / f"{name}.mod"


class CommandTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = pathlib.Path(scratch.name)
        self.environment = os.environ | {
            "FLASHMOD_CACHE_DIR": str(self.folder / "cache"),
            "CUDA_VISIBLE_DEVICES": "",
        }

    def execute(self, *command, status=0, stdout=subprocess.PIPE):
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=self.environment,
            stdout=stdout,
            stderr=subprocess.PIPE,
            errors="replace",
            timeout=120,
        )
        self.assertEqual(done.returncode, status, done.stderr)
        self.assertNotRegex(done.stderr, "Sanitizer|runtime error")
        return done

    def flashmod(self, *arguments, **expected):
        return self.execute(BUILD / "flashmod", *arguments, **expected)

    def assert_fails(self, message, *arguments, status=1):
        self.assertIn(message, self.flashmod(*arguments, status=status).stderr)

    def mod(self, source):
        (self.folder / "test.mod").write_text(source)
        return "test.mod"
