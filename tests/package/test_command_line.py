import json
import sys
from unittest.mock import Mock

import pytest
import torch

import mxops
from mxops.__main__ import _main
from mxops._bench import models
from mxops._bench.cases import CASES

from support import ROOT, output_of, run


@pytest.fixture
def command(monkeypatch, capsys):
    def call(*words):
        monkeypatch.setattr(sys, "argv", ["mxops", *map(str, words)])
        try:
            status = _main()
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return call


def test_info():
    output = output_of(run([sys.executable, "-m", "mxops", "info"], MXOPS_ISA="baseline", OMP_NUM_THREADS=1))
    facts = {name: value.strip() for name, _, value in (line.partition(":") for line in output.splitlines())}
    assert (facts["mxops"], facts["torch"]) == (mxops.__version__, torch.__version__)
    assert (facts["instruction set"], facts["threads"]) == ("baseline", "1")
    assert facts["CUDA kernels"].startswith(("not built, because ", "built by nvcc"))


def test_bench_checks_and_times_models_and_then_every_operator(command, tmp_path):
    status, table, progress = command("bench", "--seconds", 0.001, "--json", tmp_path / "r.json")
    results, models = map(json.loads((tmp_path / "r.json").read_text()).get, ["results", "models"])
    assert status == 0 and progress == ""
    assert [len(times) for times in models.values()] == [4, 4, 4, 2]
    assert max(map(table.index, models)) < table.index("fast_softmax")
    assert {result["op"] for result in results} == {
        op for op in mxops.__all__ if hasattr(torch.ops.mxops, op) and "csr" not in op
    } | {"index_select", "index_add", "gather", "scatter_add", "scatter_reduce"}
    assert all({"mxops", "torch"} <= r["peak_megabytes"].keys() for r in results if r["op"] == "search")
    assert all({"mxops", "torch", "copy"} <= result["microseconds"].keys() for result in results)
    assert all(op in table for op in CASES)


def test_bench_of_a_family_with_a_chart_and_without_onnxruntime(command, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    status, table, _ = command("bench", "exp", "2bit", "--seconds", 0.001, "--chart", tmp_path / "c.png")
    assert status == 0 and "onnxruntime" not in table
    assert [line.split()[0] for line in table.splitlines()[4:]] == [
        "fast_exp",
        "quantize_2bit",
        "dequantize_2bit",
    ]
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")


def test_bench_at_a_larger_scale(command):
    status, table, _ = command(
        "bench", "exp", "broadcast", "--seconds", 0.001, "--scale", 3, "--device", "cpu"
    )
    assert status == 0 and "24x128x768" in table


def test_a_wrong_result_is_reported_and_not_timed(command, monkeypatch):
    monkeypatch.setattr(mxops, "fast_exp", torch.expm1)
    status, table, errors = command("bench", "fast_exp")
    assert status == 1 and "wrong result" in errors and "fast_exp" not in table


def test_a_model_with_a_wrong_result_is_not_timed(command, monkeypatch):
    monkeypatch.setattr(models, "MODELS", {"Linear": models.Model(lambda: torch.nn.Linear(8, 8), [(2, 8)])})
    monkeypatch.setattr(mxops, "hybridize", lambda model: torch.nn.Sequential(model, torch.nn.ReLU()))
    status, table, errors = command("bench", "models")
    assert status == 1 and "wrong result" in errors and "with hybridize" in errors and "Linear" not in table


def test_softmax_is_not_blamed_for_torchs_rounding(command, monkeypatch):
    exact = torch.log_softmax
    monkeypatch.setattr(
        torch, "log_softmax", lambda x, dim: exact(x, dim) + 1e-4 * (x.dtype == torch.float32)
    )
    assert command("bench", "fast_log_softmax", "--seconds", 0.001)[0] == 0
    monkeypatch.setattr(mxops, "fast_log_softmax", torch.log_softmax)
    assert "wrong result" in command("bench", "fast_log_softmax")[2]


def test_long_times_keep_their_columns(command, monkeypatch):
    times = dict.fromkeys(["mxops", "copy", "torch"], 123456789.0)
    monkeypatch.setattr("mxops._bench.measuring.microseconds_per_call", lambda *_: times)
    assert command("bench", "fast_exp")[1].split().count("123456789.0") == 3


def test_a_case_that_fails_spoils_only_itself(command, monkeypatch, tmp_path):
    def spoil_the_process(x):
        monkeypatch.setattr(mxops, "quantize_2bit", spoil_the_process)
        raise RuntimeError("an illegal memory access")

    monkeypatch.setattr(mxops, "fast_exp", spoil_the_process)
    status, table, errors = command("bench", "exp", "2bit", "--seconds", 0.001, "--json", tmp_path / "r.json")
    assert status == 1 and "fast_exp, case 1, failed: RuntimeError: an illegal" in errors
    assert [line.split()[0] for line in table.splitlines()[4:]] == ["quantize_2bit", "dequantize_2bit"]


def test_an_interrupted_run_keeps_its_rows(command, monkeypatch, tmp_path):
    monkeypatch.setattr(mxops, "quantize_2bit", Mock(side_effect=KeyboardInterrupt))
    status, table, _ = command("bench", "exp", "2bit", "--seconds", 0.001, "--json", tmp_path / "r.json")
    assert status == 130 and "fast_exp" in table
    assert [row["op"] for row in json.loads((tmp_path / "r.json").read_text())["results"]] == ["fast_exp"]


@pytest.mark.parametrize(
    "words,message",
    [
        (["tpok"], "Did you mean topk?"),
        (["--json", "no/such/folder.json"], "folder that exists"),
        (["--chart", "c.txt"], ".png, .svg or .pdf"),
        (["--threads", "0"], "positive"),
        (["--device", "cuda:99"], "GPUs that torch sees"),
    ],
)
def test_mistakes_are_caught_before_the_run(command, words, message):
    status, table, errors = command("bench", *words)
    assert status == 2 and message in errors and not table


def test_accuracy_script(tmp_path):
    pytest.importorskip("matplotlib")
    script = ROOT / "benchmarks" / "softmax_accuracy.py"
    output = output_of(run([sys.executable, script, "--elements", 1000, "--plot", tmp_path / "p.png"]))
    assert "| bfloat16 | 10 | 65536 |" in output and (tmp_path / "p.png").exists()
