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
    return done.stdout


def test_rows_are_checked_and_drawn(tmp_path, monkeypatch):
    monkeypatch.setenv("FLASHMOD_LIBRARY", library._name)
    results, chart = tmp_path / "bench.tsv", tmp_path / "chart.svg"
    run("run.py", "--device", "cpu", "--only", ROWS, "-o", results)
    rows = list(csv.DictReader(results.read_text().splitlines(), delimiter="\t"))
    assert {row["workload"] for row in rows} == set(ROWS.split(","))
    assert all(float(row["error"]) < 1.2e-2 and not row["fault"] for row in rows)
    run("chart.py", results, "--recorded", ROOT / "bench/recorded/h100.tsv", "-o", chart)
    assert "FlashAttention-3" in chart.read_text()


def test_a_recorded_tuning_counts_only_where_it_did_not_run(tmp_path):
    def write(name, times):
        rows = [f"alibi\tforward\t{peer}\t{time}\t1" for peer, time in times.items()]
        (tmp_path / name).write_text(
            "\n".join(["workload\tpass\tpeer\tmicroseconds\ttflops", *rows])
        )
        return tmp_path / name

    now = write("now.tsv", {"flashmod": 100, "flex": 400})
    recorded = write("recorded.tsv", {"flex": 200, "flex_autotune": 300})
    assert "3.00x*" in run("report.py", now, "--recorded", recorded)
