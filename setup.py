"""Builds the library and the command with make, and puts them in the Python package."""

import os
import pathlib
import re
import shutil
import subprocess

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.command.sdist import sdist

BUILD = "build/wheel"


def make_into(folder: pathlib.Path, *names: str) -> None:
    files = [f"{BUILD}/{name}" for name in names]
    targets = [file for file in files if not file.endswith(".h")]  # a header comes with its source
    flags = f"CFLAGS={os.environ.get('CFLAGS', '-O2')}"
    jobs = f"-j{len(os.sched_getaffinity(0))}"
    subprocess.run(["make", "-s", jobs, f"BUILD={BUILD}", flags, *targets], check=True)
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copy(file, folder)


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class Make(build_ext):
    def run(self) -> None:
        package = pathlib.Path("python" if self.editable_mode else self.build_lib, "flashmod")
        make_into(package, "libflashmod.so", "flashmod")


class SourceWithGrammar(sdist):
    """Like the tarball of `make dist`, it builds without flex or bison."""

    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        grammar = (f"generated/{name}.{kind}" for name in ("parser", "lexer") for kind in "ch")
        make_into(pathlib.Path(base_dir, "dsl/generated"), *grammar)


class AnyPythonWheel(bdist_wheel):
    """The library is reached through ctypes, so it links to neither Python nor PyTorch."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    version=re.findall(r'FM_VERSION "(.*)"', pathlib.Path("include/flashmod.h").read_text())[0],
    distclass=NativeDistribution,
    cmdclass={"build_ext": Make, "bdist_wheel": AnyPythonWheel, "sdist": SourceWithGrammar},
)
