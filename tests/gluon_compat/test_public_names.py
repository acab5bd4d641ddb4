"""Names and signatures against MXNet's, and that nothing escapes the differential test."""

import inspect
import re

import pytest
from numpy_calls import BEYOND_MXNET

import mxops.gluon_compat as mx
from mxops.gluon_compat._numpy.namespaces import EXTENSION
from mxops.gluon_compat._operators.table import OPERATORS, namespace

from differential import FAMILIES, load_cases, load_recording
from public_names import PAGE, look_up, page, parameters

RECORDED = load_recording("public_names")
SUBJECTS = {case.subject for family in FAMILIES for case in load_cases(family).values()}

# Real MXNet cannot run these on a CPU. Ordinary tests cover them.
WITHOUT_AN_ORACLE = {"_contrib_count_sketch", "_contrib_fft", "_contrib_ifft"}
WITHOUT_AN_ORACLE |= {"_mxops_quantized_dense", "_mxops_quantized_embedding"}  # test_quantization.py
IN_GRAPH_CASES = {"_cond", "_foreach", "_while_loop"}  # cases/symbol.py


def test_the_page_of_names_is_current():
    assert PAGE.read_text() == page(), "run: make names"


def test_every_public_operator_of_nd_is_there():
    spaces = ("ndarray:", "ndarray.linalg:", "ndarray.random:", "ndarray.sparse:", "ndarray.image:")
    missing = {key for key in RECORDED["names"] if key.startswith(spaces) and look_up(key) is None}
    assert missing <= {"ndarray:imdecode"}  # MXNet's own always raises; the working one is image.imdecode


def spellings(op):
    for name in (name for name, other in OPERATORS.items() if other is op):
        yield name
        for module in ("contrib", "image", "linalg", "random", "sparse"):
            if name.startswith(f"_{module}_"):
                yield name.replace(f"_{module}_", f"{module}.", 1)


def test_every_operator_has_a_differential_case():
    covered = SUBJECTS | WITHOUT_AN_ORACLE | IN_GRAPH_CASES
    classic = [op for op in OPERATORS.values() if not op.name.startswith("_np")]
    assert sorted({op.name for op in classic if not covered.intersection(spellings(op))}) == []


def test_every_function_of_np_is_there_and_has_a_case():
    texts = " ".join([*(name for family in FAMILIES for name in load_cases(family)), *BEYOND_MXNET])
    keys = [key for key in RECORDED["names"] if key.startswith("numpy")]
    assert len(keys) > 300 and [key for key in keys if look_up(key) is None] == []
    calls = [key.replace("numpy_extension", "npx").replace("numpy", "np").replace(":", ".") for key in keys]
    others = "np mirr npv ppmt pv rate ndarray printoptions cpu pinned gpu gpus info context capability"
    others += " array shape load save seed waitall"  # the last words of names that test_numpy.py covers
    missing = [call for call in calls if f"{call}(" not in texts]
    assert [call for call in missing if re.split("[._]", call)[-1] not in others.split()] == []


@pytest.mark.parametrize(
    "module,base",
    [
        *((f"gluon.{name}", "gluon:Block") for name in ("nn", "rnn", "loss", "contrib.nn", "contrib.rnn")),
        ("optimizer", "optimizer:Optimizer"),
        ("metric", "metric:EvalMetric"),
        ("initializer", "initializer:Initializer"),
        ("lr_scheduler", "lr_scheduler:LRScheduler"),
    ],
)
def test_every_class_has_a_differential_case(module, base):
    classes = {key.split(":")[1]: look_up(key) for key in RECORDED["names"] if key.startswith(f"{module}:")}
    classes = {n: c for n, c in classes.items() if inspect.isclass(c) and issubclass(c, look_up(base))}
    tested = [cls for name, cls in classes.items() if name in SUBJECTS | WITHOUT_AN_ORACLE]
    assert tested
    # A base class is tested through its subclasses.
    assert [
        name for name, cls in classes.items() if not any(issubclass(other, cls) for other in tested)
    ] == []


def test_operators_have_the_attributes_and_defaults_of_mxnet():
    faults = []
    for name, op in OPERATORS.items():
        if name not in RECORDED["operators"] or name == "_linspace":  # MXNet lists arange's for it
            continue
        theirs = {k: v for k, v in RECORDED["operators"][name] if v is not None and k != op.count_attribute}
        # MXNet takes SparseEmbedding's last, but does not list it.
        if [key for key in op.attribute_names if key not in ("subgraphs", "deterministic")] != list(theirs):
            faults.append(f"{name}: {op.attribute_names} is not {list(theirs)}")
            continue
        for key, text in theirs.items():
            if key in op.defaults and text and op.parsers[key](text) != pytest.approx(op.defaults[key]):
                faults.append(f"{name}: {key}={op.defaults[key]!r} is not {text}")
    assert faults == []


def test_functions_have_the_parameters_of_mxnet():
    generated = {
        name
        for prefix in ("", "_contrib_", "_image_", "_linalg_", "_random_", "_sparse_")
        for name in namespace(prefix)
    }
    generated |= EXTENSION.keys()
    faults = []
    for key, theirs in RECORDED["names"].items():
        if key in ("executor:Executor", "io:MXDataIter", "symbol:Symbol"):  # these took handles from C
            continue
        thing = look_up(key)
        is_operator = (
            key.startswith(("ndarray", "symbol", "numpy_ext"))
            and key.split(":")[1].split(".")[-1] in generated
        )
        if thing is None or not theirs or (is_operator and hasattr(thing, "__signature__")):
            continue
        ours = parameters(thing) or []
        takes_any = any(p.kind is p.VAR_KEYWORD for p in inspect.signature(thing).parameters.values())
        for at, (name, default) in enumerate(theirs):
            if at >= len(ours) and takes_any:
                break
            # A parameter without a default may gain one. The deformable layers look up their op_name.
            default = "" if name == "op_name" else default
            if (
                at >= len(ours)
                or ours[at][0] != name
                or (default not in ("", "?") and ours[at][1] not in (default, "?"))
            ):
                faults.append(f"{key}: {ours} is not {theirs}")
                break
    assert faults == []


def test_version_is_the_one_that_libraries_expect():
    assert mx.__version__ == "1.9.1"
