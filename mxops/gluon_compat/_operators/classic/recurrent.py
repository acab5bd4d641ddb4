"""The fused RNN operator."""

import math
import warnings
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils import rnn as packing

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import floating, has_rank, has_shape, has_values, same_dtype
from mxops.gluon_compat._operators.classic._gru import gru
from mxops.gluon_compat._operators.classic.sequence import reverse_valid_steps
from mxops.gluon_compat._operators.table import Attributes, operator

# It only says which of torch's kernels runs.
warnings.filterwarnings("ignore", "LSTM with projections is not supported with oneDNN", module=__name__)

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}
_KERNELS = {"rnn_relu": torch.rnn_relu, "rnn_tanh": torch.rnn_tanh, "lstm": torch.lstm, "gru": torch.gru}


def _piece_shapes(
    mode: str, input_size: int, hidden: int, projection: int | None, layers: int, directions: int
) -> list[Shape]:
    """The flat parameters hold the matrices of every layer and direction, and then all the biases."""
    rows, width = GATES[mode] * hidden, projection or hidden
    shapes: list[Shape] = []
    for layer in range(layers):
        matrices = [(rows, directions * width if layer else input_size), (rows, width)]
        shapes += ([*matrices, (width, hidden)] if projection else matrices) * directions
    return shapes + [(rows,)] * (2 * layers * directions)


def _unflatten(parameters: Tensor, shapes: Sequence[Shape], cells: int) -> list[list[Tensor]]:
    """For each layer and direction, in torch's order: two matrices, two biases, and any projection."""
    flat = parameters.split([math.prod(shape) for shape in shapes])
    pieces = [piece.reshape(shape) for piece, shape in zip(flat, shapes, strict=True)]
    matrices, biases = pieces[: -2 * cells], pieces[-2 * cells :]
    each = len(matrices) // cells
    groups = [matrices[cell * each : (cell + 1) * each] for cell in range(cells)]
    return [[*group[:2], *biases[2 * cell : 2 * cell + 2], *group[2:]] for cell, group in enumerate(groups)]


def _input_shapes(attributes: Attributes, shape: Shape) -> dict[str, Shape]:
    hidden, projection = attributes["state_size"], attributes["projection_size"]
    layers, directions = attributes["num_layers"], 1 + attributes["bidirectional"]
    pieces = _piece_shapes(attributes["mode"], shape[-1], hidden, projection, layers, directions)
    return {
        "parameters": (sum(map(math.prod, pieces)),),
        "state": (layers * directions, shape[1], projection or hidden),
        "state_cell": (layers * directions, shape[1], hidden),
        "sequence_length": (shape[1],),
    }


def _output_names(attributes: Attributes) -> Sequence[str]:
    count = 2 + (attributes["mode"] == "lstm") if attributes["state_outputs"] else 1
    return ("output", "state_output", "statecell_output")[:count]


