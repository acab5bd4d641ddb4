"""Operators on batches of padded sequences."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.checks import at_least_1d, floating, has_rank, has_shape
from mxops.gluon_compat._operators.table import operator

_LENGTH_RULES = {
    "optional": {"sequence_length": lambda attributes: attributes["use_sequence_length"]},
    "shapes": lambda attributes, shape: {"sequence_length": (shape[0 if attributes["axis"] else 1],)},
}


def _check_layout(data: Tensor, sequence_length: Tensor | None, axis: int) -> None:
    if data.dim() < 2:
        raise MXNetError(f"expected data with a time and a batch axis, got the shape {tuple(data.shape)}")
    if axis not in (0, 1):
        raise MXNetError(f"expected the time axis 0 or 1, got {axis}")
    if sequence_length is not None:
        has_shape("sequence_length", sequence_length, (data.shape[1 - axis],))


@operator("SequenceMask", only_moves=True, free_inputs=["sequence_length"], **_LENGTH_RULES)
def sequence_mask(
    data: Tensor,
    sequence_length: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    value: float = 0.0,
    axis: int = 0,
) -> Tensor:
    """Puts `value` at the steps past each sequence's end."""
    _check_layout(data, sequence_length, axis)
    if sequence_length is None:
        return data
    steps, lengths = torch.arange(data.shape[axis], device=data.device), sequence_length.long()
    is_padding = steps >= lengths[:, None] if axis else steps[:, None] >= lengths
    is_padding = is_padding.reshape(is_padding.shape + (1,) * (data.dim() - 2))
    if abs(value) > 6e4 and data.dtype is torch.float16:  # it may round to infinity, which torch refuses
        return torch.where(is_padding, torch.tensor(value, device=data.device).half(), data)
    return data.masked_fill(is_padding, value)


@operator("SequenceLast", only_moves=True, free_inputs=["sequence_length"], **_LENGTH_RULES)
def sequence_last(
    data: Tensor, sequence_length: Tensor | None = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Tensor:
    """Each sequence's last step. An empty sequence gives its first."""
    _check_layout(data, sequence_length, axis)
    if sequence_length is None:
        return data.select(axis, -1)
    last = (sequence_length.long() - 1).clamp(min=0)
    batch = torch.arange(last.shape[0], device=data.device)
    return at_least_1d(data[batch, last] if axis else data[last, batch])


def reverse_valid_steps(data: Tensor, lengths: Tensor) -> Tensor:
    steps = torch.arange(data.shape[0], device=data.device)[:, None]
    sources = torch.where(steps < lengths, lengths - 1 - steps, steps)
    return data[sources, torch.arange(data.shape[1], device=data.device)]


@operator("SequenceReverse", only_moves=True, free_inputs=["sequence_length"], **_LENGTH_RULES)
def sequence_reverse(
    data: Tensor, sequence_length: Tensor | None = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Tensor:
    """Reverses each sequence, and leaves its padding where it is."""
    if axis != 0:
        raise MXNetError(f"expected the time axis 0, got {axis}")
    _check_layout(data, sequence_length, axis)
    return data.flip(0) if sequence_length is None else reverse_valid_steps(data, sequence_length.long())


@operator(
    "CTCLoss",
    "ctc_loss",
    "_contrib_CTCLoss",
    "_contrib_ctc_loss",
    free_inputs=["data_lengths"],
    optional={
        "data_lengths": lambda attributes: attributes["use_data_lengths"],
        "label_lengths": lambda attributes: attributes["use_label_lengths"],
    },
    outputs=("output0",),
    shapes=lambda attributes, shape: {"data_lengths": shape[1:2], "label_lengths": shape[1:2]},
)
def ctc_loss(
    data: Tensor,
    label: Tensor,
    data_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
    *,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: Literal["first", "last"] = "first",
) -> Tensor:
    """Connectionist temporal classification, on scores of shape (time, batch, class) before softmax.

    Without `label_lengths`, a label ends at its first 0 if the blank is first, and at its first -1 otherwise.
    A label that cannot fit in its sequence has a loss of 0.
    """
    floating(data)
    has_rank("data", data, 3)
    has_rank("label", label, 2)
    steps, batch, classes = data.shape
    has_shape("label", label, (batch, label.shape[1]))
    if label.shape[1] > steps:
        raise MXNetError(f"expected labels no longer than the {steps} steps of data, got {label.shape[1]}")
    for name, lengths in (("data_lengths", data_lengths), ("label_lengths", label_lengths)):
        if lengths is not None:
            has_shape(name, lengths, (batch,))
    if data.is_meta:
        return data.new_empty(batch)
    blank, padding = (0, 0) if blank_label == "first" else (classes - 1, -1)
    label = label.long()
    if label_lengths is None:
        label_lengths = (label != padding).cumprod(1).sum(1)
    if data_lengths is None:
        data_lengths = label.new_full((batch,), steps)
    label_lengths = label_lengths.long()
    label = label.masked_fill(torch.arange(label.shape[1], device=label.device) >= label_lengths[:, None], 0)
    # torch's kernel would read out of bounds.
    if not torch.compiler.is_compiling() and ((label < 0) | (label >= classes)).any():
        raise MXNetError(f"expected labels in [0, {classes - 1}], got {label.min()} to {label.max()}")
    scores = data.log_softmax(2, dtype=torch.promote_types(data.dtype, torch.float32))
    losses = functional.ctc_loss(scores, label, data_lengths.long(), label_lengths, blank, "none", True)
    return losses.to(data.dtype)
