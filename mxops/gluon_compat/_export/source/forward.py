"""Writes the body of a `forward`."""

import ast
import re
from collections import Counter
from collections.abc import Mapping

from mxops.gluon_compat._export.source import names
from mxops.gluon_compat._export.source.steps import Layer, Step, Value

_LONGEST_NESTED = 64
_PLACE = re.compile(r"\{(\d+)\}")


def _binds_loosely(text: str) -> bool:
    return isinstance(ast.parse(text, mode="eval").body, ast.BinOp | ast.UnaryOp | ast.Compare)


def _filled(step: Step, texts: Mapping[Value, str], layer: str) -> str:
    def text_for(place: re.Match[str]) -> str:
        text, before, after = (
            texts[step.inputs[int(place[1])]],
            step.text[: place.start()],
            step.text[place.end() :],
        )
        stands_alone = re.search(r"(^|[(\[]|, )$", before) and re.match(r"[,)\]]|$", after)
        return f"({text})" if not stands_alone and _binds_loosely(text) else text

    return _PLACE.sub(text_for, step.text).replace("{layer}", layer)


class _Body:
    """A value that is read once is written into the expression that reads it, while that stays short."""

    def __init__(self, steps: list[Step], inputs: dict[Value, str], outputs: list[Value]) -> None:
        self.lines: list[str] = []
        self.texts = dict(inputs)
        # Reads that are still to be written, and for a nested value those that its text holds.
        self.unwritten = Counter(value for step in steps for value in self.reads(step)) + Counter(outputs)
        self.nested: dict[Value, list[Value]] = {}
        self.holders = {name: value for value, name in inputs.items()}

    @staticmethod
    def reads(step: Step) -> list[Value]:
        return [step.inputs[int(place)] for place in _PLACE.findall(step.text)]

    def assign(self, values: list[Value], text: str, reads: list[Value], targets: str = "") -> None:
        self.unwritten -= Counter(reads)
        for value in values:
            self.nested.pop(value, None)
            self.texts[value] = self.name_for(value, reads)
        found = [self.texts[value] for value in values]
        self.lines.append(f"{targets.format(*found) or ', '.join(found)} = {text}")

    def name_for(self, value: Value, reads: list[Value]) -> str:
        """That of an input which is not needed again, so that a chain stays `x`."""
        if not self.unwritten[value]:
            return "_"
        taken = {name for name, holder in self.holders.items() if self.unwritten[holder]}
        freed = [
            self.texts[read] for read in reads if self.texts[read] not in taken and read.hint == value.hint
        ]
        name = names.unused(value.hint, taken)
        if value.hint == "out" and "x" not in taken:
            name = "x"
        elif freed and (len(set(reads)) == 1 or not freed[0].startswith("other")):
            name = freed[0]
        self.holders[name] = value
        return name

    def add(self, step: Step, layer: str) -> None:
        for value in sorted(step.inputs, key=lambda value: -len(self.texts[value])):
            is_too_long = len(_filled(step, self.texts, layer)) > _LONGEST_NESTED
            # A chain of layers reads better line by line.
            is_deep = step.layer and self.texts[value].count("self.") > 0 and self.texts[value].count("(") > 1
            if value in self.nested and self.nested[value] and (is_too_long or is_deep or step.is_loop):
                self.assign([value], self.texts[value], self.nested[value])
        reads = [read for value in self.reads(step) for read in self.nested.get(value, [value])]
        (first, *others), text = step.outputs, _filled(step, self.texts, layer)
        if step.is_loop:
            self.add_loop(step, layer, reads)
        elif not others and (self.unwritten[first] == 1 or not step.inputs):
            self.texts[first], self.nested[first] = text, reads
        else:
            self.assign(step.outputs, text, reads, step.targets)

    def add_loop(self, step: Step, layers: str, reads: list[Value]) -> None:
        start, (result,) = step.inputs[0], step.outputs
        # The other inputs are read in every turn, so their names are not free yet.
        self.assign([result], self.texts[start], self.nested.get(start, [start]))
        if self.texts[result] == self.texts[start]:
            self.lines.pop()
        self.unwritten -= Counter(reads) - Counter(self.nested.get(start, [start]))
        call = _filled(step, self.texts | {start: self.texts[result]}, "layer")
        self.lines += [f"for layer in {layers}:", f"    {self.texts[result]} = {call}"]


def body(
    steps: list[Step], inputs: dict[Value, str], outputs: list[Value], attributes: Mapping[Layer, str]
) -> list[str]:
    written = _Body(steps, inputs, outputs)
    for step in steps:
        written.add(step, f"self.{attributes[step.layer]}" if step.layer else "")
    for value in outputs if len(outputs) > 1 else ():
        if written.nested.get(value):
            written.assign([value], written.texts[value], written.nested[value])
    return [*written.lines, f"return {', '.join(written.texts[value] for value in outputs)}"]