def _fused(
    mode: str,
    data: Tensor,
    states: list[Tensor],
    weights: list[list[Tensor]],
    lengths: Tensor | None,
    directions: int,
    dropout: float,
) -> Sequence[Tensor]:
    if mode == "gru" and lengths is None and data.is_cpu and not torch.compiler.is_compiling():
        return gru(data, states[0], weights, directions, dropout)
    is_exporting = torch.compiler.is_exporting()
    if is_exporting and lengths is not None and mode != "lstm":
        return _masked(mode, data, states[0], weights, lengths, directions)
    if mode == "lstm" and (lengths is not None if is_exporting else torch.compiler.is_dynamo_compiling()):
        # torch.compile cannot differentiate oneDNN's kernel, nor an exporter follow packing.
        return _clipped_lstm(
            data, states, weights, lengths, directions, dropout, (-math.inf, math.inf, False)
        )
    flat = [weight for group in weights for weight in group]
    # cuDNN keeps what backward needs only in train mode.
    train = dropout > 0 or any(tensor.requires_grad for tensor in (data, flat[0], *states))
    settings = (flat, True, len(weights) // directions, dropout, train, directions == 2)
    if lengths is None:
        states = [state.contiguous() for state in states]
        return _KERNELS[mode](data, states if mode == "lstm" else states[0], *settings, False)  # type: ignore[operator]
    packed = packing.pack_padded_sequence(data, lengths.cpu(), enforce_sorted=False)
    states = [state[:, packed.sorted_indices] for state in states]
    output, *states = _KERNELS[mode](*packed[:2], states if mode == "lstm" else states[0], *settings)  # type: ignore[operator]
    output, _ = packing.pad_packed_sequence(
        packing.PackedSequence(output, *packed[1:]), total_length=len(data)
    )
    return output, *(state[:, packed.unsorted_indices] for state in states)


def _masked(
    mode: str, data: Tensor, state: Tensor, weights: list[list[Tensor]], lengths: Tensor, directions: int
) -> Sequence[Tensor]:
    """Runs over the padding too, for the modes whose state is their output."""
    is_valid = (torch.arange(data.shape[0], device=data.device)[:, None] < lengths)[..., None]
    last, finals = (lengths - 1).clamp(min=0)[None, :, None].expand_as(state[:1]), []
    for first in range(0, len(weights), directions):
        outputs = []
        for index in range(first, first + directions):
            ordered = data if index == first else reverse_valid_steps(data, lengths)
            output = _fused(mode, ordered, [state[index : index + 1]], [weights[index]], None, 1, 0)[0]
            finals.append(output.gather(0, last))
            outputs.append(output if index == first else reverse_valid_steps(output, lengths))
        data = torch.cat(outputs, 2).where(is_valid, 0)
    return data, torch.cat(finals)


def _clipped_direction(
    data: Tensor,
    hidden: Tensor,
    cell: Tensor,
    weights: list[Tensor],
    lengths: Tensor,
    clip: tuple[float, float, bool],
) -> tuple[Tensor, Tensor, Tensor]:
    low, high, clips_nan = clip
    outputs = []
    for step, from_input in enumerate(functional.linear(data, weights[0], weights[2])):
        gates = from_input + functional.linear(hidden, weights[1], weights[3])
        admit, keep, candidate, emit = gates.chunk(4, 1)
        new_cell = (keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()).clamp(low, high)
        if clips_nan:
            new_cell = new_cell.nan_to_num(low)
        output = emit.sigmoid() * new_cell.tanh()
        if len(weights) == 5:
            output = functional.linear(output, weights[4])
        is_valid = (step < lengths)[:, None]
        hidden, cell = output.where(is_valid, hidden), new_cell.where(is_valid, cell)
        outputs.append(output.where(is_valid, 0))
    return torch.stack(outputs), hidden, cell


def _clipped_lstm(
    data: Tensor,
    states: list[Tensor],
    weights: list[list[Tensor]],
    lengths: Tensor | None,
    directions: int,
    dropout: float,
    clip: tuple[float, float, bool],
) -> Sequence[Tensor]:
    """Step by step, since none of torch's kernels clips the cell state."""
    if lengths is None:
        lengths = torch.full(data.shape[1:2], len(data), device=data.device)
    finals = []
    for first in range(0, len(weights), directions):
        if first:
            data = functional.dropout(data, dropout)
        outputs = []
        for index in range(first, first + directions):
            ordered = data if index == first else reverse_valid_steps(data, lengths)
            output, *final = _clipped_direction(
                ordered, states[0][index], states[1][index], weights[index], lengths, clip
            )
            outputs.append(output if index == first else reverse_valid_steps(output, lengths))
            finals.append(final)
        data = torch.cat(outputs, 2)
    return data, *(torch.stack(kind) for kind in zip(*finals, strict=True))


@operator(
    "RNN",
    free_inputs=["sequence_length"],
    optional={
        "state_cell": lambda attributes: attributes["mode"] == "lstm",
        "sequence_length": lambda attributes: attributes["use_sequence_length"],
    },
    outputs=_output_names,
    shapes=_input_shapes,
)
def rnn(
    data: Tensor,
    parameters: Tensor,
    state: Tensor,
    state_cell: Tensor | None = None,
    sequence_length: Tensor | None = None,
    *,
    state_size: int,
    num_layers: int,
    bidirectional: bool = False,
    mode: Literal["gru", "lstm", "rnn_relu", "rnn_tanh"],
    p: float = 0.0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
) -> Tensor | tuple[Tensor, ...]:
    """Stacked recurrent layers over data of shape (time, batch, feature), with dropout `p` between them."""
    floating(data)
    has_rank("data", data, 3)
    same_dtype(data, parameters, state, state_cell)
    if state_size < 1 or num_layers < 1:
        raise MXNetError(f"expected a positive state_size and num_layers, got {state_size} and {num_layers}")
    if not 0 <= p <= 1:
        raise MXNetError(f"expected p in [0, 1], got {p}")
    clips = lstm_state_clip_min is not None or lstm_state_clip_max is not None
    if mode != "lstm" and (clips or projection_size):
        raise MXNetError(f"projection and state clipping are for the mode 'lstm', got '{mode}'")
    directions, (steps, batch, input_size) = 1 + bidirectional, data.shape
    cells, width = num_layers * directions, projection_size or state_size
    shapes = _piece_shapes(mode, input_size, state_size, projection_size, num_layers, directions)
    has_shape("parameters", parameters, (sum(map(math.prod, shapes)),))
    has_shape("state", state, (cells, batch, width))
    states = [state]
    if state_cell is not None:
        has_shape("state_cell", state_cell, (cells, batch, state_size))
        states.append(state_cell)
    if sequence_length is not None:
        has_shape("sequence_length", sequence_length, (batch,))
        sequence_length = sequence_length.long()
        if has_values(sequence_length) and ((sequence_length < 1) | (sequence_length > steps)).any():
            raise MXNetError(f"expected sequence lengths in [1, {steps}], got {sequence_length.tolist()}")

    dtype = data.dtype
    if data.is_cpu and dtype.itemsize == 2:
        data, parameters, states = data.float(), parameters.float(), [item.float() for item in states]
    dropout = p if modes.training and num_layers > 1 else 0.0
    results: Sequence[Tensor]
    if data.is_meta:
        results = [data.new_empty(steps, batch, directions * width), *states]
    elif clips:
        if (
            lstm_state_clip_min is None
            or lstm_state_clip_max is None
            or lstm_state_clip_min > lstm_state_clip_max
        ):
            raise MXNetError(
                f"expected a range to clip the state to, got {lstm_state_clip_min} to {lstm_state_clip_max}"
            )
        weights = _unflatten(parameters, shapes, cells)
        clip = lstm_state_clip_min, lstm_state_clip_max, lstm_state_clip_nan
        results = _clipped_lstm(data, states, weights, sequence_length, directions, dropout, clip)
    else:
        weights = _unflatten(parameters, shapes, cells)
        results = _fused(mode, data, states, weights, sequence_length, directions, dropout)
    return tuple(result.to(dtype) for result in results) if state_outputs else results[0].to(dtype)
