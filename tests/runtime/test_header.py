"""The public header has no padding, the standalone files stand alone, and driver.h is right."""

import os
import re
import shlex
import shutil
import subprocess
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wpadded", "-Werror", "-fsyntax-only"]
BUILD = Path(os.environ.get("FLASHMOD_BUILD", ROOT / "build"))
TOOLKIT = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "include"

LAYERS = ["cuda", "args", "launch", "jit", "cpu", "kernels", "aot", "api"]

# Ours, and NVIDIA's.
LAYOUTS = {
    "sizeof(fm_cu_launch_attribute)": "sizeof(CUlaunchAttribute)",
    "offsetof(fm_cu_launch_attribute, value)": "offsetof(CUlaunchAttribute, value)",
    "sizeof(fm_cu_launch_config)": "sizeof(CUlaunchConfig)",
    "offsetof(fm_cu_launch_config, block)": "offsetof(CUlaunchConfig, blockDimX)",
    "offsetof(fm_cu_launch_config, shared_bytes)": "offsetof(CUlaunchConfig, sharedMemBytes)",
    "offsetof(fm_cu_launch_config, stream)": "offsetof(CUlaunchConfig, hStream)",
    "offsetof(fm_cu_launch_config, attribute_count)": "offsetof(CUlaunchConfig, numAttrs)",
    "sizeof(fm_cu_pool_properties)": "sizeof(CUmemPoolProps)",
    "offsetof(fm_cu_pool_properties, location_id)": "offsetof(CUmemPoolProps, location.id)",
    "sizeof(((fm_tensor_map *)0)->opaque)": "sizeof(CUtensorMap)",
}


class HeaderTest(unittest.TestCase):
    def compile(self, variable, default, *options, source=None):
        compiler = shlex.split(os.environ.get(variable, default))
        if not shutil.which(compiler[0]):
            self.skipTest(f"{compiler[0]} is not installed")
        result = subprocess.run(
            [*compiler, *options],
            input=source,
            cwd=ROOT,
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def test_c99(self):
        self.compile("CC", "cc", *STRICT, "-std=c99", "-xc", "include/flashmod.h")

    def test_cxx11(self):
        self.compile("CXX", "c++", *STRICT, "-std=c++11", "-xc++", "include/flashmod.h")

    def test_standalone_files_use_neither_dsl_nor_codegen(self):
        joined = (BUILD / "generated/standalone.txt").read_text()
        used = " ".join(re.findall(r"==== (\S+) ====", joined))
        self.assertIn("runtime/cuda/driver.h", used)
        # That one header only declares what the table of targets leaves out of standalone C.
        self.assertEqual(re.findall(r"(?:dsl|codegen)/\S+", used), ["codegen/targets/targets.h"])

    def test_a_folder_includes_only_those_above_it(self):
        folders = sorted(path.name for path in (ROOT / "runtime").iterdir())
        self.assertEqual(folders, sorted(LAYERS))
        for place, folder in enumerate(LAYERS):
            for path in (ROOT / "runtime" / folder).iterdir():
                included = re.findall(r'#include "runtime/(\w+)/', path.read_text())
                self.assertEqual(set(included) - set(LAYERS[: place + 1]), set(), path)

    @unittest.skipUnless((TOOLKIT / "cuda.h").exists(), "there is no CUDA toolkit")
    def test_the_driver_is_declared_as_in_cuda_h(self):
        ours = (ROOT / "runtime/cuda/driver.h").read_text()
        pairs = dict(LAYOUTS)
        for name in re.findall(r"FM_(CU_\w+) =", ours):
            pairs[f"(int)FM_{name}"] = "(int)" + name.replace("CU_ERROR", "CUDA_ERROR")
        self.assertGreater(len(pairs), len(LAYOUTS))
        source = (
            '#include <cuda.h>\n#include "runtime/cuda/driver.h"\n#include "templates/abi/arguments.h"\n'
        )
        source += "".join(f'_Static_assert({a} == {b}, "{a}");\n' for a, b in pairs.items())
        for name in re.findall(r"\(\*(cu\w+)\)", ours):
            source += f"__typeof__({name}) *declared_{name};\n"
        options = ["-I.", "-Iinclude", "-isystem", TOOLKIT, "-fsyntax-only", "-xc", "-"]
        self.compile("CC", "cc", *options, source=source)


if __name__ == "__main__":
    unittest.main()
