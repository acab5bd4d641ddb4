"""Turns a graph into one Python function on bare tensors."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._graph.nodes import Entry, Node, in_order
from mxops.gluon_compat._operators.losses import tied
from mxops.gluon_compat._operators.table import INPUT_ERRORS, Attributes, failure

Lowered = Callable[..., tuple[Tensor, ...]]


def as_tuple(results: Any) -> Sequence[Tensor]:
    return (results,) if isinstance(results, Tensor) else results


def call_attributes(node: Node) -> Attributes:
    if not node.subgraphs:
        return node.attributes
    return node.attributes | {"subgraphs": [lower(heads) for heads in node.subgraphs]}


def is_loss(node: Node) -> bool:
    return bool(node.op and node.op.is_loss) or any(
        is_loss(inner) for heads in node.subgraphs for inner in in_order(heads)
    )


def _losses_behind(steps: Sequence[Node]) -> dict[Node, dict[Entry, None]]:
    """For each node that has any, the results of the losses that it is or depends on."""
    behind: dict[Node, dict[Entry, None]] = {}
    for node in steps:
        found = dict.fromkeys(loss for source, _ in node.inputs for loss in behind.get(source, ()))
        if found := found | dict.fromkeys(node.results() if is_loss(node) else ()):
            behind[node] = found
    return behind


class _Writer:
    """The source holds only names made up here and the operators' own keywords, never text from a graph."""

    def __init__(self) -> None:
        self.constants: dict[str, Any] = {"as_tuple": as_tuple, "tied": tied}
        self.names: dict[Entry, str] = {}

    def constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def declare(self, node: Node) -> str:
        for entry in node.results():
            self.names[entry] = f"v{len(self.names)}"
        return self.listed(node.results())

    def listed(self, entries: Sequence[Entry | None]) -> str:
        return "".join(f"{self.names[entry] if entry else None}, " for entry in entries)

    def result(self, entry: Entry, losses: Sequence[Entry]) -> str:
        return f"tied({self.listed([entry, *losses])}), " if losses else self.listed([entry])

    def statement(self, node: Node, attributes: Attributes, owns_input: bool) -> str:
        op = node.op
        assert op
        arguments = self.listed(op.arrange(node.inputs, attributes))
        if op.takes_any_attribute:
            arguments += f"**{self.constant(attributes)}"
        else:
            arguments += ", ".join(
                f"{key}={self.constant(attributes[key])}" for key in op.parsers if key in attributes
            )
        function = (owns_input and op.in_place) or op.in_graphs or op.function
        if modes.precision:
            function = modes.precision.around(op, attributes, function)
        call, targets = f"{self.constant(function)}({arguments})", self.declare(node)
        if callable(op.outputs) or len(op.outputs) > 1:
            return f"({targets}) = as_tuple({call})"
        return f"{targets[:-2]} = {call}"


def lower(
    heads: Sequence[Entry], sizes: Mapping[Node, tuple[int, ...]] = {}, keeps_operators: bool = False
) -> Lowered:
    """A function from the variables, in order, to the heads. `sizes` completes the shapes of constants.

    It keeps to the mixed precision that holds now.
    """
    nodes, writer = in_order(heads), _Writer()
    steps = [node for node in nodes if node.op]
    parameters = "".join(writer.declare(node) for node in nodes if node.op is None)
    last_user = {entry: node for node in steps for entry in node.inputs if entry[0].op}
    behind = _losses_behind(steps)
    losses = {entry: [loss for loss in behind.get(entry[0], ()) if loss != entry] for entry in heads}
    for entry in itertools.chain(heads, *losses.values()):
        last_user.pop(entry, None)
    users = Counter(entry for node in steps for entry in node.inputs)
    lines = [f"def graph({parameters}):"]
    for node in steps:
        attributes = call_attributes(node) | ({"shape": sizes[node]} if node in sizes else {})
        if keeps_operators and node.op and node.op.has_instances:
            attributes["__instances__"] = {}
        finished = [entry for entry in dict.fromkeys(node.inputs) if last_user.get(entry) is node]
        release = f"; del {writer.listed(finished)}" if finished else ""
        owns_input = any(
            users[entry] == 1 and entry[0].op and entry[0].op.has_fresh_result for entry in finished
        )
        lines.append(f"    {writer.statement(node, attributes, owns_input)}{release}")
    lines.append(f"    return ({''.join(writer.result(entry, losses[entry]) for entry in heads)})")
    exec(compile("\n".join(lines), "<mxops graph>", "exec"), writer.constants)
    graph = writer.constants.pop("graph")

    def run(*tensors: Tensor) -> tuple[Tensor, ...]:
        try:
            return graph(*tensors)
        except INPUT_ERRORS as error:
            inside = error.__traceback__.tb_next if error.__traceback__ else None
            if inside is None:
                raise
            raise failure(str(steps[inside.tb_lineno - 2]), error) from error

    return run
