"""Operators from outside MXNet's core, and loops and branches on arrays."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from mxops.gluon_compat._core.context import Context, current_context
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.nesting import as_lists, leaves_of
from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat.ndarray import _contrib_updates, op
from mxops.gluon_compat.ndarray._array import NDArray, wrap
from mxops.gluon_compat.ndarray._contrib_updates import *  # noqa: F403
from mxops.gluon_compat.ndarray._namespace import fill

__all__ = ["cond", "foreach", "isfinite", "isinf", "isnan", "rand_zipfian", "while_loop"]
__all__ += _contrib_updates.__all__


def _flat(nested: Any, what: str) -> list[NDArray]:
    arrays = leaves_of(nested)
    if others := [type(leaf).__name__ for leaf in arrays if not isinstance(leaf, NDArray)]:
        raise AssertionError(f"expected an NDArray or nested lists of them as {what}, got {others[0]}")
    return arrays


def _like(nested: Any, arrays: Iterator[NDArray]) -> Any:
    return as_lists(lambda _: next(arrays), nested)


def _rows(array: NDArray) -> list[NDArray]:
    """By one split, whose gradient costs less than that of a slice for each row."""
    parts = op.split(array, num_outputs=len(array), axis=0, squeeze_axis=array.ndim > 1)
    return parts if isinstance(parts, list) else [parts]


def foreach(body: Callable[[Any, Any], Any], data: Any, init_states: Any) -> tuple[Any, Any]:
    """Calls `body(item, states) -> (output, states)` along the first axis, and stacks the outputs."""
    sequences = _flat(data, "the data of foreach")
    _flat(init_states, "the states of foreach")
    if not sequences or any(len(sequence) < len(sequences[0]) for sequence in sequences):
        raise IndexError(f"foreach: expected data of one length, got {list(map(len, sequences))}")
    states, steps = init_states, []
    for items in zip(*map(_rows, sequences), strict=False):
        outputs, states = body(_like(data, iter(items)), states)
        steps.append(_flat(outputs, "the output of foreach"))
    return _like(outputs, (op.stack(*column) for column in zip(*steps, strict=True))), states


def _holds(condition: Any) -> bool:
    return bool(condition.asscalar() if isinstance(condition, NDArray) else condition)


def while_loop(
    cond: Callable[..., Any], func: Callable[..., Any], loop_vars: Any, max_iterations: Any = None
) -> tuple[Any, Any]:
    """Calls `func(*variables) -> (output, variables)` while `cond(*variables)` holds.

    The outputs are stacked, and padded with zeros to `max_iterations` rows.
    """
    if max_iterations is None:
        raise ValueError("while_loop needs max_iterations")
    limit = int(max_iterations.asscalar() if isinstance(max_iterations, NDArray) else max_iterations)
    if not (count := len(_flat(loop_vars, "loop_vars"))):
        raise ValueError("while_loop needs at least one loop variable")
    outputs: Any = []
    steps: list[list[NDArray]] = []
    while len(steps) < limit:
        arguments = [loop_vars] if isinstance(loop_vars, NDArray) else loop_vars
        if not _holds(cond(*arguments)):
            break
        outputs, loop_vars = ([] if part is None else part for part in func(*arguments))
        if len(_flat(loop_vars, "loop_vars")) != count:
            raise ValueError(
                f"while_loop: func has to return as many loop variables as it was given, {count}"
            )
        steps.append(_flat(outputs, "the output of while_loop"))
    if len({tuple(array.shape for array in step) for step in steps}) > 1:
        raise MXNetError("while_loop: the outputs have to keep their number and shapes from step to step")
    columns = (
        [*column, *[op.zeros_like(column[0])] * (limit - len(steps))] for column in zip(*steps, strict=True)
    )
    stacked = _like(outputs, (op.stack(*column) for column in columns))
    return stacked, list(loop_vars) if isinstance(loop_vars, tuple) else loop_vars


def cond(pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any]) -> Any:
    """The result of one function or the other, by the single value of `pred`."""
    return then_func() if _holds(pred) else else_func()


def isinf(data: NDArray) -> NDArray:
    """1 or 0, in the dtype of `data`."""
    return data.abs() == math.inf if data._tensor.is_floating_point() else op.zeros_like(data)


def isnan(data: NDArray) -> NDArray:
    """1 or 0, in the dtype of `data`."""
    return data != data


def isfinite(data: NDArray) -> NDArray:
    """1 or 0, in the dtype of `data`."""
    return data.abs() < math.inf if data._tensor.is_floating_point() else op.ones_like(data)


def rand_zipfian(
    true_classes: NDArray, num_sampled: int, range_max: int, ctx: Context | None = None
) -> tuple[NDArray, NDArray, NDArray]:
    """Draws classes with P(k) = log((k + 2) / (k + 1)) / log(range_max + 1).

    It gives them, and how often each of the true and of the drawn classes is expected among so many draws.
    """
    ctx = ctx or current_context()
    log_range = math.log(range_max + 1)
    draws = torch.rand(num_sampled, dtype=torch.float64, device=ctx._device)
    sampled = (draws * log_range).expm1().long() % range_max

    def expected_count(classes: torch.Tensor) -> NDArray:
        return wrap((1 / (classes.to(draws) + 1)).log1p() * (num_sampled / log_range), ctx)

    return wrap(sampled, ctx), expected_count(true_classes._tensor), expected_count(sampled)


__getattr__ = fill(globals(), "_contrib_")
_publish(__name__)
