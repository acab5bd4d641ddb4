"""Whole MXNet programs, run unmodified through the launcher, against what real MXNet printed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from differential import assert_same

PROGRAMS = sorted((Path(__file__).parent / "programs").glob("*.py"))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_program_prints_what_mxnet_printed(program):
    command = [sys.executable, "-m", "mxops.gluon_compat", str(program)]
    run = subprocess.run(
        command, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True, timeout=240
    )
    assert run.returncode == 0, run.stderr
    want = json.loads(program.with_suffix(".json").read_text())
    assert_same(json.loads(run.stdout.splitlines()[-1]), want, program.stem)
