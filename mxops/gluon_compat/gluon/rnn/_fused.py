"""Calls the RNN operator with separate weights."""

from collections.abc import Sequence
from typing import Any


def run_fused(
    F: Any,
    data: Any,
    weights: Sequence[Any],
    states: Sequence[Any],
    sequence_length: Any = None,
    **attributes: Any,
) -> tuple[Any, list[Any]]:
    """The output and the last states. `weights` are in the order of the operator's flat parameters."""
    flat = F._internal._rnn_param_concat(*(weight.reshape(-1) for weight in weights), dim=0)
    if sequence_length is not None:
        attributes["sequence_length"] = sequence_length
    results = F.RNN(data, flat, *states, state_outputs=True, **attributes)
    return results[0], [results[1 + index] for index in range(len(states))]
