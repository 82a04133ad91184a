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

LAYERS = ["cuda", "args", "launch", "dispatch", "jit", "cpu", "kernels", "aot", "api"]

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

# Whether our type can stand for NVIDIA's. A pointer to void stands for any handle.
ALIKE = """
#include <type_traits>
template <class Ours, class Theirs> constexpr bool same() {
  using namespace std;
  if constexpr (is_pointer_v<Ours> && is_pointer_v<Theirs>) {
    using A = remove_cv_t<remove_pointer_t<Ours>>;
    using B = remove_cv_t<remove_pointer_t<Theirs>>;
    if constexpr (is_void_v<A>) return is_void_v<B> || is_class_v<B>;
    else if constexpr (is_void_v<B>) return false;
    else return same<A, B>();
  } else {
    return sizeof(Ours) == sizeof(Theirs) && is_pointer_v<Ours> == is_pointer_v<Theirs> &&
           is_floating_point_v<Ours> == is_floating_point_v<Theirs>;
  }
}
template <class R, class... Ours, class... Theirs>
constexpr bool alike(R (*)(Ours...), CUresult (*)(Theirs...)) {
  if constexpr (sizeof...(Ours) != sizeof...(Theirs)) return false;
  else return (same<R, CUresult>() && ... && same<Ours, Theirs>());
}
"""
WRONG_PROTOTYPES = [
    "int (*)(uint64_t *)",
    "int (*)(uint64_t *, unsigned)",
    "int (*)(uint32_t *, size_t)",
    "int (*)(size_t, uint64_t *)",
    "int (*)(uint64_t *, double)",
]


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
            for path in (ROOT / "runtime" / folder).rglob("*.[ch]"):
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
            '#include <cuda.h>\n#include "runtime/cuda/driver.h"\n'
            '#include "templates/abi/arguments.h"\n'
        )
        source += "".join(f'_Static_assert({a} == {b}, "{a}");\n' for a, b in pairs.items())
        options = ["-I.", "-Iinclude", "-isystem", TOOLKIT, "-fsyntax-only", "-xc", "-"]
        self.compile("CC", "cc", *options, source=source)

    @unittest.skipUnless((TOOLKIT / "cuda.h").exists(), "there is no CUDA toolkit")
    def test_the_drivers_prototypes_are_those_of_cuda_h(self):
        ours = (ROOT / "runtime/cuda/driver.h").read_text()
        names = re.findall(r"\(\*(cu\w+)\)", ours)
        source = '#include <cuda.h>\n#include "runtime/cuda/driver.h"\n' + ALIKE
        for name in names:
            source += f'static_assert(alike(decltype(fm_driver::{name})(), {name}), "{name}");\n'
        for wrong in WRONG_PROTOTYPES:
            source += f'static_assert(!alike(({wrong})0, cuMemAlloc_v2), "{wrong}");\n'
        options = ["-std=c++17", "-I.", "-Iinclude", "-isystem", TOOLKIT, "-fsyntax-only", "-xc++"]
        self.compile("CXX", "c++", *options, "-", source=source)


if __name__ == "__main__":
    unittest.main()
