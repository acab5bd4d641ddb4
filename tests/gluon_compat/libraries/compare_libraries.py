"""Compares models of GluonCV, GluonNLP and GluonTS, with seeded weights, here and on real MXNet 1.9.1:

    python tests/gluon_compat/libraries/compare_libraries.py PYTHON_WITH_MXNET [RUN...]

Both Pythons need the libraries; `make compare-libraries` sets that up. library_runs.py has the runs.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from libraries.seeded import error_share, sample

HERE = (sys.executable, "-m", "mxops.gluon_compat")
RECORDING = Path(__file__).with_name("libraries.json")
RECORDED_RUNS = [
    "cifar_resnet20_v1/imperative",
    "cifar_resnet20_v1/hybridized",
    "ssd_512_mobilenet1.0_voc/hybridized",
    "exported_ssd",
    "bert/imperative",
    "bert/hybridized",
    "bert_step/hybridized",
    "deepar/hybridized",
]


def tolerance(key):
    """As a share of the answer's largest value."""
    if key.endswith(":sampled median"):  # of 400 draws, from another random stream
        return 0.2
    return 1e-3


def answers_of(python, runs):
    """By "run:answer", from a child process."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "answers.npz")
        command = [*python, str(Path(__file__).with_name("library_runs.py")), str(path), *runs]
        child = subprocess.run(command, capture_output=True, text=True, timeout=1800)
        if child.returncode:
            raise RuntimeError(f"{' '.join(command)} failed:\n{child.stderr}")
        with np.load(path) as answers:
            return dict(answers)


def compact(values):
    return {"shape": list(values.shape), "sample": [float(f"{value:.6g}") for value in sample(values, 60)]}


def record(mxnet_python):
    answers = answers_of([mxnet_python], RECORDED_RUNS)
    lines = [f"{json.dumps(key)}: {json.dumps(compact(values))}" for key, values in answers.items()]
    RECORDING.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def compare(mxnet_python, runs):
    theirs, ours = answers_of([mxnet_python], runs), answers_of(HERE, runs)
    matches = 0
    for key, want in theirs.items():
        error = error_share(ours[key], want)
        matches += error <= tolerance(key)
        print(f"{key:60} {error:8.1e} {'ok' if error <= tolerance(key) else 'DIFFERS'}")
    print(f"{matches} of {len(theirs)} answers match")
    return matches == len(theirs)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", help="of an environment with MXNet 1.9.1")
    parser.add_argument("runs", nargs="*", help="such as bert/hybridized; all by default")
    parser.add_argument("--record", action="store_true", help="write the answers that the tests replay")
    arguments = parser.parse_args()
    if arguments.record:
        record(arguments.python)
    elif not compare(arguments.python, arguments.runs):
        sys.exit(1)
