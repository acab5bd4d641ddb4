"""Fills the modules of `np` and `npx`, which arrays and symbols each have."""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from mxops.gluon_compat._core.paths import missing
from mxops.gluon_compat._numpy import creation, elementwise, products, reductions, shaping
from mxops.gluon_compat._operators.table import OPERATORS, Operator, namespace

NUMPY = creation, elementwise, products, reductions, shaping
_SAME_NAMES = """
    batch_dot cast erf erfinv gamma gammaln gather_nd log_softmax one_hot pick reshape_like shape_array slice
    smooth_l1 softmax topk
"""
_EXTENSION = {name: name for name in _SAME_NAMES.split()} | {
    "activation": "Activation",
    "arange_like": "_contrib_arange_like",
    "batch_flatten": "Flatten",
    "batch_norm": "BatchNorm",
    "constraint_check": "_npx_constraint_check",
    "convolution": "Convolution",
    "deconvolution": "Deconvolution",
    "dropout": "Dropout",
    "embedding": "Embedding",
    "fully_connected": "FullyConnected",
    "layer_norm": "LayerNorm",
    "leaky_relu": "LeakyReLU",
    "multibox_detection": "_contrib_MultiBoxDetection",
    "multibox_prior": "_contrib_MultiBoxPrior",
    "multibox_target": "_contrib_MultiBoxTarget",
    "nonzero": "_npx_nonzero",
    "pooling": "Pooling",
    "relu": "_npx_relu",
    "reshape": "_npx_reshape",
    "rnn": "RNN",
    "roi_pooling": "ROIPooling",
    "sequence_mask": "SequenceMask",
    "sigmoid": "_npx_sigmoid",
}
EXTENSION = {name: OPERATORS[entry] for name, entry in _EXTENSION.items()}
IMAGE = namespace("_image_")


def _bound(function: FunctionType, kind: type) -> Callable[..., Any]:
    if function.__code__.co_varnames[:1] != ("kind",):
        return function

    @functools.wraps(function)
    def bound(*args: Any, **kwargs: Any) -> Any:
        return function(kind, *args, **kwargs)

    bound.__signature__ = inspect.signature(functools.partial(function, kind))  # type: ignore[attr-defined]
    return bound


@functools.cache
def functions(kind: type, *sources: ModuleType) -> dict[str, Callable[..., Any]]:
    """What these modules of `_numpy` define, for one kind of array or symbol."""
    return {
        name: _bound(function, kind)
        for source in sources
        for name, function in vars(source).items()
        if isinstance(function, FunctionType) and function.__module__ == source.__name__ and name[0] != "_"
    }


def operators(kind: Any, table: dict[str, Operator]) -> dict[str, Callable[..., Any]]:
    return {name: kind._function(name, op) for name, op in table.items()}


def fill(module: dict[str, Any], contents: dict[str, Any]) -> Callable[[str], Any]:
    """Call it last, with `globals()`. The result is the module's `__getattr__`."""
    module.update(contents)
    module["__all__"] = [*module.get("__all__", []), *contents]

    def refuse(name: str) -> Any:
        raise missing(module["__name__"], name)

    return refuse
