"""The benchmark, on the CPU back end and small shapes, and what it publishes."""

import csv
import re
import subprocess
import sys

import pytest
import torch
from support import ROOT

ROWS = "dropout_d128,swin,window_of_128k,paged_batch,speculate_4,mla_decode_h16"
ROWS += ",decode_i8,softcap_8k_e4m3"


@pytest.fixture(autouse=True)
def bench_modules(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")


def run(script, *arguments, status=0):
    command = [sys.executable, ROOT / "bench" / script, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def write(path, *rows):
    path.write_text("\n".join(["workload\tpass\tpeer\tmicroseconds\tfault", *rows]))
    return path


def test_rows_are_checked(tmp_path):
    results = tmp_path / "bench.tsv"
    run("run.py", "--device", "cpu", "--jobs", "1", "--only", ROWS, "-o", results)
    rows = list(csv.DictReader(results.read_text().splitlines(), delimiter="\t"))
    assert {row["workload"] for row in rows} == set(ROWS.split(","))
    assert all(float(row["error"]) < 1.2e-2 and not row["fault"] for row in rows)


def test_the_published_figures_are_those_of_the_kept_results(tmp_path):
    from publish import publish

    pages = ["README.md", "docs/performance.md"]
    (tmp_path / "docs").mkdir()
    for page in pages:
        emptied = re.sub(
            r"(?s)(<!-- bench.*?-->\n).*?(<!-- end)", r"\1\2", (ROOT / page).read_text()
        )
        (tmp_path / page).write_text(emptied)
    publish([ROOT / "docs/benchmark.tsv"], tmp_path)
    for page in pages:
        assert (tmp_path / page).read_text() == (ROOT / page).read_text()
    assert "llama_8k" in (tmp_path / "docs/benchmark.svg").read_text()


@pytest.mark.parametrize("spoilt", range(5), ids=["out", "dq", "dk", "dv", "learned"])
def test_an_output_that_is_off_by_a_twentieth_is_caught(spoilt):
    import workloads
    from problems import make_problem
    from reference import Reference, WrongOutputError

    problem = make_problem(workloads.load(["swin"])[0].shrunk(), "cpu")
    reference, outputs = Reference(problem), problem.flashmod_step("train", {})()
    reference.check(problem, outputs, is_ours=True)
    with torch.no_grad(), pytest.raises(WrongOutputError):
        outputs[spoilt].mul_(1.05)
        reference.check(problem, outputs, is_ours=True)


def test_a_recorded_tuning_counts_only_where_it_did_not_run(tmp_path):
    now = write(tmp_path / "now", "alibi\tforward\tflashmod\t100", "alibi\tforward\tflex\t400")
    old = write(tmp_path / "old", "alibi\tforward\tflex\t200", "alibi\tforward\tflex_tma\t300")
    assert "3.00x*" in run("report.py", now, "--recorded", old)


def test_the_headline_takes_each_rows_best_peer_and_only_a_refusal_is_no_failure(tmp_path):
    times = "flux\tforward\tflashmod\t100", "flux\tforward\tcudnn\t900", "flux\tforward\tfa4\t800"
    times += "flux\ttrain\tflashmod\t100", "flux\ttrain\tcudnn\t50"
    said = run("report.py", write(tmp_path / "a", *times, "swin\ttrain\tflashmod\t\trefused: no"))
    assert "ahead on 1 of 2, geometric mean 2.000x, worst flux train 0.500x" in said
    assert "swin, train: refused: no" in said
    run("report.py", write(tmp_path / "b", *times, "swin\ttrain\tflashmod\t\twrong"), status=1)
