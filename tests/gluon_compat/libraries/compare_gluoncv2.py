"""Compares gluoncv2 0.0.64's models, hybridized and with seeded weights, here and on real MXNet 1.9.1:

    python tests/gluon_compat/libraries/compare_gluoncv2.py PYTHON_WITH_MXNET

Only this Python needs gluoncv2 (`pip install --no-deps gluoncv2==0.0.64`). MXNet's outputs stay in the
cache folder, so a second run computes only ours. It fails unless 95% of the models match.
A model that MXNet cannot hybridize runs imperatively on both sides.
"""

import argparse
import importlib.util
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from libraries.seeded import error_share, sample, seed_weights, seeded_input

TOLERANCE = 1e-3
SECONDS_FOR_A_STEP = 600
# The first keeps a signal's size through a ReLU. Deep residual networks overflow, and take a later one.
GAINS = (1.4, 1.0, 0.7, 0.5, 0.3)
LARGEST_OUTPUT = 1e4
SMALL_MODELS = ["resnet20_cifar10", "resnet10", "shufflenetv2_wd2", "efficientnet_b0", "squeezenet_v1_1"]
RECORDING = Path(__file__).with_name("gluoncv2.json")


def make_inputs(mx, name, net, draw="input"):
    if name.startswith(("jasper", "quartznet")):
        return [seeded_input(mx, (1, net.in_size, 200), draw), mx.nd.array([180], dtype="int64")]
    if name.startswith(("voca", "nvpattexp")):
        return [seeded_input(mx, (1, 1 if name.startswith("voca") else 8, 16, 29), draw), mx.nd.array([3])]
    if name.startswith("visemenet"):
        return [seeded_input(mx, (1, 8, 195), draw), seeded_input(mx, (1, 76))]
    return [seeded_input(mx, (1, 1 if name == "superpointnet" else 3, *net.in_size), draw)]


def flatten(result):
    if isinstance(result, (list, tuple)):
        return [array for item in result for array in flatten(item)]
    return [] if result is None else [result.asnumpy()]


def build(name, hybridized=True):
    from gluoncv2.model_provider import get_model

    net = get_model(name)
    net.hybridize(hybridized)
    return net


def run(mx, name, net, gain):
    inputs = make_inputs(mx, name, net)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return flatten(seed_weights(mx, net, *inputs, gain=gain)(*inputs))


def largest_error(got, want):
    return max(map(error_share, got, want)) if len(got) == len(want) else float("inf")


def measure(mx, name, net, gain):
    signal.alarm(SECONDS_FOR_A_STEP)
    outputs = run(mx, name, net, gain)
    figures = {"gain": gain, "scale": float(np.max([np.abs(output).max() for output in outputs]))}
    if figures["scale"] < LARGEST_OUTPUT:
        figures["effect"] = largest_error(flatten(net(*make_inputs(mx, name, net, "another"))), outputs)
    return outputs, figures


def on_mxnet(name, cache):
    import mxnet as mx

    try:
        return {"hybridized": True} | calibrate(mx, name, build(name), cache)
    except (AttributeError, TypeError, mx.base.NotImplementedForSymbol):  # it needs shapes or values
        return {"hybridized": False} | calibrate(mx, name, build(name, hybridized=False), cache)


def calibrate(mx, name, net, cache):
    """Finds a gain that suits the model, and keeps its outputs."""
    too_large = None
    for gain in GAINS:
        outputs, figures = measure(mx, name, net, gain)
        if figures["scale"] < LARGEST_OUTPUT:
            break
        too_large = gain
    # If another input hardly moves the outputs, a match says little of the first layers. Then look between.
    for _ in range(4):
        if too_large is None or not figures.get("effect", 1) < 3 * TOLERANCE:
            break
        gain = round((figures["gain"] + too_large) / 2, 2)
        attempt = measure(mx, name, net, gain)
        if attempt[1]["scale"] < LARGEST_OUTPUT:
            outputs, figures = attempt
        else:
            too_large = gain
    if not 0 < figures["scale"] < LARGEST_OUTPUT:
        raise ArithmeticError(f"the outputs have a scale of {figures['scale']}")
    np.savez(cache / "mxnet" / f"{name}.npz", *outputs)
    return figures


def on_mxops(name, cache):
    import mxops.gluon_compat as mx

    mx.install()
    theirs = read(cache, "mxnet", name)
    outputs = run(mx, name, build(name, theirs["hybridized"]), theirs["gain"])
    return {"error": largest_error(outputs, mxnet_outputs(cache, name))}


def mxnet_outputs(cache, name):
    with np.load(cache / "mxnet" / f"{name}.npz") as arrays:
        return list(arrays.values())


def read(cache, side, name):
    path = cache / side / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def write(cache, side, name, result):
    partial = cache / side / f"{name}.partial"
    partial.write_text(json.dumps(result))
    partial.replace(partial.with_suffix(".json"))


def chosen(options):
    """Yields names until enough of them have run on MXNet."""
    if options.models:
        yield from options.models
        return
    names = json.loads((options.cache / "names.json").read_text())
    missing = options.count
    for name in random.Random(options.seed).sample(names, len(names)):
        if missing:
            yield name
            missing -= "gain" in (read(options.cache, "mxnet", name) or {})


