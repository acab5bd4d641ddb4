"""Libraries written for MXNet, unmodified, against what they gave on MXNet. Each runs in a child process."""

import importlib.util
import json
import subprocess
import sys
import textwrap

import pytest

from libraries.compare_libraries import HERE, RECORDED_RUNS, RECORDING, answers_of, compact, tolerance
from libraries.seeded import error_share

RECORDED = json.loads(RECORDING.read_text())

needs_libraries = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["gluoncv", "gluonnlp", "gluonts"])),
    reason="run: pip install --no-deps -r requirements-libraries.txt",
)


@pytest.fixture(scope="module")
def answers():
    return answers_of(HERE, RECORDED_RUNS)


@needs_libraries
@pytest.mark.parametrize("run", RECORDED_RUNS)
def test_run_gives_what_it_gave_on_mxnet(answers, run):
    keys = [key for key in answers if key.startswith(f"{run}:")]
    assert keys and keys == [key for key in RECORDED if key.startswith(f"{run}:")]
    for key in keys:
        got, want = compact(answers[key]), RECORDED[key]
        assert got["shape"] == want["shape"], key
        assert error_share(got["sample"], want["sample"]) <= tolerance(key), key


def python(source):
    command = [sys.executable, "-c", textwrap.dedent(source)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240)


@needs_libraries
def test_gluoncv_imports_whole_without_distutils_and_leaves_torch_alone():
    child = python("""
        import sys, torch, warnings
        import mxops.gluon_compat as mx
        version = torch.__version__
        sys.modules["distutils"] = sys.modules["distutils.version"] = None
        mx.install()
        with warnings.catch_warnings(record=True) as heard:
            import gluoncv
        assert not [warning for warning in heard if "torch" in str(warning.message)]
        assert sys.modules["torch"] is torch and torch.__version__ is version
        assert {"data", "loss", "model_zoo", "nn", "utils"} <= vars(gluoncv).keys()
        print(gluoncv._found_mxnet, "ssd_512_resnet50_v1_voc" in gluoncv.model_zoo.get_model_list())
    """)
    assert child.stdout == "True True\n", child.stderr


@needs_libraries
def test_gluoncv_does_not_hide_what_it_fails_to_import():
    child = python("""
        import sys, mxops.gluon_compat as mx
        mx.install()
        sys.modules["portalocker"] = None
        import gluoncv
    """)
    assert child.returncode == 1 and "portalocker" in child.stderr.splitlines()[-1]


def test_install_restores_old_names_and_changes_nothing_that_works():
    child = python("""
        import pickle, numpy as np, mxops.gluon_compat as mx
        before = dict(vars(np))
        mx.install()
        assert all(vars(np)[name] is value for name, value in before.items() if name != "fromstring")
        assert np.fromstring(b"AB", np.uint8).tolist() == np.fromstring("65 66", int, sep=" ").tolist()
        print(np.int is int, np.float is float, np.Inf, np.product([2, 3]), np.in1d([[1, 2]], [2]))
        print(type(mx.cpu()), pickle.loads(pickle.dumps(mx.cpu(1))))
    """)
    assert child.stdout == "True True inf 6 [False  True]\n<class 'mxnet.context.Context'> cpu(1)\n", (
        child.stderr
    )
