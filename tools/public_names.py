"""MXNet's public names and signatures, and the page of those that are missing here.

Beside real MXNet, record.py calls `record`. Beside mxops, this writes the page:

    make names
"""

import importlib
import inspect
from pathlib import Path

from differential import load_recording

PAGE = Path(__file__).parents[1] / "docs/mxnet-names.md"

MODULES = """
    attribute autograd callback context contrib.amp contrib.io contrib.onnx contrib.quantization contrib.text
    engine executor gluon gluon.contrib.cnn gluon.contrib.data gluon.contrib.estimator gluon.contrib.nn
    gluon.contrib.rnn gluon.data gluon.data.vision gluon.data.vision.transforms gluon.loss
    gluon.model_zoo.vision gluon.nn gluon.rnn gluon.utils image initializer io kvstore library lr_scheduler
    metric model module monitor name numpy numpy.linalg numpy.random numpy_extension
    numpy_extension.random ndarray ndarray.contrib ndarray.image ndarray.linalg ndarray.random
    ndarray.sparse operator optimizer optimizer.contrib profiler random recordio registry rnn rtc runtime
    symbol symbol.contrib symbol.image symbol.linalg symbol.random symbol.sparse test_utils util visualization
"""

# They are here, but only to say that they are not implemented.
ONLY_RAISE = """
    numpy:mirr numpy:npv numpy:ppmt numpy:pv numpy:rate
"""

# Helpers of MXNet's own that only lack an underscore.
_INTERNAL = ("backward_", "get_indexing_dispatch_code", "get_oshape_of_gather_nd_op", "indexing_key_expand")


def parameters(thing):
    """Names, and the defaults that are plain values."""
    try:
        found = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return None
    plain = (bool, int, float, str, tuple, type(None))
    return [
        [
            p.name,
            repr(p.default).replace(str(Path.home()), "~")
            if isinstance(p.default, plain)
            else ""
            if p.default is p.empty
            else "?",
        ]
        for p in found
        if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    ]


def _belongs(thing, module):
    home = getattr(thing, "__module__", None) or ""
    if module.__name__.startswith("mxnet.numpy"):  # which borrow from everywhere
        return (
            callable(thing) and (not inspect.isclass(thing) or home == "mxnet.numpy") and home != "mxnet.base"
        )
    return callable(thing) and (
        home.startswith(module.__name__) or (module.__name__ == "mxnet.random" and ".random" in home)
    )


def record(mx):
    names = {}
    for path in MODULES.split():
        module = importlib.import_module(f"mxnet.{path}")
        for name, thing in sorted(vars(module).items()):
            if name.startswith("_") or name.startswith(_INTERNAL) or not _belongs(thing, module):
                continue
            names[f"{path}:{name}"] = parameters(thing)
            has_members = inspect.isclass(thing) and path != "numpy"  # most of ndarray's only raise
            for member, value in sorted(vars(thing).items()) if has_members else ():
                if not member.startswith("_") and (inspect.isfunction(value) or isinstance(value, property)):
                    names[f"{path}:{name}.{member}"] = parameters(value)
    operators = {}
    for name in mx.operator.get_all_registered_operators():
        if "_backward" not in name and not name.startswith(("_np", "_sg_")):
            arguments = mx.operator.get_operator_arguments(name)
            operators[name] = [
                [
                    key,
                    kind.partition("default=")[2].strip("'")
                    if "NDArray" not in kind and "Symbol" not in kind
                    else None,
                ]
                for key, kind in zip(arguments.names, arguments.types)
            ]
    return {"names": names, "operators": dict(sorted(operators.items()))}


def look_up(key):
    """What mxops has under "module:name", or None."""
    path, name = key.split(":")
    try:
        thing = importlib.import_module(f"mxops.gluon_compat.{path}")
    except ModuleNotFoundError:
        return None
    for part in name.split("."):
        thing = getattr(thing, part, None)
    return thing


def page():
    by_module = {}
    for key in load_recording("public_names")["names"]:
        path, name = key.split(":")
        owner = name.partition(".")[0]
        if owner == name or look_up(f"{path}:{owner}") is not None:
            by_module.setdefault(path, {})[name] = look_up(key) is not None and key not in ONLY_RAISE.split()
    rows = []
    for path, names in by_module.items():
        if lack := [f"`{name}`" for name, found in names.items() if not found]:
            rows.append(f"| `{path}` | {' '.join(lack) if any(names.values()) else 'Everything'} |")
    return (
        "# What is missing of MXNet\n\n"
        "The public functions, classes and methods of MXNet 1.9.1 that `mxops.gluon_compat` lacks, or has\n"
        "only in order to raise. `python -m mxops scan` says which of them your code uses, and\n"
        "`make names` generates this page.\n\n"
        "| Module | Missing |\n|---|---|\n" + "\n".join(rows) + "\n"
    )


if __name__ == "__main__":
    PAGE.write_text(page())