def work(options):
    side, cache = options.side, options.cache
    if side == "mxnet":
        import mxnet as mx
        from gluoncv2.model_provider import _models

        assert mx.__version__ == "1.9.1" and not hasattr(mx, "install"), "this is not real MXNet 1.9.1"
        (cache / "names.json").write_text(json.dumps(sorted(_models)))
    for name in chosen(options):
        if read(cache, side, name) or (side == "mxops" and "gain" not in (read(cache, "mxnet", name) or {})):
            continue
        (cache / side / "running").write_text(name)
        signal.alarm(SECONDS_FOR_A_STEP)
        try:
            result = (on_mxnet if side == "mxnet" else on_mxops)(name, cache)
        except Exception as error:
            summary = " ".join(f"{type(error).__name__}: {error}".split())
            result = {"failure": summary[:200], "traceback": traceback.format_exc()}
        write(cache, side, name, result)
        (cache / side / "running").unlink(missing_ok=True)
        print(f"{side}: {name}", file=sys.stderr, flush=True)
    os._exit(0)  # MXNet can hang at exit after an operator has failed


def supervise(python, side, cache):
    """Runs one side in a child, which starts again after a model that kills it."""
    running = cache / side / "running"
    running.parent.mkdir(parents=True, exist_ok=True)
    running.unlink(missing_ok=True)
    settings = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MXNET_ENGINE_TYPE": "NaiveEngine"}
    with tempfile.TemporaryDirectory() as folder:
        if side == "mxnet":  # it gets gluoncv2 from this environment, and nothing else
            Path(folder, "gluoncv2").symlink_to(Path(importlib.util.find_spec("gluoncv2").origin).parent)
            settings["PYTHONPATH"] = folder
        command = [python, __file__, *sys.argv[1:], "--side", side]
        while status := subprocess.run(command, env=os.environ | settings).returncode:
            if not running.exists():
                sys.exit(f"the {side} side could not start")
            write(cache, side, running.read_text(), {"failure": f"the process ended with status {status}"})
            running.unlink()


def matches(result):
    return result is not None and result.get("error", np.inf) <= TOLERANCE


def report(cache, names):
    """Returns the share that match."""
    errors, matched = [], 0
    print(f"{'model':42} {'gain':>4} {'scale':>8} {'by input':>8} {'error':>8}")
    for name in names:
        theirs, ours = read(cache, "mxnet", name), read(cache, "mxops", name)
        if "failure" in theirs:
            print(f"{name:42} left out, as it fails on MXNet: {theirs['failure']:.100}")
            continue
        errors.append(ours.get("error", np.inf))
        matched += matches(ours)
        figures = f"{theirs['gain']:4} {theirs['scale']:8.1e} {theirs['effect']:8.1e} {errors[-1]:8.1e}"
        figures += "" if theirs["hybridized"] else " (not hybridized)"
        print(f"{name:42} {figures} {'' if matches(ours) else ours.get('failure', 'DIFFERS')}")
    if not errors:
        sys.exit("none of these models runs on MXNet")
    print(
        f"{matched} of {len(errors)} models ({matched / len(errors):.0%}) are within {TOLERANCE} of the "
        f"output's scale. The median error is {np.median(errors):.1e}, and the largest {max(errors):.1e}."
    )
    return matched / len(errors)


def digest(outputs, gain):
    (output,) = outputs
    values = [float(f"{value:.7g}") for value in sample(output, 100)]
    return {"gain": gain, "shape": output.shape, "sample": values}


def record(cache):
    recording = {
        name: digest(mxnet_outputs(cache, name), read(cache, "mxnet", name)["gain"]) for name in SMALL_MODELS
    }
    RECORDING.write_text(json.dumps(recording, separators=(",", ":")) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", help="a Python that has MXNet 1.9.1")
    parser.add_argument("--count", type=int, default=100, help="how many models to pick (100)")
    parser.add_argument("--seed", type=int, default=0, help="picks the models (0)")
    parser.add_argument("--models", nargs="+", help="these, rather than a random pick")
    parser.add_argument("--cache", type=Path, default=Path(__file__).parents[3] / "build/gluoncv2")
    parser.add_argument("--resume", action="store_true", help="do not run again the models that matched")
    parser.add_argument("--record", action="store_true", help="record the outputs for test_gluoncv2.py")
    parser.add_argument("--side", choices=["mxnet", "mxops"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.record:
        options.models = SMALL_MODELS
    if options.side:
        work(options)
    if importlib.util.find_spec("gluoncv2") is None:
        parser.error("gluoncv2 is missing: pip install --no-deps gluoncv2==0.0.64")
    supervise(options.python, "mxnet", options.cache)
    if options.record:
        record(options.cache)
    names = list(chosen(options))
    for name in names:
        if not (options.resume and matches(read(options.cache, "mxops", name))):
            (options.cache / "mxops" / f"{name}.json").unlink(missing_ok=True)
    supervise(sys.executable, "mxops", options.cache)
    return report(options.cache, names) < 0.95


if __name__ == "__main__":
    sys.exit(main())
