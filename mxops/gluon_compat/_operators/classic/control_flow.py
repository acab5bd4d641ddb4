"""Loops and branches in graphs. Each receives its subgraphs as functions on tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import at_least_1d
from mxops.gluon_compat._operators.table import Attributes, operator


def _whole_inputs(*parts: str) -> Callable[[Attributes], list[list[tuple[int, int]]]]:
    return lambda attributes: [[(at, 0) for at in attributes[f"{part}_input_locs"]] for part in parts]


def _sliced_inputs(attributes: Attributes) -> list[list[tuple[int, int]]]:
    sliced = attributes["in_data_locs"]
    places = (*sliced, *attributes["in_state_locs"], *attributes["remain_locs"])
    return [[(at, int(at < len(sliced))) for at in sorted(range(len(places)), key=places.__getitem__)]]


def _count(attributes: Attributes) -> int:
    return attributes["num_outputs"]


def _stacked(steps: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [torch.stack(column) for column in zip(*steps, strict=True)]


@operator("_foreach", subgraph_inputs=_sliced_inputs, outputs=_count, count_attribute="num_args")
def foreach(
    *data: Tensor,
    num_outputs: int,
    num_out_data: int,
    in_state_locs: Shape,
    in_data_locs: Shape,
    remain_locs: Shape,
    subgraphs: Any = None,
) -> tuple[Tensor, ...]:
    """The inputs are the sequences, then the states, then whatever else the body reads."""
    sequences, rest = data[: len(in_data_locs)], data[len(in_data_locs) :]
    states, constants = rest[: len(in_state_locs)], rest[len(in_state_locs) :]
    places = (*in_data_locs, *in_state_locs, *remain_locs)
    order = sorted(range(len(places)), key=places.__getitem__)
    if len({len(sequence) for sequence in sequences}) != 1:
        raise MXNetError(f"expected sequences of one length, got {[len(sequence) for sequence in sequences]}")
    steps = []
    for items in zip(*(sequence.unbind() for sequence in sequences), strict=True):
        values = (*map(at_least_1d, items), *states, *constants)
        results = subgraphs[0](*(values[at] for at in order))
        steps.append(results[:num_out_data])
        states = results[num_out_data:]
    return *_stacked(steps), *states


@operator(
    "_while_loop", subgraph_inputs=_whole_inputs("cond", "func"), outputs=_count, count_attribute="num_args"
)
def while_loop(
    *data: Tensor,
    num_outputs: int,
    num_out_data: int,
    max_iterations: int,
    cond_input_locs: Shape,
    func_input_locs: Shape,
    func_var_locs: Shape,
    subgraphs: Any = None,
) -> tuple[Tensor, ...]:
    """Rows of the results past the last step are zeros."""
    condition, body = subgraphs
    values, changing = list(data), [func_input_locs[at] for at in func_var_locs]
    steps: list[Sequence[Tensor]] = []
    while (
        len(steps) < max_iterations
        and not data[0].is_meta
        and condition(*(values[at] for at in cond_input_locs))[0]
    ):
        results = body(*(values[at] for at in func_input_locs))
        steps.append(results[:num_out_data])
        for at, value in zip(changing, results[num_out_data:], strict=True):
            values[at] = value
    model = steps[0] if steps else body(*(values[at] for at in func_input_locs))[:num_out_data]
    steps += [[torch.zeros_like(result) for result in model]] * (max_iterations - len(steps))
    return *_stacked(steps), *(values[at] for at in changing)


@operator(
    "_cond", subgraph_inputs=_whole_inputs("cond", "then", "else"), outputs=_count, count_attribute="num_args"
)
def cond(
    *data: Tensor,
    num_outputs: int,
    cond_input_locs: Shape,
    then_input_locs: Shape,
    else_input_locs: Shape,
    subgraphs: Any = None,
) -> tuple[Tensor, ...]:
    condition, then, otherwise = subgraphs
    if data[0].is_meta or condition(*(data[at] for at in cond_input_locs))[0]:
        return then(*(data[at] for at in then_input_locs))
    return otherwise(*(data[at] for at in else_input_locs))
