"""Cases that run both here and on real MXNet, and the comparison of their answers.

Each file in cases/ has a `cases = Cases()`. It imports only this module, numpy, scipy and the standard
library, since record.py also loads it beside MXNet, with numpy 1.23 and no torch.
"""

import gzip
import importlib
import itertools
import json
import math
import warnings
import zlib
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
FAMILIES = sorted(path.stem for path in (HERE / "cases").glob("*.py"))

# Relative to the largest finite value in an array, and then to each value.
TOLERANCES = {"float16": (2e-3, 4e-3), "float32": (2e-6, 1e-4), "float64": (1e-12, 1e-9)}
DIGITS = {"float16": 5, "float32": 7, "float64": 13}


@dataclass(frozen=True)
class Input:
    """An input of an operator. Its values depend only on the case's name."""

    text: str
    draw: object
    dtype: str = "float32"
    stype: str = "default"
    density: float = 1.0
    differentiable: bool = True

    def astype(self, dtype):
        return replace(self, text=f"{self.text}:{dtype}", dtype=dtype)

    def sparse(self, stype, density=0.5):
        return replace(self, text=f"{self.text}:{stype}{density}", stype=stype, density=density)

    def constant(self):
        """Gets no gradient attached."""
        return replace(self, differentiable=False)

    def make(self, mx, random):
        values = np.asarray(self.draw(random))
        if self.stype != "default":
            shape = values.shape if self.stype == "csr" else values.shape[:1] + (1,) * (values.ndim - 1)
            values = values * (random.rand(*shape) < self.density)
        array = mx.nd.array(values, dtype=self.dtype)
        return array if self.stype == "default" else array.tostype(self.stype)


def _size(shape):
    return "x".join(map(str, shape))


def normal(*shape):
    return Input(_size(shape), lambda random: random.randn(*shape))


def uniform(low, high, *shape):
    return Input(f"{_size(shape)}~{low}..{high}", lambda random: random.uniform(low, high, shape))


def integers(low, high, *shape):
    """Whole numbers in [low, high), as float32 unless `astype` says otherwise."""
    return Input(f"{_size(shape)}#{low}..{high}", lambda random: random.randint(low, high, shape))


def given(values):
    text = str(np.asarray(values).tolist()).replace(" ", "")
    return Input(text if len(text) < 40 else f"given{zlib.crc32(text.encode()):x}", lambda random: values)


def find(mx, name, root="nd"):
    module = getattr(mx, root)
    for part in (f"_internal.{name}" if name.startswith("_") else name).split("."):
        module = getattr(module, part)
    return module


def head_gradients(mx, random, outputs):
    return [mx.nd.array(random.uniform(0.5, 1.5, output.shape), dtype=output.dtype) for output in outputs]


def run_operator(mx, random, name, inputs, attributes, grad, train):
    arrays = [item.make(mx, random) for item in inputs]
    variables = [
        array
        for array, item in zip(arrays, inputs)
        if grad and item.differentiable and item.dtype.startswith("float")
    ]
    for array in variables:
        array.attach_grad()
    mode = mx.autograd.record(train) if variables else mx.autograd.pause(train)
    with mode:
        result = find(mx, name)(*arrays, **attributes)
    answer = {"result": summary(mx, result)}
    if variables:
        outputs = result if isinstance(result, list) else [result]
        mx.autograd.backward(outputs, head_gradients(mx, random, outputs))
        answer["gradients"] = [array.grad for array in variables]
    # Those that changed: auxiliary and optimizer states.
    fresh = np.random.RandomState(random.seed_used)
    before = [item.make(mx, fresh).asnumpy() for item in inputs]
    answer["changed"] = {
        str(index): array
        for index, (array, old) in enumerate(zip(arrays, before))
        if array.asnumpy().tobytes() != old.tobytes()
    }
    return answer


class Random(np.random.RandomState):
    def __init__(self, name):
        self.seed_used = zlib.crc32(name.encode())
        super().__init__(self.seed_used)


@dataclass
class Case:
    subject: str  # the operator, class or function that it covers
    run: object
    looseness: float
    operator_call: dict = field(default_factory=dict)
    numpy_text: str = None  # an expression that also has a hybridized form


def _label(value):
    return getattr(value, "__name__", None) or repr(value).replace(" ", "")


class Cases(dict):
    """Cases by name. `looseness` multiplies the tolerances; say beside it why MXNet is less exact there."""

    def _add(self, name, case):
        assert name not in self, f"two cases are called {name}"
        self[name] = case

    def operator(self, name, /, *inputs, grad=True, train=True, looseness=1, **attributes):
        """Calls `nd.NAME`, and compares results, gradients and the inputs that it changes.

        Pass `grad=False` where MXNet has no gradient.
        """
        parts = [item.text for item in inputs] + [f"{k}={_label(v)}" for k, v in attributes.items()]
        call = {"name": name, "inputs": inputs, "attributes": attributes, "grad": grad, "train": train}
        title = f"{name}({','.join(parts)}){'' if train else ':predict'}"
        self._add(title, Case(name, partial(run_operator, **call), looseness, call))

    def each(self, *rows, looseness=1, **axes):
        """Adds `function(mx, random, **arguments)` for each dict in `rows` times each choice from `axes`.

        It returns arrays, numbers, strings and None, in any lists and dicts. The function is named
        `Subject` or `Subject__aspect`; an argument called `subject` overrides that.
        """

        def add(function):
            for row, choice in itertools.product(rows or [{}], itertools.product(*axes.values())):
                arguments = row | dict(zip(axes, choice))
                title = f"{function.__name__}({','.join(f'{k}={_label(v)}' for k, v in arguments.items())})"
                subject = arguments.get("subject", function.__name__.split("__")[0])
                self._add(title, Case(subject, partial(function, **arguments), looseness))
            return function

        return add


