"""The table of forms, and what a form may ask of the node that it writes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._export.source.names import last_word
from mxops.gluon_compat._export.source.steps import Argument, Layer, Step, Value, Weight
from mxops.gluon_compat._graph.nodes import Entry, Node, in_order
from mxops.gluon_compat._operators.table import OPERATORS, Operator

Form = Callable[["Call"], str]
FORMS: dict[Operator, Form] = {}
MOVES: set[Operator] = set()  # those that only move their first input's values, so that integers pass through
_REARRANGING = {
    "Concat",
    "_rnn_param_concat",
    "Reshape",
    "_copy",
    "Flatten",
    "transpose",
    "stack",
    "SwapAxis",
}
_CASTS = {torch.float32: "float", torch.float64: "double", torch.float16: "half", torch.int64: "long"}


class Unwritable(Exception):
    pass


def form(*names: str, moves: bool = False) -> Callable[[Form], Form]:
    """Enters a function that gives a node's expression. It need not check what the operator does."""

    def enter(function: Form) -> Form:
        FORMS.update(dict.fromkeys((OPERATORS[name] for name in names), function))
        MOVES.update(OPERATORS[name] for name in names if moves)
        return function

    return enter


def cast_to(dtype: torch.dtype) -> str:
    return f".{_CASTS[dtype]}()" if dtype in _CASTS else f".to({dtype})"


@dataclass
class Facts:
    """About the graph, and the steps written so far."""

    weights: Mapping[str, Tensor]
    samples: list[dict[Entry, Tensor]]  # every result, without its values, at each of several sizes
    inputs: list[Entry]
    values: dict[Entry, Value] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)


class Call:
    """Inputs are counted as in the graph. Asking for one gives the text that stands for it."""

    def __init__(self, node: Node, facts: Facts) -> None:
        assert node.op
        self.node, self.kind, self.facts = node, node.op.name, facts
        self.options = SimpleNamespace(**node.op.defaults | node.attributes)
        self.step, self.hint = Step("", [], []), "out"
        self.count, self.result = len(node.inputs), facts.samples[0][node, 0]

    def like(self, at: int = 0) -> Tensor:
        return self.facts.samples[0][self.node.inputs[at]]

    def _enter(self, entry: Entry) -> tuple[str, Value]:
        value = self.facts.values.get(entry) or self._stored(entry)
        if value not in self.step.inputs:
            self.step.inputs.append(value)
            self.step.only_sizes.add(value)
        return f"{{{self.step.inputs.index(value)}}}", value

    def _stored(self, entry: Entry) -> Value:
        """A weight that no layer of torch's holds."""
        node, tensor = entry[0], self.facts.weights[entry[0].name]
        is_constant = node.text.get("__init__", "").lower().startswith('["constant_')
        wrapper = "nn.Parameter({})" if tensor.is_floating_point() and not is_constant else "nn.Buffer({})"
        arguments = [Argument("shape", tuple(tensor.shape)), Argument("dtype", tensor.dtype, torch.float32)]
        layer = Layer("torch.zeros", last_word(node.name), arguments, {"": Weight(entry)}, wrapper=wrapper)
        self.facts.steps.append(Step("{layer}", [], [value := Value()], layer))
        return value

    def sized(self, at: int | Entry = 0) -> str:
        """For its sizes and its device."""
        return self._enter(self.node.inputs[at] if isinstance(at, int) else at)[0]

    def _read(self, at: int) -> tuple[str, bool]:
        text, value = self._enter(self.node.inputs[at])
        self.step.only_sizes.discard(value)
        return text, value.is_index

    def x(self, at: int = 0) -> str:
        text, is_index = self._read(at)
        keeps_index = at == 0 and self.node.op in MOVES
        return text + cast_to(self.like(at).dtype) if is_index and not keeps_index else text

    def index(self, at: int) -> str:
        text, is_index = self._read(at)
        return text if is_index or self.like(at).dtype is torch.int64 else f"{text}.long()"

    def all(self) -> str:
        return ", ".join(map(self.x, range(self.count)))

    def has_weights(self, *places: int) -> bool:
        """Whether those inputs that are there are stored, and at most rearranged."""
        nodes = in_order(self.node.inputs[at] for at in places if at < self.count)
        return all(
            node.op.name in _REARRANGING if node.op else node.name in self.facts.weights for node in nodes
        )

    def weight(self, at: int, part: str = "", arrange: Callable[[Tensor], Tensor] = torch.clone) -> Weight:
        if not self.has_weights(at):
            raise Unwritable("torch's layer holds its weights, and these are computed")
        return Weight(self.node.inputs[at], part, arrange)

    def layer(
        self,
        kind: str,
        hint: str,
        given: dict[str, Any],
        optional: Mapping[str, tuple[Any, Any]] = {},
        **weights: Weight,
    ) -> str:
        """`optional` has each argument's value, and then torch's default."""
        arguments = [Argument(*pair) for pair in given.items()]
        arguments += [Argument(name, *pair) for name, pair in optional.items()]
        if weights:
            dtype = self.facts.samples[0][next(iter(weights.values())).entry].dtype
            arguments.append(Argument("dtype", dtype, torch.float32))
        self.step.layer = Layer(kind, hint, arguments, weights)
        return "{layer}"

    def or_in_a_sequential(self, kind: str, **arguments: Any) -> None:
        self.step.as_layer = Layer(kind, "activation", [Argument(*pair) for pair in arguments.items()])

    def placed(self, like: str = "") -> str:
        """The last arguments of a call that makes the result from nothing."""
        dtype = "" if self.result.dtype is torch.float32 else f", dtype={self.result.dtype}"
        return f"{dtype}, device={like or self.sized(self.facts.inputs[0])}.device"
