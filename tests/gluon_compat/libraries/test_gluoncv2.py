"""Unmodified gluoncv2 models give what they gave on MXNet. `compare_gluoncv2.py --record` records that."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

from libraries.compare_gluoncv2 import RECORDING, SMALL_MODELS
from libraries.seeded import error_share

# In a process of its own, since install() cannot be undone.
REPLAY = """
import json
import mxops.gluon_compat as mx
from libraries.compare_gluoncv2 import RECORDING, build, digest, run

mx.install()
gains = {name: recorded["gain"] for name, recorded in json.loads(RECORDING.read_text()).items()}
print(json.dumps({name: digest(run(mx, name, build(name), gain), gain) for name, gain in gains.items()}))
"""


@pytest.fixture(scope="module")
def answers():
    if importlib.util.find_spec("gluoncv2") is None:
        pytest.skip("needs gluoncv2")
    command = [sys.executable, "-c", REPLAY]
    child = subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=600
    )
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout)


@pytest.mark.parametrize("name", SMALL_MODELS)
def test_model_matches_mxnet(answers, name):
    got, want = answers[name], json.loads(RECORDING.read_text())[name]
    assert got["shape"] == want["shape"]
    assert error_share(got["sample"], want["sample"]) < 1e-4
