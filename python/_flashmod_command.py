"""Starts the command that the package holds. It stands outside, so as not to import PyTorch."""

import importlib.util
import os
import pathlib
import signal
import sys


def main() -> None:
    package = importlib.util.find_spec("flashmod")
    if package is None or package.origin is None:
        sys.exit("flashmod: the Python package is not installed")
    # The command looks there for NVIDIA's NVRTC wheel, and the environment may not be activated.
    os.environ.setdefault("VIRTUAL_ENV", sys.prefix)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on
    os.execv(pathlib.Path(package.origin).with_name("flashmod"), ["flashmod", *sys.argv[1:]])
