"""A block as a function on tensors, in a form that torch's compilers can follow."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from torch import Tensor

from mxops.gluon_compat import symbol
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes, switched
from mxops.gluon_compat._core.nesting import mapped, put_together, take_apart
from mxops.gluon_compat._graph.expression import BINARY
from mxops.gluon_compat._graph.lowering import Lowered, lower
from mxops.gluon_compat._graph.nodes import Entry, Node, copy_graph, in_order, variables
from mxops.gluon_compat._graph.shapes import has_open_size, infer_shapes
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.table import OPERATORS, Operator
from mxops.gluon_compat.gluon.block import Block
from mxops.gluon_compat.ndarray._cached_op import CachedOp
from mxops.gluon_compat.ndarray._numpy_array import as_active
from mxops.gluon_compat.symbol import Symbol

Axis = tuple[int, int]  # the position of an input, and one of its axes
Size = int | tuple[int, int, int]  # a number, or an Axis and what to multiply its size by


@cache
def _broadcasting_operators() -> dict[Operator, Operator]:
    """Python's arithmetic broadcasts on arrays, but on symbols it does not."""

    def either(same: Callable[..., Tensor], different: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def function(lhs: Tensor, rhs: Tensor) -> Tensor:
            fits = lhs.dim() == rhs.dim() and lhs.shape == rhs.shape
            return same(lhs, rhs) if fits else different(lhs, rhs)

        return function

    pairs = [(OPERATORS[names[1]], OPERATORS[names[0]]) for names in BINARY.values()]
    return {same: Operator(same.name, either(same.function, other.function)) for same, other in pairs}


def _sized_by_inputs(node: Node, sizes: Sequence[Size]) -> Operator:
    assert node.op
    make = node.op.function
    attributes = {key: value for key, value in node.attributes.items() if key != "shape"}

    def function(*inputs: Tensor) -> Tensor:
        shape = [s if isinstance(s, int) else inputs[s[0]].shape[s[1]] * s[2] for s in sizes]
        return make(shape=tuple(shape), **attributes)

    return Operator(node.op.name, function)


class Trace:
    """The graph for one nesting of inputs. Its functions take `arguments(inputs, weights)`."""

    def __init__(
        self, block: Block, leaves: Sequence[Any], outline: Any, weight_names: Sequence[str], broadcasts: bool
    ) -> None:
        """`leaves` has None for each tensor. `broadcasts` gives arithmetic the meaning it has on arrays."""
        names = [f"input {position}" for position in range(len(leaves))]
        self._modes = {"numpy_shapes": modes.numpy_shapes, "precision": modes.precision}
        inputs = [
            as_active(symbol.var(n)) if leaf is None else leaf for n, leaf in zip(names, leaves, strict=True)
        ]
        returned = block(*put_together(inputs, outline))
        returned = mapped(lambda s: list(s) if isinstance(s, Symbol) and len(s._heads) > 1 else s, returned)
        results, self.outline = take_apart(returned)
        self._heads: list[Entry] = copy_graph(symbol.Group(results)._heads)
        self._variables = variables(self._heads)
        positions = {name: position for position, name in enumerate([*weight_names, *names])}
        if unknown := [node.name for node in self._variables if node.name not in positions]:
            raise MXNetError(f"its graph needs {unknown}, which are neither inputs nor registered parameters")
        self._sources = [positions[node.name] for node in self._variables]
        self._inputs = [at for at, source in enumerate(self._sources) if source >= len(weight_names)]
        nodes = in_order(self._heads)
        self._open = [node for node in nodes if has_open_size(node)]
        self.has_open_sizes = bool(self._open)
        if broadcasts and not self._open:
            for node in nodes:
                node.op = _broadcasting_operators().get(node.op, node.op)  # type: ignore[arg-type]
        self._cached_op = CachedOp(Symbol(self._heads))
        self.function = None if self._open else self._cached_op._lowered(())

    def arguments(self, inputs: list[Any], weights: list[Tensor]) -> list[Tensor]:
        tensors = weights + inputs
        return [tensors[source] for source in self._sources]

    def for_shapes_of(self, arguments: Sequence[Tensor]) -> Lowered:
        with switched(**self._modes):
            return self._cached_op._lowered(arguments)

    def for_any_shapes(self, example: Sequence[Shape]) -> Lowered:
        """Constants whose size the graph leaves open, such as first states, take it from an input's axis."""
        with switched(**self._modes):
            return self._sized_by_axes(example)

    def _sized_by_axes(self, example: Sequence[Shape]) -> Lowered:
        known = self._open_shapes(example)
        sizes: dict[Node, list[Size]] = {node: list(shape) for node, shape in known.items()}
        for position, axis, doubled in self._doublings(example):
            size = example[self._inputs[position]][axis]
            for node, shape in known.items():
                for at, (old, new) in enumerate(zip(shape, doubled[node], strict=True)):
                    if new == 2 * old and old % size == 0:
                        sizes[node][at] = (position, axis, old // size)
        inputs = [(self._variables[at], 0) for at in self._inputs]
        replacements = {(node, 0): (node, 0) for node in self._variables}
        for node in self._open:
            replacements[node, 0] = Node(_sized_by_inputs(node, sizes[node]), node.name, {}, inputs), 0
        # With the variables as its first results, the function takes them in the same order as before.
        heads = [(node, 0) for node in self._variables] + copy_graph(self._heads, replacements)
        function, count = lower(heads), len(self._variables)
        return lambda *arguments: function(*arguments)[count:]

    def _open_shapes(self, shapes: Sequence[Shape]) -> dict[Node, Shape]:
        known = infer_shapes(self._heads, dict(zip(self._variables, shapes, strict=True)))
        if unsettled := [str(node) for node in self._open if (node, 0) not in known]:
            raise MXNetError(f"nothing in the graph fixes the shape of {', '.join(unsettled)}")
        return {node: known[node, 0] for node in self._open}

    def _doublings(self, example: Sequence[Shape]) -> list[tuple[int, int, Mapping[Node, Shape]]]:
        """Each axis that can be doubled, alone or with others of its size, and the open shapes after that."""
        axes = {
            (position, axis): size
            for position, at in enumerate(self._inputs)
            for axis, size in enumerate(example[at])
        }
        found: list[tuple[int, int, Mapping[Node, Shape]]] = []
        for (position, axis), size in axes.items():
            alike = [other for other in axes if axes[other] == size and other[0] != position]
            for others in ([], [other for other in alike if other[1] == axis], alike):
                shapes = [list(shape) for shape in example]
                for doubled, along in [(position, axis), *others]:
                    shapes[self._inputs[doubled]][along] *= 2
                try:
                    found.append((position, axis, self._open_shapes(list(map(tuple, shapes)))))
                except MXNetError:
                    continue
                break
        return found
