"""Makes a class of each scope. Those that differ only in their layers' arguments share one."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._export.source import folding, forward, names
from mxops.gluon_compat._export.source.steps import (
    POSITIONAL,
    Argument,
    Layer,
    Scope,
    Step,
    Value,
    literal,
    users_of,
)

_WIDTHS = (
    "in_channels",
    "out_channels",
    "mid_channels",
    "channels",
    "in_features",
    "out_features",
    "num_features",
)
_FEWEST_IN_A_RANGE = 3


def construction(layer: Layer, parameters: Mapping[Argument, str] = {}) -> str:
    """The call that makes a layer. `parameters` are the arguments that the class itself takes."""
    words = []
    for argument in layer.arguments:
        text = parameters.get(argument) or literal(argument.value)
        if argument.default is POSITIONAL:
            words.append(text)
        elif argument in parameters or argument.value != argument.default:
            words.append(f"{argument.name}={text}")
    inside = [construction(part, parameters) for part in layer.parts.values()] if layer.is_container else []
    for text, same in itertools.groupby(inside):
        count = len(list(same))
        words += [f"*({text} for _ in range({count}))"] if count >= _FEWEST_IN_A_RANGE else [text] * count
    arguments = ", ".join(words)
    if layer.kind == "nn.ModuleList":
        arguments = arguments[2:-1] if len(words) == 1 and arguments.startswith("*") else f"[{arguments}]"
    return layer.wrapper.format(f"{layer.kind}({arguments})")


def _outline(layer: Layer) -> tuple[object, ...]:
    inside = map(_outline, layer.parts.values()) if layer.is_container else ()
    return layer.kind, layer.wrapper, *(argument.name for argument in layer.arguments), *inside


@dataclass
class Instance:
    """One scope, with its `forward` written."""

    scope: Scope
    steps: list[Step]
    inputs: dict[Value, str]
    outputs: list[Value]
    layers: dict[str, Layer] = field(init=False)
    lines: list[str] = field(init=False)

    def __post_init__(self) -> None:
        wanted = {step.layer: step.name or step.layer.hint for step in self.steps if step.layer}
        attributes = dict(
            zip(wanted, names.numbered(list(map(names.attribute, wanted.values()))), strict=True)
        )
        self.layers = {name: layer for layer, name in attributes.items()}
        self.lines = forward.body(self.steps, self.inputs, self.outputs, attributes)

    @property
    def chain(self) -> Layer | None:
        """If that is all it is, and nobody has named it, the class derives from nn.Sequential."""
        (step, *others) = self.steps or [Step("", [], [])]
        is_chain = step.layer and step.layer.kind == "nn.Sequential" and not (others or step.name)
        return step.layer if is_chain and self.scope.class_name != "Model" else None

    def arguments(self) -> list[Argument]:
        return [argument for layer in self.layers.values() for argument in layer.all_arguments()]


@dataclass
class Class:
    name: str
    first: Instance
    parameters: dict[Argument, str] = field(default_factory=dict)  # for the first instance's arguments
    signature: list[str] = field(default_factory=list)


def _is_width(name: str) -> bool:
    return name.rstrip("0123456789") in _WIDTHS


def _parameter_names(columns: list[Argument]) -> list[str]:
    wanted = [argument.name for argument in columns]
    widths = [at for at, name in enumerate(wanted) if _is_width(name)]
    for at in widths:
        role = (
            "" if len(widths) == 1 else "in_" if at == widths[0] else "out_" if at == widths[-1] else "mid_"
        )
        wanted[at] = f"{role}channels"
    return names.numbered(wanted)


def _shared_class(name: str, instances: list[Instance]) -> tuple[Class, list[list[Argument]]]:
    """And the arguments of each instance. Those that are equal in every instance are one."""
    columns: dict[tuple[str, ...], list[tuple[Argument, ...]]] = defaultdict(list)
    for column in zip(*(instance.arguments() for instance in instances), strict=True):
        if len(set(texts := tuple(literal(argument.value) for argument in column))) > 1:
            # A stride that happens to equal a padding is still another thing.
            kind = column[0].name
            columns[("" if _is_width(kind) or kind == "groups" else kind, *texts)].append(column)
    groups = list(columns.values())
    named = list(zip(_parameter_names([group[0][0] for group in groups]), groups, strict=True))
    named.sort(key=lambda pair: "channels" not in pair[0])
    made = Class(name, instances[0], {column[0]: own for own, group in named for column in group})
    made.signature = [own for own, _ in named]
    # No value equals NotImplemented, so the others are always given by name.
    return made, [
        [
            Argument(own, group[0][at].value, POSITIONAL if "channels" in own else NotImplemented)
            for own, group in named
        ]
        for at in range(len(instances))
    ]


def _in_order(steps: list[Step]) -> list[Step]:
    """As near to the given order as their inputs allow."""
    users, made = users_of(steps), {value for step in steps for value in step.outputs}
    place = {step: at for at, step in enumerate(steps)}
    missing = {step: len(made.intersection(step.inputs)) for step in steps}
    ready, ordered = [place[step] for step in steps if not missing[step]], []
    while ready:
        ordered.append(step := steps[heapq.heappop(ready)])
        for user in (user for value in step.outputs for user in users[value]):
            missing[user] -= 1
            if not missing[user]:
                heapq.heappush(ready, place[user])
    if len(ordered) < len(steps):
        raise MXNetError(
            "the blocks cannot be written as source, since two of them need each other's results"
        )
    return ordered


class _Builder:
    def __init__(self, steps: list[Step], outputs: list[Value], has_names: bool) -> None:
        self.steps, self.outputs, self.has_names = steps, outputs, has_names
        self.classes: list[Class] = []

    def folded(self, steps: list[Step], outputs: list[Value]) -> list[Step]:
        steps = folding.as_loops(_in_order(steps), outputs)
        return steps if self.has_names else folding.as_sequential(steps, outputs)

    def close_innermost(self) -> None:
        """Each scope that holds no other gives way to the steps that stand for it."""
        outer = {scope for step in self.steps for scope in step.path[:-1]}
        inside: dict[Scope, list[Step]] = defaultdict(list)
        for step in self.steps:
            if step.path and step.path[-1] not in outer:
                inside[step.path[-1]].append(step)
        users, alike = users_of(self.steps), defaultdict(list)
        replacements: dict[Scope, list[Step]] = {}
        for scope, steps in inside.items():
            members, made = set(steps), [value for step in steps for value in step.outputs]
            outputs = [
                value for value in made if value in self.outputs or not members.issuperset(users[value])
            ]
            if scope.is_container or scope.is_layer or (len(steps) == 1 and not self.has_names):
                replacements[scope] = self.opened(scope, steps, outputs)
            else:
                instance = self.instance(scope, steps, outputs)
                outline = [(name, _outline(layer)) for name, layer in instance.layers.items()]
                alike[
                    repr((scope.class_name, list(instance.inputs.values()), instance.lines, outline))
                ].append(instance)
        for instances in alike.values():
            replacements |= self.calls_of(instances)
        steps = []
        for step in self.steps:
            if not step.path or step.path[-1] not in inside:
                steps.append(step)
            elif step is inside[step.path[-1]][-1]:
                steps += replacements[step.path[-1]]
                path = step.path[:-1]
                for new in steps[len(steps) - len(replacements[step.path[-1]]) :]:
                    new.path = path
        self.steps = steps

    def opened(self, scope: Scope, steps: list[Step], outputs: list[Value]) -> list[Step]:
        if scope.is_container:
            steps = folding.as_sequential(_in_order(steps), outputs, is_whole=True)
        holders = [step for step in steps if step.layer]
        for step in holders:
            step.name = scope.name if len(holders) == 1 else f"{scope.name}_{step.name}"
        return steps

    def instance(self, scope: Scope, steps: list[Step], outputs: list[Value]) -> Instance:
        made = {value for step in steps for value in step.outputs}
        inputs = list(dict.fromkeys(value for step in steps for value in step.inputs if value not in made))
        # The features come first: they are what a layer or a sum reads, where a mask is only reshaped.
        main = next((v for step in steps if step.layer for v in step.inputs if v in inputs), None)
        inputs.sort(key=lambda value: value is not main)
        hints = ["x", *("other" if v.hint == "out" else names.variable(v.hint) for v in inputs[1:])]
        named = dict(zip(inputs, names.numbered(hints), strict=False))
        folded = self.folded(steps, outputs)
        if not self.has_names:
            folded = folding.as_sequential(folded, outputs, is_whole=True) if len(folded) > 1 else folded
        return Instance(scope, folded, named, outputs)

    def calls_of(self, instances: list[Instance]) -> dict[Scope, list[Step]]:
        wanted = names.variable(instances[0].scope.class_name.lstrip("_"), "Block")
        made, arguments = _shared_class(names.unused(wanted, [one.name for one in self.classes]), instances)
        self.classes.append(made)
        calls = {}
        for one, own in zip(instances, arguments, strict=True):
            hint = names.snake_case(one.scope.class_name)
            layer = Layer(made.name, hint, own, parts=one.chain.parts if one.chain else one.layers)
            places = ", ".join(f"{{{at}}}" for at in range(len(one.inputs)))
            calls[one.scope] = [
                Step(f"{{layer}}({places})", list(one.inputs), one.outputs, layer, name=one.scope.name)
            ]
        return calls


def build(steps: list[Step], inputs: list[Value], outputs: list[Value], has_names: bool) -> list[Class]:
    """Each class comes after those that it uses, and the last is Model. `has_names` is for live blocks."""
    builder = _Builder(steps, outputs, has_names)
    while any(step.path for step in builder.steps):
        builder.close_innermost()
    named = dict(zip(inputs, names.numbered([names.variable(value.hint) for value in inputs]), strict=True))
    model = Instance(Scope("Model"), builder.folded(builder.steps, outputs), named, outputs)
    return [*builder.classes, Class("Model", model)]
