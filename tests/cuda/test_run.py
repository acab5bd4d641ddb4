"""The script for a visit to a GPU, tried on CPU tensors."""

import runpy
import sys
from types import SimpleNamespace

import pytest
import torch

from support import ROOT, output_of, run

SCRIPT = ROOT / "tests/cuda/run.py"
script = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


def outcome_of(code, folder, limit=60):
    return script.run_step(script.Step("step", [sys.executable, "-c", code]), folder, limit)


def test_a_step_that_hangs_still_reports(tmp_path):
    code = "import time\ntry: time.sleep(100)\nfinally: print('FAILED test_a\\n1 failed, 2 passed in 3s')"
    text = script.summary([outcome_of(code, tmp_path, limit=3)])
    assert text.startswith("TIMED OUT") and "1 failed, 2 passed" in text and "FAILED test_a" in text


def test_a_step_that_ignores_the_interrupt_is_killed(tmp_path, monkeypatch):
    monkeypatch.setitem(script.run_step.__globals__, "GRACE_SECONDS", 0.1)
    step = script.Step("deaf", ["sh", "-c", "trap '' INT; sleep 1000"])
    assert script.run_step(step, tmp_path, 0.5).verdict == "TIMED OUT"


def test_the_summary_stays_short_and_names_every_step(tmp_path):
    flood = outcome_of("print('FAILED a long line of text\\n' * 10_000); raise SystemExit(1)", tmp_path)
    crash = outcome_of("import os; print('last words', flush=True); os.abort()", tmp_path)
    text = script.summary([flood._replace(name=f"step{number}") for number in range(30)] + [crash])
    assert len(text) < 9000 and "step29" in text and "last words" in text


@pytest.mark.parametrize("stage", script.STAGES)
def test_every_step_names_files_that_exist(stage):
    steps = script.STAGES[stage]("cuda")
    assert len({step.name for step in steps}) == len(steps) > 1
    assert all((ROOT / word).exists() for step in steps for word in step.command if word.endswith(".py"))


@pytest.mark.slow
@pytest.mark.parametrize("step", ["ops-two_bit", "cuda-accelerate-0", "cuda-sizes-0"])
def test_steps_run_through_the_script(step, tmp_path):
    command = [sys.executable, SCRIPT, "tests", "--device", "cpu", "--only", step, "--logs", tmp_path]
    assert " passed" in output_of(run(command)) and " passed" in (tmp_path / f"{step}.log").read_text()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_it_fails_rather_than_skips(tmp_path):
    result = run([sys.executable, SCRIPT, "tests", "--logs", tmp_path])
    assert result.returncode == 1 and result.stdout.startswith("FAILED") and "ops-" not in result.stdout


def test_no_file_of_gpu_tests_is_left_out():
    names = {path.stem.removeprefix("test_") for path in SCRIPT.parent.glob("test_*.py")}
    assert names - {"run", "pretend"} == set(script.GPU_FILES)
