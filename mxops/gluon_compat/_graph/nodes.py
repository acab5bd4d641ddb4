"""Nodes, and walks over them. No walk recurses, since a graph may be 100,000 nodes deep."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

from mxops.gluon_compat._operators.table import Attributes, Operator

NUMBERS = itertools.count()  # in order of creation, which tells what was made inside the body of a loop


class Node:
    """A variable, or one use of an operator."""

    __slots__ = ("attributes", "inputs", "name", "number", "op", "output_names", "subgraphs", "text")

    def __init__(
        self,
        op: Operator | None,
        name: str,
        text: dict[str, str],
        inputs: Sequence["Entry"] = (),
        subgraphs: Sequence[Sequence["Entry"]] = (),
    ) -> None:
        self.op, self.name, self.inputs, self.subgraphs = op, name, list(inputs), subgraphs
        self.number = next(NUMBERS)
        self.text = text  # the attributes as a file holds them
        self.attributes: Attributes = op.parse(text) if op else {}
        self.output_names = op.output_names(self.attributes) if op else ("",)

    def setting(self, name: str) -> object:
        assert self.op
        return self.attributes.get(name, self.op.defaults.get(name))

    def named_inputs(self) -> Iterable[tuple[str, "Entry"]]:
        return zip(self.op.input_names(self.attributes) if self.op else (), self.inputs, strict=False)

    def auxiliary_inputs(self) -> list["Entry"]:
        names = self.op.auxiliary_names(self.attributes) if self.op else ()
        return [entry for name, entry in self.named_inputs() if name in names] if names else []

    def results(self) -> list["Entry"]:
        return [(self, index) for index in range(len(self.output_names))]

    def __str__(self) -> str:
        return f"{self.op.name if self.op else 'variable'} '{self.name}'"


Entry = tuple[Node, int]  # one result of a node


def entry_name(entry: Entry) -> str:
    node, index = entry
    return f"{node.name}_{node.output_names[index]}" if node.op else node.name


def in_order(heads: Iterable[Entry], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """Depth first, each node after its inputs. This fixes the order of a graph's arguments."""
    seen: set[Node] = set()
    order: list[Node] = []
    path: list[Node] = []
    pending = [iter(heads)]
    while pending:
        for node, _ in pending[-1]:
            if node not in seen and not (stop and stop(node)):
                seen.add(node)
                path.append(node)
                pending.append(iter(node.inputs))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def variables(heads: Iterable[Entry]) -> list[Node]:
    return [node for node in in_order(heads) if node.op is None]


def arguments_and_states(heads: Iterable[Entry]) -> tuple[list[Node], list[Node]]:
    nodes = in_order(heads)
    states = {source for node in nodes for source, _ in node.auxiliary_inputs()}
    found = [node for node in nodes if node.op is None]
    return [node for node in found if node not in states], [node for node in found if node in states]


def copy_graph(heads: Sequence[Entry], replacements: Mapping[Entry, Entry] = {}) -> list[Entry]:
    """New nodes throughout, with other entries in place of some."""
    moved = dict(replacements)
    for node in in_order(heads, lambda node: all(entry in replacements for entry in node.results())):
        twin = Node(
            node.op, node.name, dict(node.text), [moved[entry] for entry in node.inputs], node.subgraphs
        )
        for entry in node.results():
            moved.setdefault(entry, (twin, entry[1]))
    return [moved[entry] for entry in heads]
