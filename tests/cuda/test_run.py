"""The script for a visit to a GPU, tried on CPU tensors."""

import os
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
import torch

import run as script
import steps
from support import ROOT, output_of, run

SCRIPT = ROOT / "tests/cuda/run.py"


def python(name, code):
    return steps.Step(name, [sys.executable, "-c", code])


def results_of(folder, plan, limit=60):
    with steps.Steps(folder, folder / "logs.zip") as runner:
        runner.begin("trial", limit)
        assert not runner.run(plan)
    return zipfile.Path(folder / "logs.zip", "results.txt").read_text()


def until(is_so):
    for _ in range(600):
        if is_so():
            return True
        time.sleep(0.1)
    return False


def test_a_step_that_hangs_still_reports_and_later_ones_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: [0])
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # as in a shell's background job
    code = "trap 'printf \"FAILED test_a\\n1 failed, 2 passed in 3s\"; exit' INT; sleep 100"
    text = results_of(tmp_path, [steps.Step("hangs", ["sh", "-c", code]), python("late", "")], limit=3)
    assert "TIMED OUT" in text and "1 failed, 2 passed" in text and "FAILED test_a" in text
    assert text.split()[-5:] == ["NOT", "RUN", "0", "s", "late"]


def test_a_step_that_ignores_the_interrupt_is_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "GRACE_SECONDS", 0.1)
    deaf = steps.Step("deaf", ["sh", "-c", "trap '' INT; sleep 1000"])
    assert "TIMED OUT" in results_of(tmp_path, [deaf], limit=0.5)


def test_results_stay_short(tmp_path):
    flood = python("flood", "print('FAILED a long line of text\\n' * 10_000); raise SystemExit(1)")
    crash = python("crash", "import os; print('last words', flush=True); os.abort()")
    text = results_of(tmp_path, [flood, crash])
    assert len(text) < 2000 and "flood" in text and "last words" in text


def test_a_run_that_is_killed_keeps_its_logs_and_leaves_no_process(tmp_path):
    code = f"""if True:
        from pathlib import Path
        from steps import Step, Steps
        with Steps(".", Path({str(tmp_path / "logs.zip")!r})) as runner:
            runner.begin("trial", 100)
            runner.run([Step("first", ["true"])])
            runner.run([Step("long", ["sh", "-c", "setsid sleep 100 & echo $$ $!; wait"])])
    """
    with subprocess.Popen([sys.executable, "-c", code], cwd=SCRIPT.parent, stdout=subprocess.PIPE) as runner:
        assert any(line.startswith(b"ok") for line in runner.stdout)

        def log():
            with zipfile.ZipFile(tmp_path / "logs.zip") as archive:
                return archive.read("long.log").decode() if "long.log" in archive.namelist() else ""

        assert until(log)
        runner.kill()

    def is_gone(pid):
        try:
            return ") Z " in Path(f"/proc/{pid}/stat").read_text()
        except OSError:
            return True

    assert len(started := log().split()) == 2 and until(lambda: all(map(is_gone, started)))


@pytest.mark.parametrize("stage", script.STAGES)
def test_every_step_names_files_that_exist(stage):
    plan = script.STAGES[stage]("cuda")
    assert len({step.name for step in plan}) == len(plan) > 1
    assert all((ROOT / word).exists() for step in plan for word in step.command if word.endswith(".py"))


@pytest.mark.slow
@pytest.mark.parametrize("step", ["ops-two_bit", "cuda-accelerate-0", "cuda-sizes-0"])
def test_steps_run_through_the_script(step, tmp_path):
    command = [sys.executable, SCRIPT, "tests", "--device", "cpu", "--only", step, "--logs", tmp_path]
    assert " passed" in output_of(run(command))
    (archive,) = tmp_path.iterdir()
    assert " passed" in zipfile.Path(archive, f"{step}.log").read_text()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_it_fails_rather_than_skips(tmp_path):
    result = run([sys.executable, SCRIPT, "kernels", "--logs", tmp_path])
    assert result.returncode == 1 and "\nFAILED" in result.stdout and "ops-" not in result.stdout


def test_no_file_of_gpu_tests_is_left_out():
    planned = {ROOT / step.command[-1] for step in script.STAGES["tests"]("cuda")}
    assert {path.name for path in set(SCRIPT.parent.glob("test_*.py")) - planned} == {
        "test_run.py",
        "test_pretend.py",
    }
