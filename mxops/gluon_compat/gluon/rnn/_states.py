"""First states in graphs, where the batch size is not known."""

from typing import Any

from mxops.gluon_compat import symbol

_FILLS = ("_zeros", "_ones", "_full")


def with_batch_of(sample: Any, batch_axis: int, states: Any) -> Any:
    """The states, where each constant with a size of 0 takes that size from `sample` when the graph runs.

    The graph then fits any batch, and needs no inference of shapes against the flow of data.
    """
    if isinstance(states, list | tuple):
        return [with_batch_of(sample, batch_axis, state) for state in states]
    node = states._node() if isinstance(states, symbol.Symbol) else None
    if node is None or node.op is None or node.op.name not in _FILLS:
        return states
    shape = node.attributes.get("shape") or ()
    if sum(size <= 0 for size in shape) != 1:
        return states
    settings = node.text | {"shape": tuple(max(size, 1) for size in shape)}
    single = getattr(symbol._internal, node.op.name)(**settings)
    axes = {"lhs_axes": (shape.index(min(shape)),), "rhs_axes": (batch_axis,)}
    state = symbol.broadcast_like(single, sample.as_nd_ndarray(), **axes)
    return state.as_np_ndarray() if sample._is_numpy else state
