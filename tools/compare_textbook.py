"""Trains textbook_runs.py here and on real MXNet 1.9.1, and compares the losses and the time of a step:

PYTHONPATH=tests/gluon_compat python tools/compare_textbook.py PYTHON_WITH_MXNET [RUN...]
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np

ROUNDS, TOLERANCE = 2, 5e-3


def results(python, runs):
    command = [*python, str(Path(__file__).with_name("textbook_runs.py")), *runs]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=1800).stdout)


def main(mxnet_python, *runs):
    sides = [mxnet_python], [sys.executable, "-m", "mxops.gluon_compat"]
    theirs, ours = zip(*([results(python, runs) for python in sides] for _ in range(ROUNDS)))
    errors, ratios = [], []
    for name, want in theirs[0].items():
        errors.append(np.abs(np.divide(ours[0][name]["losses"], want["losses"]) - 1).max())
        before, now = (min(one[name]["seconds"] for one in side) * 1e3 for side in (theirs, ours))
        ratios.append(before / now)
        print(f"{name:22} losses within {errors[-1]:.0e}  {before:.1f} ms, here {now:.1f}: {ratios[-1]:.2f}x")
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x")
    return not all(error <= TOLERANCE for error in errors)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
