"""Which operators have another form in exported files, and which have none."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.torch_operators import OnlyTorch
from mxops.gluon_compat._graph.nodes import Entry, copy_graph, in_order
from mxops.gluon_compat._operators.table import OPERATORS, Operator

Options = Any  # the attributes by name, with `for_onnx`
_FORMS: dict[Operator, Callable[..., Any]] = {}
REFUSED: dict[Operator, tuple[str, bool]] = {}  # why, and whether only for ONNX


def form(*names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Enters `function(options, *inputs)`. It need check nothing, since the operator itself has run first."""

    def enter(function: Callable[..., Any]) -> Callable[..., Any]:
        _FORMS.update(dict.fromkeys((OPERATORS[name] for name in names), function))
        return function

    return enter


def refuse(names: str, reason: str, only_onnx: bool = False) -> None:
    REFUSED.update(dict.fromkeys((OPERATORS[name] for name in names.split()), (reason, only_onnx)))


@functools.cache
def _portable(op: Operator, for_onnx: bool) -> Operator:
    """Never the operator's own variant for graphs, whose layouts in memory would put bounds on the sizes."""

    def function(*inputs: Any, **attributes: Any) -> Any:
        if op in _FORMS:
            return _FORMS[op](SimpleNamespace(**op.defaults | attributes, for_onnx=for_onnx), *inputs)
        with OnlyTorch():
            return op.function(*inputs, **attributes)

    return dataclasses.replace(op, in_graphs=function, in_place=None)


def made_portable(heads: Sequence[Entry], for_onnx: bool) -> list[Entry]:
    """A copy of a graph. An operator that the format cannot hold raises MXNetError."""
    heads = copy_graph(heads)
    for node in in_order(heads):
        if node.op in REFUSED and (for_onnx or not REFUSED[node.op][1]):
            raise MXNetError(
                f"{node} cannot be converted{' to ONNX' * REFUSED[node.op][1]}: {REFUSED[node.op][0]}"
            )
        node.subgraphs = [made_portable(inner, for_onnx) for inner in node.subgraphs]
        node.op = node.op and _portable(node.op, for_onnx)
    return heads
