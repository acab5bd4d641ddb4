"""Sequences as cells see them: one array or symbol with a time axis, or a list of steps."""

from collections.abc import Sequence
from typing import Any

from mxops.gluon_compat import ndarray, symbol
from mxops.gluon_compat._graph.expression import Expression


def is_merged(sequence: Any) -> bool:
    return isinstance(sequence, Expression)


def first_part(sequence: Any) -> Any:
    return sequence if is_merged(sequence) else sequence[0]


def namespace_of(sequence: Any) -> Any:
    return ndarray if isinstance(first_part(sequence), ndarray.NDArray) else symbol


def check_length(sequence: Any, length: int | None, layout: str) -> None:
    """It raises AssertionError, as MXNet does."""
    if sequence is None:
        raise AssertionError("unroll needs inputs")
    if isinstance(sequence, symbol.Symbol):
        if (count := len(sequence._heads)) != 1:
            raise AssertionError(f"expected one symbol or a list of steps, got a group of {count}")
        return
    found = sequence.shape[layout.find("T")] if is_merged(sequence) else len(sequence)
    if length is not None and found != length:
        raise AssertionError(f"expected {length} steps in the layout {layout}, got {found}")


def as_steps(sequence: Any, length: int, layout: str) -> list[Any]:
    if not is_merged(sequence):
        return list(sequence)
    F, axis = namespace_of(sequence), layout.find("T")
    if F is ndarray:
        length = sequence.shape[axis]
    steps = F.split(sequence, axis=axis, num_outputs=length, squeeze_axis=1)
    return [steps] if length == 1 else list(steps)


def as_merged(sequence: Any, layout: str) -> Any:
    return sequence if is_merged(sequence) else namespace_of(sequence).stack(*sequence, axis=layout.find("T"))


def in_form(sequence: Any, length: int, layout: str, merged: bool | None) -> Any:
    """None leaves it as it is."""
    if merged is None:
        return sequence
    return as_merged(sequence, layout) if merged else as_steps(sequence, length, layout)


def without_padding(sequence: Any, valid_length: Any, layout: str) -> Any:
    """Merged, with zeros past the end of each sample."""
    F, merged = namespace_of(sequence), as_merged(sequence, layout)
    return F.SequenceMask(merged, valid_length, use_sequence_length=True, axis=layout.find("T"))


def last_valid(steps: Sequence[Any], valid_length: Any) -> Any:
    return namespace_of(steps).SequenceLast(as_merged(steps, "TN"), valid_length, use_sequence_length=True)


def backwards(sequence: Any, length: int, layout: str, valid_length: Any) -> Any:
    """In the same form, with any padding still at the end."""
    F = namespace_of(sequence)
    if valid_length is None:
        return F.reverse(sequence, axis=layout.find("T")) if is_merged(sequence) else list(sequence)[::-1]
    time_major = as_merged(as_steps(sequence, length, layout), "TN")
    steps = as_steps(F.SequenceReverse(time_major, valid_length, use_sequence_length=True), length, "TN")
    return in_form(steps, length, layout, is_merged(sequence))
