"""Checks that the graphs of sym.np pass between mxops and real MXNet 1.9.1, in both directions:

    PYTHONPATH=tests/gluon_compat python tools/numpy_graphs.py PATH_TO_A_PYTHON_WITH_MXNET

Each side writes the graph of every recorded expression, and runs what the other wrote.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from numpy_calls import evaluate, make_inputs, names_in

from differential import FAMILIES, Random, compare, load_cases, load_recording, raises, summary


def expressions():
    for family in (family for family in FAMILIES if family.startswith("numpy")):
        answers = load_recording(family)
        for text, case in load_cases(family).items():
            if case.numpy_text and not raises(answers[text]):
                yield text, case, answers[text]["result"]


def write(mx, text):
    inputs = {name: mx.sym.var(name).as_np_ndarray() for name in names_in(text)}
    result = evaluate(text, mx.sym.np, mx.sym.npx, inputs)
    return mx.sym.Group(list(result) if isinstance(result, (list, tuple)) else [result]).tojson()


def matches(mx, graph, text, case, want):
    symbol, inputs = mx.sym.load_json(graph), make_inputs(mx, Random(text), text)
    results = mx.nd.CachedOp(symbol)(*(inputs[name].as_nd_ndarray() for name in symbol.list_inputs()))
    compare(summary(mx, results if isinstance(results, list) else [results]), want, case.looseness)
    return True


def isolated(function):
    """What it returns, or None if it fails. In a process of its own, since MXNet may crash."""
    with tempfile.TemporaryFile("w+") as file:
        if not os.fork():
            try:
                print(json.dumps(function()), file=file, flush=True)
            finally:
                os._exit(0)
        os.wait()
        file.seek(0)
        return json.loads(file.read() or "null")


def beside_mxnet(path):
    import mxnet as mx

    mx.npx.set_np()
    ours, theirs = json.loads(path.read_text()), {}
    for text, case, want in expressions():
        own = isolated(lambda: matches(mx, graph := write(mx, text), text, case, want) and graph)  # noqa: B023
        # Otherwise MXNet's symbols disagree with its arrays, or call back into its Python code.
        if own and '"op": "Custom"' not in own:
            theirs[text] = own, isolated(lambda: matches(mx, ours[text], text, case, want))  # noqa: B023
    path.write_text(json.dumps(theirs))


def main(mxnet_python):
    import mxops.gluon_compat as mx

    mx.npx.set_np()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graphs.json")
        path.write_text(json.dumps({text: write(mx, text) for text, _, _ in expressions()}))
        settings = os.environ | {"MXNET_ENGINE_TYPE": "NaiveEngine", "OMP_NUM_THREADS": "1"}
        subprocess.run(
            [mxnet_python, __file__, "--child", path], env=settings, check=True, capture_output=True
        )
        theirs = json.loads(path.read_text())
    faults = [f"MXNet cannot run our {text}" for text, (_, runs) in theirs.items() if not runs]
    for text, case, want in expressions():
        try:
            text in theirs and matches(mx, theirs[text][0], text, case, want)
        except (AssertionError, mx.MXNetError) as error:
            faults.append(f"we cannot run MXNet's {text}: {str(error)[:200]}")
    print(*faults, f"{len(theirs)} graphs each way, {len(faults)} faults", sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(beside_mxnet(Path(sys.argv[2])) if sys.argv[1] == "--child" else main(sys.argv[1]))
