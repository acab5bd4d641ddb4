"""What the source is made of: values, the steps that make them, and the layers that steps call."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mxops.gluon_compat._graph.lowering import lower
from mxops.gluon_compat._graph.nodes import Entry, variables

POSITIONAL: Any = object()  # as the default of an argument that has none


def literal(value: Any) -> str:
    """Strings are never the graph's own, but words that a form has chosen."""
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, float):
        if not math.isfinite(value):
            return "torch.nan" if math.isnan(value) else f"{'-' * (value < 0)}torch.inf"
        # Files spell out float32's errors: 1e-05 stands there as 9.9999997473787516e-06.
        return repr(float(str(np.float32(value))) if 1e-37 < abs(value) < 1e38 else value).replace("e+", "e")
    return repr(value)


class Weight(NamedTuple):
    """One tensor of the source, from a graph's weights. The same rearrangement gives its gradient."""

    entry: Entry
    part: str = ""
    arrange: Callable[[Tensor], Tensor] = torch.clone

    def of(self, tensors: Mapping[str, Tensor]) -> Tensor:
        (whole,) = lower([self.entry])(*(tensors[node.name] for node in variables([self.entry])))
        return self.arrange(whole).clone(memory_format=torch.contiguous_format)

    @property
    def identity(self) -> tuple[Any, ...]:
        node, index = self.entry
        return node if node.op else node.name, index, self.part


@dataclass(eq=False)
class Argument:
    name: str
    value: Any
    default: Any = POSITIONAL


@dataclass(eq=False)
class Layer:
    """Whatever `__init__` makes: a module, a parameter or a buffer."""

    kind: str
    hint: str  # for its name
    arguments: list[Argument] = field(default_factory=list)
    weights: dict[str, Weight] = field(default_factory=dict)
    parts: dict[str, "Layer"] = field(default_factory=dict)  # by their names, or in a container their numbers
    wrapper: str = "{}"

    @property
    def is_container(self) -> bool:
        return self.kind in ("nn.Sequential", "nn.ModuleList")

    @property
    def is_tensor(self) -> bool:
        return "" in self.weights

    def all_arguments(self) -> list[Argument]:
        inside = self.parts.values() if self.is_container else ()
        return [*self.arguments, *(argument for part in inside for argument in part.all_arguments())]

    def all_weights(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Weight]]:
        for name, weight in self.weights.items():
            yield (*path, name) if name else path, weight
        for name, part in self.parts.items():
            yield from part.all_weights((*path, name))


@dataclass(eq=False)
class Value:
    hint: str = "out"
    is_index: bool = False  # int64 in the source, though the graph has floats


@dataclass(eq=False)
class Scope:
    """Steps that become a class, unless it is only a container or one of Gluon's own layers."""

    class_name: str
    name: str = ""
    is_container: bool = False
    is_layer: bool = False


@dataclass(eq=False)
class Step:
    text: str  # with {0}, {1}, ... for the inputs, and {layer}
    inputs: list[Value]
    outputs: list[Value]
    layer: Layer | None = None
    as_layer: Layer | None = None  # what a function becomes in a Sequential
    targets: str = ""  # how several outputs are nested, if they are
    only_sizes: set[Value] = field(default_factory=set)  # inputs whose values it does not read
    name: str = ""  # for its layer
    path: tuple[Scope, ...] = ()
    is_loop: bool = False  # it calls each of its layers in turn, on its first input
    refusal: str = ""

    @property
    def is_plain_call(self) -> bool:
        return (self.text == "{layer}({0})" or self.as_layer is not None) and len(self.outputs) == 1


def users_of(steps: list[Step]) -> dict[Value, list[Step]]:
    users: dict[Value, list[Step]] = {value: [] for step in steps for value in (*step.inputs, *step.outputs)}
    for step in steps:
        for value in step.inputs:
            users[value].append(step)
    return users
