"""A graph that is lowered once and then called on arrays."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor

from mxops.gluon_compat._arrays.calling import new_result, unwrap
from mxops.gluon_compat._arrays.tape import Losses
from mxops.gluon_compat._core.context import Context, current_context
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes, switched
from mxops.gluon_compat._graph.bulk import Bulk
from mxops.gluon_compat._graph.lowering import Lowered, call_attributes, is_loss, lower
from mxops.gluon_compat._graph.nodes import Entry, Node, entry_name, in_order
from mxops.gluon_compat._graph.shapes import has_open_size, infer_shapes
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat.ndarray._array import NDArray, invoke
from mxops.gluon_compat.ndarray._numpy_array import ndarray

_SPECIALISATIONS = 64


def _watched(node: Node, with_inputs: bool) -> Iterator[tuple[str, Node, Entry]]:
    """What MXNet reports of a node. A variable comes under its own name, and again as the node's input."""
    assert node.op
    roles = () if node.op.numbers_inputs else node.op.input_names(node.attributes)
    for at, entry in enumerate(node.inputs if with_inputs else ()):
        if entry[0].op is None:
            yield entry[0].name, entry[0], entry
        role = roles[at] if at < len(roles) else f"{'arg' if node.op.variadic else 'input'}{at}"
        yield f"{node.name}_{role}", node, entry
    yield from ((entry_name(entry), node, entry) for entry in node.results())


def _share_steps(origins: Sequence[list[Any]]) -> None:
    steps = {id(step): step for origin in origins for step in origin if type(step) is not tuple}
    for origin in origins:
        origin[:0] = steps.values()


class CachedOp:
    """Call it with arrays in the order of `sym.list_inputs()`. `flags` are those of `hybridize`."""

    def __init__(self, sym: Any, flags: Any = (), *, _keeps_operators: bool = False) -> None:
        self._sym, self._keeps_operators = sym, _keeps_operators
        self._heads: list[Entry] = sym._heads
        self._result_class = ndarray if sym._is_numpy else NDArray
        self._nodes = in_order(self._heads)
        self._variables = [node for node in self._nodes if node.op is None]
        self._open = [node for node in self._nodes if has_open_size(node)]
        self._makes_constants = any(node.op and not node.inputs for node in self._nodes)
        self._makes_sparse = any(
            node.attributes.get("stype") or node.attributes.get("forward_stype") for node in self._nodes
        )
        self._has_losses = any(map(is_loss, self._nodes))
        # MXNet records a graph as one step, whose losses any result sets off, unless it inlines the graph.
        hints, size = dict(flags), len(self._nodes) - len(self._variables)
        self._shares_losses = self._has_losses and bool(
            hints.get("static_alloc") or size > int(hints.get("inline_limit", 2))
        )
        self._function = None if self._open else lower(self._heads, {}, _keeps_operators)
        self._by_shapes: dict[tuple[Shape, ...], Lowered] = {}
        self._precision = modes.precision
        self._bulk = Bulk(self._nodes, bool(hints.get("static_alloc")))

    def __reduce__(self) -> tuple[type, tuple[Any]]:
        return CachedOp, (self._sym,)

    def get_optimized_symbol(self) -> Any:
        return self._sym

    def _open_sizes(self, shapes: Sequence[Shape]) -> dict[Any, Shape]:
        if not self._open:
            return {}
        known = infer_shapes(self._heads, dict(zip(self._variables, shapes, strict=True)))
        for node in self._open:
            if (node, 0) not in known:
                raise MXNetError(f"nothing in the graph fixes the shape {node.attributes['shape']} of {node}")
        return {node: known[node, 0] for node in self._open}

    def _lowered(self, tensors: Sequence[Tensor]) -> Lowered:
        if self._precision is not modes.precision:
            self._precision, self._by_shapes = modes.precision, {}
            self._function = None if self._open else lower(self._heads, {}, self._keeps_operators)
        if self._function:
            return self._function
        shapes = tuple(tuple(tensor.shape) for tensor in tensors)
        if (function := self._by_shapes.get(shapes)) is None:
            if len(self._by_shapes) >= _SPECIALISATIONS:
                self._by_shapes.clear()
            function = self._by_shapes[shapes] = lower(
                self._heads, self._open_sizes(shapes), self._keeps_operators
            )
        return function

    def _run_dense(self, arrays: Sequence[NDArray], ctx: Context) -> list[NDArray]:
        tensors, origin = unwrap(arrays)
        function = self._lowered(tensors)
        if self._makes_constants:
            with ctx:
                results = self._bulk.run(function, tensors)
        else:
            results = self._bulk.run(function, tensors)
        outputs = []
        sources = origin and [array._origin or id(array) for array in arrays]
        for at, result in enumerate(results):
            noted = origin and [*origin, (self._heads, {}, sources, at)]
            if origin and self._has_losses:
                noted.insert(0, Losses([result]))
            outputs.append(new_result(self._result_class, result, tensors, ctx, noted))
            tensors.append(result)  # so that no two outputs share memory
        return outputs

    def _run_each_node(
        self,
        arrays: Sequence[NDArray],
        ctx: Context,
        watch: Callable[[str, Node, NDArray], None] | None = None,
        watch_inputs: bool = False,
    ) -> list[NDArray]:
        """Storage types are a matter of arrays, so graphs with sparse ones do not run on bare tensors."""
        values = {(node, 0): array for node, array in zip(self._variables, arrays, strict=True)}
        sizes = self._open_sizes([array.shape for array in arrays])
        with ctx:
            for node in self._nodes:
                if node.op:
                    attributes = call_attributes(node) | ({"shape": sizes[node]} if node in sizes else {})
                    results = invoke(node.op, [values[entry] for entry in node.inputs], attributes)
                    values.update(
                        zip(node.results(), results if type(results) is list else [results], strict=True)
                    )
                    for name, owner, entry in _watched(node, watch_inputs) if watch else ():
                        watch(name, owner, values[entry])  # type: ignore[misc]
        return [values[entry] if entry[0].op else values[entry].copy() for entry in self._heads]

    def _run(self, arrays: Sequence[NDArray], ctx: Context | None = None) -> list[NDArray]:
        if len(arrays) != len(self._variables):
            raise MXNetError(
                f"expected the inputs {[node.name for node in self._variables]}, got {len(arrays)}"
            )
        if self._result_class is ndarray and not modes.numpy_shapes:
            with switched(numpy_shapes=True):
                return self._run(arrays, ctx)
        ctx = ctx or (arrays[0]._ctx if arrays else current_context())
        if self._makes_sparse or [array for array in arrays if array.stype != "default"]:
            outputs = self._run_each_node(arrays, ctx)
        else:
            outputs = self._run_dense(arrays, ctx)
        if self._shares_losses and len(outputs) > 1:
            _share_steps([output._origin for output in outputs if isinstance(output._origin, list)])
        return outputs

    def __call__(self, *args: NDArray, out: Any = None, default_ctx: Context | None = None) -> Any:
        outputs = self._run(args, None if args else default_ctx)
        if out is None:
            return outputs[0] if len(outputs) == 1 else outputs
        for target, output in zip([out] if isinstance(out, NDArray) else out, outputs, strict=True):
            target._check_writable()
            target._assign(output)
        return out
