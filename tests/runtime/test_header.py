"""The public header has no implicit padding, and the files that others reuse stand alone."""

import os
import re
import shlex
import shutil
import subprocess
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wpadded", "-Werror", "-fsyntax-only"]
STANDALONE = ["base/fault.c", "base/dtype.c", "base/spelling.c"] + [
    f"runtime/{name}.c" for name in ("driver", "context", "module", "validate", "bind")
]


class HeaderTest(unittest.TestCase):
    def compile(self, variable, default, *options):
        compiler = shlex.split(os.environ.get(variable, default))
        if not shutil.which(compiler[0]):
            self.skipTest(f"{compiler[0]} is not installed")
        result = subprocess.run(
            [*compiler, *options], cwd=ROOT, capture_output=True, text=True, check=False
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def test_c99(self):
        self.compile("CC", "cc", *STRICT, "-std=c99", "-xc", "include/flashmod.h")

    def test_cxx11(self):
        self.compile("CXX", "c++", *STRICT, "-std=c++11", "-xc++", "include/flashmod.h")

    def test_standalone_files_use_neither_dsl_nor_codegen(self):
        used = self.compile("CC", "cc", "-MM", "-I.", "-Iinclude", *STANDALONE)
        self.assertIn("runtime/driver.h", used)
        self.assertEqual(re.findall(r"(?:dsl|codegen)/\S+", used), [])


if __name__ == "__main__":
    unittest.main()
