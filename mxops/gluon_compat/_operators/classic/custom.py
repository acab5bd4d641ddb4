"""The table's entry for operators written in Python. `mx.operator.register` supplies their definitions."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.table import Attributes, operator


class Definition(Protocol):
    arguments: list[str]
    states: list[str]
    outputs: list[str]

    def input_shapes(self, known: Sequence[Shape]) -> Sequence[Shape]: ...

    def empty_results(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]: ...

    def run(self, tensors: Sequence[Tensor], instances: dict[Any, Any]) -> tuple[Tensor, ...]: ...


DEFINITIONS: dict[str, Callable[[dict[str, str]], Definition]] = {}


def _define(attributes: Attributes) -> Definition:
    name = attributes.get("op_type")
    if name not in DEFINITIONS:
        raise MXNetError(f"no operator is registered as {name!r}; import the module that registers it first")
    return DEFINITIONS[name]({key: value for key, value in attributes.items() if key != "op_type"})


def _input_names(attributes: Attributes) -> list[str]:
    definition = _define(attributes)
    return definition.arguments + definition.states


def _input_shapes(attributes: Attributes, known: Sequence[Shape]) -> dict[str, Shape]:
    return dict(zip(_input_names(attributes), _define(attributes).input_shapes(known), strict=False))


def _meta(*data: Tensor, **attributes: Any) -> tuple[Tensor, ...]:
    return _define(attributes).empty_results(data)


@operator(
    "Custom",
    has_instances=True,
    is_loss=True,
    variadic_names=_input_names,
    outputs=lambda attributes: _define(attributes).outputs,
    auxiliary=lambda attributes: _define(attributes).states,
    shapes_from_all=_input_shapes,
    meta=_meta,
)
def custom(*data: Tensor, op_type: str, **settings: Any) -> tuple[Tensor, ...]:
    """Runs the operator registered as `op_type`. Other keywords reach it as strings."""
    instances = settings.pop("__instances__", {})  # an executor keeps its operator objects between calls
    return _define(settings | {"op_type": op_type}).run(data, instances)
