"""The benchmark, on the CPU back end and small shapes, and its chart."""

import csv
import subprocess
import sys

from support import ROOT

from flashmod._library import library

ROWS = "causal_1k,learned_bias,paged_batch,window_of_128k"


def run(script, *arguments):
    command = [sys.executable, ROOT / "bench" / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_rows_are_checked_and_drawn(tmp_path, monkeypatch):
    monkeypatch.setenv("FLASHMOD_LIBRARY", library._name)
    results, chart = tmp_path / "bench.tsv", tmp_path / "chart.svg"
    run("run.py", "--device", "cpu", "--only", ROWS, "-o", results)
    rows = list(csv.DictReader(results.read_text().splitlines(), delimiter="\t"))
    assert {row["workload"] for row in rows} == set(ROWS.split(","))
    assert all(float(row["error"]) < 1.2e-2 and not row["fault"] for row in rows)
    run("chart.py", results, "--recorded", ROOT / "bench/recorded/h100.tsv", "-o", chart)
    assert "FlashAttention-3" in chart.read_text()
