"""Shape inference. Results come from running each operator on meta tensors, and weights from its rule.

MXNet also infers backwards, as for the batch size of `zeros(shape=(0, 8))`. Here such a size is found where
its value first meets known ones: of their sizes, it is the only one that the operators accept. What is still
open after that goes to `open_sizes.py`, which is slower.
"""

from collections import ChainMap, Counter
from collections.abc import Mapping, MutableMapping, Sequence
from typing import cast

import torch

from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes, switched
from mxops.gluon_compat._graph.lowering import as_tuple, call_attributes
from mxops.gluon_compat._graph.nodes import Entry, Node, in_order
from mxops.gluon_compat._graph.open_sizes import Outline, refine
from mxops.gluon_compat._graph.quick_shapes import QuickShapes
from mxops.gluon_compat._operators.attributes import Shape, parser_for
from mxops.gluon_compat._operators.table import INPUT_ERRORS, failure

Shapes = MutableMapping[Entry, Shape]

_parse_shape = parser_for(Shape)
_GUESSES = 6  # for one unknown size, so that a size that nothing fixes does not cost a pass for every node


class _Nowhere(Context):
    _device = torch.device("meta")


def is_complete(shape: Shape) -> bool:
    return all(size >= 0 for size in shape) if modes.numpy_shapes else bool(shape) and min(shape) > 0


def _is_open(size: int) -> bool:
    return size < 0 or (size == 0 and not modes.numpy_shapes)


def has_open_size(node: Node) -> bool:
    """Whether this is a constant, such as `zeros`, whose shape is left to be inferred."""
    if node.op is None or node.inputs:
        return False
    shape = node.attributes.get("shape")
    return shape is not None and any(map(_is_open, shape))


def _result_shapes(node: Node, shapes: Sequence[Shape]) -> list[Shape]:
    op = node.op
    assert op
    attributes = call_attributes(node) | ({"ctx": _Nowhere("cpu")} if "ctx" in op.parsers else {})
    integers = [at for at, (name, _) in enumerate(node.named_inputs()) if name in op.integer_inputs]
    try:
        tensors = [
            torch.empty(shape, dtype=torch.int32 if at in integers else torch.float32, device="meta")
            for at, shape in enumerate(shapes)
        ]
        with QuickShapes():
            results = as_tuple((op.meta or op.function)(*op.arrange(tensors, attributes), **attributes))
    except INPUT_ERRORS as error:
        raise failure(f"{node} on the shapes {list(shapes)}", error) from error
    return [tuple(result.shape) for result in results]


class _Solver:
    def __init__(self, nodes: list[Node], given: Mapping[Node, Shape]) -> None:
        self.known: dict[Entry, Shape] = {}
        self.partial: dict[Node, Shape] = {}  # variables and constants, with some sizes open
        self.guesses: Counter[Node] = Counter()
        self.memo: dict[object, list[Shape]] = {}
        for node in nodes:
            if node in given:
                self.known[node, 0] = given[node]
            elif has_open_size(node):
                self.partial[node] = node.attributes["shape"]
            elif node.op is None and "__shape__" in node.text:
                self.declare(node, _parse_shape(node.text["__shape__"]))

    def declare(self, node: Node, shape: Shape) -> None:
        if is_complete(shape):
            self.known[node, 0] = shape
        elif shape:
            self.partial[node] = shape

    def fix(self, known: Shapes, entry: Entry, shape: Shape, user: Node) -> None:
        """Hands a shape back to the variable or constant that an entry is made from."""
        path = [entry]
        while path[-1] not in known and (op := path[-1][0].op) and (op.keeps_shape or op.keeps_first_shape):
            path.append(path[-1][0].inputs[0])
        source = path[-1][0]
        if path[-1] in known or not (source.op is None or source in self.partial):
            return
        partial = self.partial.get(source, shape)
        fits = len(partial) == len(shape) and all(
            _is_open(a) or a == b for a, b in zip(partial, shape, strict=True)
        )
        if not fits:
            raise MXNetError(f"{user}: expected the shape {shape} for {source}, which has {partial}")
        known[source, 0] = shape
        for earlier, _ in reversed(path[:-1]):
            self.step(known, earlier)

    def step(self, known: Shapes, node: Node) -> bool:
        """Infers what can be known of one node's inputs and results. Returns whether the results are."""
        op = node.op
        if op is None or node in self.partial or (node, 0) in known:
            return (node, 0) in known
        if not all(entry in known for entry in node.inputs):
            self.fill_inputs(known, node)
            if not all(entry in known for entry in node.inputs):
                return False
        if op.shaped_by_values and any(name in op.shaped_by_values for name, _ in node.named_inputs()):
            return False
        shapes = tuple(known[entry] for entry in node.inputs)
        key = (op, tuple(node.text.items()), shapes, node if node.subgraphs else None)
        if op.keeps_shape and len(set(shapes)) == 1:
            self.memo[key] = [shapes[0]]
        elif key not in self.memo:
            self.memo[key] = _result_shapes(node, shapes)
        known.update(zip(node.results(), self.memo[key], strict=True))
        return True

    def fill_inputs(self, known: Shapes, node: Node) -> None:
        op = node.op
        assert op
        if op.keeps_shape:
            if (shape := next((known[entry] for entry in node.inputs if entry in known), None)) is not None:
                for entry in node.inputs:
                    self.fix(known, entry, shape, node)
        elif node.subgraphs:
            self.fill_subgraph_inputs(known, node)
        elif (op.shapes or op.shapes_from_all) and (
            node.inputs[0] in known or node.inputs[0] in node.auxiliary_inputs()  # it has only states
        ):
            attributes, shapes = (
                op.defaults | node.attributes,
                [known.get(entry, ()) for entry in node.inputs],
            )
            try:
                wanted = op.shapes(attributes, shapes[0]) if op.shapes else {}
                wanted = op.shapes_from_all(attributes, shapes) if op.shapes_from_all else wanted
            except INPUT_ERRORS as error:
                if op.shapes_from_all and not isinstance(error, MXNetError):
                    return  # a user's rule that needs more shapes than are known yet
                raise failure(f"{node} on the shape {shapes[0]}", error) from error
            for name, entry in node.named_inputs():
                if is_complete(tuple(wanted.get(name, ()))) and name in wanted:
                    self.fix(known, entry, tuple(wanted[name]), node)

    def fill_subgraph_inputs(self, known: Shapes, node: Node) -> None:
        assert node.op and node.op.subgraph_inputs
        for heads, sources in zip(
            node.subgraphs, node.op.subgraph_inputs(node.op.defaults | node.attributes), strict=True
        ):
            inner = [inner for inner in in_order(heads) if inner.op is None]
            pairs = [
                (variable, node.inputs[at], cut) for variable, (at, cut) in zip(inner, sources, strict=True)
            ]
            found = infer_shapes(
                heads, {v: known[entry][cut:] or (1,) for v, entry, cut in pairs if entry in known}
            )
            for variable, entry, cut in pairs:
                if (variable, 0) in found and not cut:
                    self.fix(known, entry, found[variable, 0], node)

    def guess(self, node: Node) -> None:
        """Tries each size of this node's known inputs for the open sizes that the others depend on."""
        sizes = {size for entry in node.inputs for size in self.known.get(entry, ())}
        if not sizes:
            return
        unknown = in_order([(node, 0)], lambda earlier: (earlier, 0) in self.known)
        sources = [source for source in unknown if source in self.partial]
        if not sources or all(self.guesses[source] >= _GUESSES for source in sources):
            return
        self.guesses.update(sources)
        accepted = []
        for size in sorted(sizes | {max(sizes) + 1}):  # the last one shows if any size would do
            trial: dict[Entry, Shape] = {
                (source, 0): tuple(size if _is_open(old) else old for old in self.partial[source])
                for source in sources
            }
            known = ChainMap(trial, self.known)
            try:
                if [self.step(known, earlier) for earlier in unknown][-1]:
                    accepted.append(trial)
            except MXNetError:
                continue
        if len(accepted) == 1:
            self.known.update(accepted[0])

    def solve(self, nodes: list[Node]) -> None:
        while True:
            count = len(self.known)
            for node in nodes:
                if not self.step(self.known, node) and self.can_guess():
                    self.guess(node)
            nodes = [node for node in nodes if (node, 0) not in self.known]
            if not nodes or len(self.known) == count:
                return

    def can_guess(self) -> bool:
        return any((node, 0) not in self.known and self.guesses[node] < _GUESSES for node in self.partial)