def load_cases(family):
    return importlib.import_module(f"cases.{family}").cases


def summary(mx, value):
    """Plain data for JSON. It is also a snapshot, for an array that is about to change."""
    if isinstance(value, mx.nd.NDArray):
        kind = {"array": value.stype, "ctx": str(value.context)}
        if value.stype == "default":
            return summary(mx, value.asnumpy()) | kind
        return summary(mx, value.asnumpy()) | kind | {"indices": value.indices.asnumpy().tolist()}
    if isinstance(value, np.ndarray):
        values = value.ravel().tolist()
        if value.dtype.name in DIGITS:
            values = [float(f"{number:.{DIGITS[value.dtype.name]}g}") for number in values]
        return {"array": "numpy", "dtype": value.dtype.name, "shape": list(value.shape), "values": values}
    if isinstance(value, dict):
        return {str(key): summary(mx, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [summary(mx, item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    raise SystemError(f"a case returned {type(value)}, which cannot be recorded")


def answer(mx, name, case, explain=False):
    """What the case returns, or the type of what it raises."""
    np.random.seed(0)
    mx.random.seed(0)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return summary(mx, case.run(mx, Random(name)))
    except (SystemError, NameError):  # faults of the case itself
        raise
    except Exception as error:
        if explain:
            raise
        # MXNet's subclasses of MXNetError are named after the built-in errors that they stand for.
        known = [kind for kind in type(error).__mro__ if kind.__module__ == "builtins"]
        is_plain = isinstance(error, mx.MXNetError) and known[0] is RuntimeError and len(known) == 4
        specific = (
            [kind for kind in known if kind is not RuntimeError]
            if isinstance(error, mx.MXNetError)
            else known
        )
        return {"raises": "MXNetError" if is_plain else specific[0].__name__}


def raises(recorded):
    return isinstance(recorded, dict) and recorded.keys() == {"raises"}


def compare(got, want, looseness=1, where="answer"):
    if isinstance(want, dict) and "values" in want and "array" in want:
        assert isinstance(got, dict), f"{where}: got {got}, MXNet gave an array"
        ours, theirs = ({k: v for k, v in array.items() if k != "values"} for array in (got, want))
        assert ours == theirs, f"{where}: got {ours}, MXNet gave {theirs}"
        if want["dtype"] not in TOLERANCES:
            assert got["values"] == want["values"], (
                f"{where}: got {got['values']}, MXNet gave {want['values']}"
            )
            return
        of_scale, of_value = (looseness * tolerance for tolerance in TOLERANCES[want["dtype"]])
        scale = max((abs(number) for number in want["values"] if math.isfinite(number)), default=0)
        np.testing.assert_allclose(
            got["values"], want["values"], of_value, of_scale * max(scale, 0.1), err_msg=where
        )
    elif isinstance(want, dict):
        assert isinstance(got, dict) and list(got) == list(want), f"{where}: got {got}, MXNet gave {want}"
        for key in want:
            compare(got[key], want[key], looseness, f"{where}[{key!r}]")
    elif isinstance(want, list):
        assert isinstance(got, list) and len(got) == len(want), f"{where}: got {got}, MXNet gave {want}"
        for index, item in enumerate(want):
            compare(got[index], item, looseness, f"{where}[{index}]")
    elif isinstance(want, float):
        assert isinstance(got, (int, float)), f"{where}: got {got!r}, MXNet gave {want!r}"
        np.testing.assert_allclose(got, want, 1e-5 * looseness, 1e-7 * looseness, err_msg=where)
    else:
        assert got == want, f"{where}: got {got!r}, MXNet gave {want!r}"


def recording_path(family):
    return HERE / "recorded" / f"{family}.json.gz"


def load_recording(family):
    path = recording_path(family)
    return json.loads(gzip.decompress(path.read_bytes())) if path.exists() else {}


def assert_same(got, want, where):
    """For what whole programs print."""
    if isinstance(want, dict):
        assert got.keys() == want.keys(), where
        for key in want:
            assert_same(got[key], want[key], f"{where}.{key}")
    elif isinstance(want, list):
        assert len(got) == len(want), where
        for index, item in enumerate(want):
            assert_same(got[index], item, f"{where}[{index}]")
    elif isinstance(want, float):
        assert abs(got - want) <= 1e-5 + 1e-4 * abs(want), f"{where}: {got} is not {want}"
    else:
        assert got == want, where
