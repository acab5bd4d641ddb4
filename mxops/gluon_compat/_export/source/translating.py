"""Turns each node of a graph into a step."""

import re
from collections.abc import Mapping

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._export.checkpoint import Checkpoint
from mxops.gluon_compat._export.source import layer_forms, math_forms, numpy_forms, shape_forms  # noqa: F401
from mxops.gluon_compat._export.source.call import FORMS, MOVES, Call, Facts, Unwritable
from mxops.gluon_compat._export.source.steps import Layer, Scope, Step, Value
from mxops.gluon_compat._graph.nodes import Node

SCOPE = "__scope__"  # an attribute that says in which block's call a node was made
_MOST_TARGETS = 4


def index_inputs(checkpoint: Checkpoint) -> set[str]:
    """Those that reach an embedding as they are, or are lengths."""
    found = set()
    for node in checkpoint.nodes:
        for role, (source, _) in node.named_inputs():
            is_token = role == "data" and node.op and node.op.name.endswith("Embedding")
            if is_token or role in ("sequence_length", "length"):
                while source.op and (source.op in MOVES or source.op.name == "Cast"):
                    source = source.inputs[0][0]
                found.add(source.name if source.op is None else "")
    return found & set(checkpoint.inputs)


def _own_name(node: Node) -> str:
    """A name that a person gave, such as fc1, and not one that Gluon put together."""
    is_short = re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+){0,2}", node.name) and len(node.name) <= 20
    is_automatic = node.name.endswith("_fwd") or (node.op and node.op.name.lower() in node.name)
    return node.name if is_short and not is_automatic else ""


def _write(node: Node, facts: Facts) -> None:
    call = Call(node, facts)
    step = call.step
    try:
        if node.op not in FORMS:
            raise Unwritable("it has no form in torch's own layers and functions yet")
        step.text = FORMS[node.op](call)
    except Unwritable as error:
        step.refusal = f"{node} cannot be written as source: {error}"
    if step.text == "{0}":
        facts.values[node, 0] = step.inputs[0]
        return
    first = facts.values.get(node.inputs[0]) if node.op in MOVES else None
    results = [Value(call.hint, bool(first and first.is_index)) for _ in node.output_names]
    if node.op and node.op.name == "RNN":
        results[0].hint = "out"
    facts.values.update(zip(node.results(), results, strict=True))
    facts.steps.append(step)
    step.outputs, step.name = results, _own_name(node)
    if len(results) > _MOST_TARGETS:
        step.outputs = [Value("parts")]
        facts.steps += [Step(f"{{0}}[{at}]", step.outputs, [result]) for at, result in enumerate(results)]


def _needed(steps: list[Step], outputs: list[Value]) -> list[Step]:
    wanted, kept = set(outputs), []
    for step in reversed(steps):
        if not wanted.isdisjoint(step.outputs):
            if step.refusal:
                raise MXNetError(step.refusal)
            wanted.update(step.inputs)
            kept.append(step)
    return kept[::-1]


def _share_layers(steps: list[Step]) -> None:
    """A layer that the graph applies several times is made once."""
    made: dict[object, Layer] = {}
    for step in steps:
        if (layer := step.layer) and layer.weights:
            settings = [(argument.name, argument.value) for argument in layer.arguments]
            key = (layer.kind, *settings, *(weight.identity for weight in layer.weights.values()))
            step.layer = made.setdefault(key, layer)


def translate(
    checkpoint: Checkpoint, facts: Facts, paths: Mapping[str, tuple[Scope, ...]]
) -> tuple[list[Step], list[Value], list[Value]]:
    """The steps, the inputs and the outputs. `paths` has the blocks that each value of SCOPE stands for."""
    indices = index_inputs(checkpoint)
    inputs = {name: Value(name, name in indices) for name in checkpoint.inputs}
    facts.values |= {(node, 0): inputs[node.name] for node in checkpoint.variables if node.name in inputs}
    for node in checkpoint.nodes:
        if node.op:
            written = len(facts.steps)
            _write(node, facts)
            for step in facts.steps[written:] if paths else ():
                step.path, step.name = paths.get(node.text.get(SCOPE, ""), ()), ""
    if weights := [node for node, index in checkpoint.graph._heads if (node, index) not in facts.values]:
        raise MXNetError(f"{weights[0]} cannot be written as source: it is a weight, and also an output")
    outputs = [facts.values[head] for head in checkpoint.graph._heads]
    steps = _needed(facts.steps, outputs)
    _share_layers(steps)
    return steps, list(inputs.values()), outputs