def _ask(node: Node, shapes: Sequence[Shape | None]) -> list[Shape] | None:
    """Inputs without a shape get that of the operator's rule for weights."""
    op = node.op
    assert op
    if op.shaped_by_values or shapes[0] is None:
        return None
    try:
        wanted = op.shapes(op.defaults | node.attributes, shapes[0]) if op.shapes else {}
        names = [name for name, _ in node.named_inputs()] or [""] * len(shapes)
        whole = [
            tuple(wanted[name]) if shape is None else shape
            for name, shape in zip(names, shapes, strict=False)
        ]
        return [*whole, *_result_shapes(node, whole)]
    except (KeyError, *INPUT_ERRORS):
        return None


def _infer(
    heads: Sequence[Entry], given: Mapping[Node, Shape], partial: Mapping[Node, Shape | None]
) -> tuple[dict[Entry, Shape], dict[Entry, Outline]]:
    nodes = in_order(heads)
    solver, outlines = _Solver(nodes, given), dict[Entry, Outline]()
    for node, shape in partial.items():
        solver.known.pop((node, 0), None)
        if shape is not None:
            solver.declare(node, shape)
    with switched(recording=False, training=False):
        solver.solve(nodes)
        while not all((node, 0) in solver.known for node in nodes):
            sources = {
                (node, 0): tuple(None if _is_open(n) else n for n in shape)
                for node, shape in solver.partial.items()
            }
            outlines = sources | outlines | solver.known
            refine(nodes, outlines, _ask)
            found = {entry: o for entry, o in outlines.items() if None not in o and entry not in solver.known}
            if not found:
                break
            solver.known.update(cast(dict[Entry, Shape], found))
            solver.solve(nodes)
    return solver.known, outlines


def infer_shapes(
    heads: Sequence[Entry], given: Mapping[Node, Shape], partial: Mapping[Node, Shape | None] = {}
) -> dict[Entry, Shape]:
    """The shapes that follow from those of some variables. Shapes that do not fit raise MXNetError.

    None in `partial` sets aside what a variable declares.
    """
    return _infer(heads, given, partial)[0]


def infer_partial_shapes(
    heads: Sequence[Entry], given: Mapping[Node, Shape], partial: Mapping[Node, Shape]
) -> dict[Entry, Shape]:
    """Also gives shapes with open sizes."""
    known, outlines = _infer(heads, given, partial)
    blank = -1 if modes.numpy_shapes else 0
    return {
        entry: tuple(blank if size is None else size for size in o) for entry, o in outlines.items()
    } | known
