"""Records real MXNet's answers to the differential cases. Run it with a Python that has MXNet 1.9.1:

    PYTHONPATH=tests/gluon_compat python tools/record.py [FAMILY ...]

`make record` sets one up. It lists the cases that raise, so that a mistake in one does not pass for a test.
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile

import public_names
from differential import FAMILIES, answer, load_cases, raises, recording_path


def answer_from(family, first, path):
    import mxnet as mx

    assert mx.__version__ == "1.9.1" and not hasattr(mx, "install"), "this is not real MXNet 1.9.1"
    with open(path, "a") as lines:
        for name, case in list(load_cases(family).items())[first:]:
            print(json.dumps(answer(mx, name, case)), file=lines, flush=True)
    os._exit(0)  # MXNet can hang at exit after an operator has failed


def record(family):
    """Runs the cases in a child, which starts again after any case that MXNet crashes on."""
    names, answers, crashed = list(load_cases(family)), {}, []
    # The naive engine reports an error from the call that caused it.
    settings = {"OMP_NUM_THREADS": "1", "MXNET_ENGINE_TYPE": "NaiveEngine"}
    while (first := len(answers) + len(crashed)) < len(names):
        with tempfile.NamedTemporaryFile("r") as lines:
            command = [sys.executable, __file__, "--child", family, str(first), lines.name]
            child = subprocess.run(
                command, env=settings | os.environ, capture_output=True, text=True, timeout=900
            )
            answers.update(zip(names[first:], map(json.loads, lines)))
        if child.returncode:
            crashed.append(names[len(answers) + len(crashed)])
            print(f"CRASHED {crashed[-1]}\n{child.stderr[-600:]}")
            if child.returncode == 1:
                sys.exit(1)
    for name, recorded in answers.items():
        if raises(recorded):
            print(f"  {recorded['raises']}: {name}")
    save(family, answers)
    return not crashed


def save(family, answers):
    text = json.dumps(answers, separators=(",", ":"))
    recording_path(family).write_bytes(gzip.compress(text.encode(), mtime=0))
    print(f"{family}: {len(answers)} answers, {recording_path(family).stat().st_size // 1024} KB")


def record_public_names():
    import mxnet as mx

    save("public_names", public_names.record(mx))
    return True


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        answer_from(sys.argv[2], int(sys.argv[3]), sys.argv[4])
    chosen = sys.argv[1:] or [*FAMILIES, "public_names"]
    results = [record_public_names() if family == "public_names" else record(family) for family in chosen]
    sys.exit(not all(results))
