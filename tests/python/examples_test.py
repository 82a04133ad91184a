"""The examples, and the code in the manual, run on the CPU."""

import re
import runpy
import sys

import pytest
import torch
from support import EXAMPLES, ROOT


def run(name, arguments, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, *arguments.split()])
    runpy.run_path(EXAMPLES / name, run_name="__main__")
    return capsys.readouterr().out.splitlines()


def test_the_speech_encoder_learns_as_it_does_with_sdpa(monkeypatch, capsys):
    small = "--device cpu --layers 1 --width 64 --batch 2 --frames 20 40"
    *_, ours, sdpa = (line.split() for line in run("speech_encoder.py", small, monkeypatch, capsys))
    assert (ours[0], sdpa[0]) == ("flashmod", "sdpa")
    for column in -2, -1:
        assert float(ours[column]) == pytest.approx(float(sdpa[column]), abs=0.01)


def test_top_k_matches_a_plain_softmax(monkeypatch, capsys):
    share, error = run(
        "top_k.py", "--device cpu --length 70 --block 8 --top 3", monkeypatch, capsys
    )
    assert "30.4%" in share
    assert float(error.split()[-1]) < 2e-3


def test_call_overhead_reports_each_case(monkeypatch, capsys):
    assert len(run("call_overhead.py", "cpu", monkeypatch, capsys)) == 6


@pytest.mark.parametrize("page", ["pytorch", "pytorch-tracing", "pytorch-drop-ins"])
def test_the_manual(monkeypatch, tmp_path, page):
    """A page's blocks run in order. One that needs more than this process is marked `py`."""
    text = (ROOT / f"docs/{page}.md").read_text()
    (tmp_path / "examples").symlink_to(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)
        assert torch.isfinite(names["out"]).all()
    for shown in re.findall(r"```text\n(.*?)```", text, re.DOTALL):
        assert (tmp_path / "recent.mod").read_text() == shown


def test_the_readme(monkeypatch):
    monkeypatch.chdir(ROOT)
    (block,) = re.findall(
        r"```python\n(import .*?)```", (ROOT / "README.md").read_text(), re.DOTALL
    )
    names = dict(zip("qkv", torch.randn(3, 1, 2, 9, 16), strict=True))
    exec(block, names)
    assert torch.allclose(names["out"][:, :, 0], names["v"][:, :, 0])
