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
from mxops.gluon_compat._core.unstable import scan
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import floating, has_rank, has_shape, has_values, same_dtype
from mxops.gluon_compat._operators.classic._gru import gru
from mxops.gluon_compat._operators.classic.sequence import reverse_valid_steps
from mxops.gluon_compat._operators.table import Attributes, operator

# It only says which of torch's kernels runs.
warnings.filterwarnings("ignore", "LSTM with projections is not supported with oneDNN", module=__name__)

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}
States = tuple[Tensor, ...]
_Clip = tuple[float, float, bool]  # the cell state's range, and whether NaN is clipped too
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
    if torch.compiler.is_exporting():
        # It unrolls plain layers, gets projections wrong, and cannot follow packing.
        if mode.startswith("rnn") or len(weights[0]) == 5:
            return _stepwise(mode, data, states, weights, lengths, directions, dropout)
        if lengths is not None:
            return _masked(mode, data, states, weights, lengths, directions)
    elif mode == "lstm" and torch.compiler.is_dynamo_compiling():  # it cannot differentiate oneDNN's kernel
        return _stepwise(mode, data, states, weights, lengths, directions, dropout)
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


def _valid_steps(data: Tensor, lengths: Tensor) -> Tensor:
    return (torch.arange(data.shape[0], device=data.device)[:, None] < lengths)[..., None]


def _holding_the_cell(data: Tensor, weights: list[Tensor], is_valid: Tensor) -> tuple[Tensor, list[Tensor]]:
    """One more feature, set in the padding, shuts an LSTM's input gate there and opens its forget gate."""
    push = data.new_tensor([-1e30, 1e30, 0, 0]).repeat_interleave(len(weights[0]) // 4)
    marked = torch.cat([data.where(is_valid, 0), (~is_valid).to(data.dtype)], 2)
    return marked, [torch.cat([weights[0], push[:, None]], 1), *weights[1:]]


def _masked(
    mode: str,
    data: Tensor,
    states: list[Tensor],
    weights: list[list[Tensor]],
    lengths: Tensor,
    directions: int,
) -> Sequence[Tensor]:
    """Runs over the padding too, and takes each row's state from its last output."""
    is_valid = _valid_steps(data, lengths)
    last, finals = (lengths - 1).clamp(min=0)[None, :, None].expand_as(states[0][:1]), []
    for first in range(0, len(weights), directions):
        outputs = []
        for index in range(first, first + directions):
            ordered, own = data if index == first else reverse_valid_steps(data, lengths), weights[index]
            if mode == "lstm":
                ordered, own = _holding_the_cell(ordered, own, is_valid)
            initial = [state[index : index + 1] for state in states]
            output, _, *cell = _fused(mode, ordered, initial, [own], None, 1, 0)
            finals.append([output.gather(0, last), *cell])
            outputs.append(output if index == first else reverse_valid_steps(output, lengths))
        data = torch.cat(outputs, 2).where(is_valid, 0)
    return data, *map(torch.cat, zip(*finals, strict=True))


def _cell(mode: str, gates: Tensor, states: States, weights: list[Tensor], clip: _Clip | None) -> States:
    if mode != "lstm":
        return (gates.relu() if mode == "rnn_relu" else gates.tanh(),)
    admit, keep, candidate, emit = gates.chunk(4, 1)
    cell = keep.sigmoid() * states[1] + admit.sigmoid() * candidate.tanh()
    if clip:
        low, high, clips_nan = clip
        cell = cell.clamp(low, high).nan_to_num(low) if clips_nan else cell.clamp(low, high)
    output = emit.sigmoid() * cell.tanh()
    return functional.linear(output, weights[4]) if len(weights) == 5 else output, cell


def _one_direction(
    mode: str, data: Tensor, states: States, weights: list[Tensor], lengths: Tensor, clip: _Clip | None
) -> tuple[States, Tensor]:
    is_exporting = torch.compiler.is_exporting()
    if is_exporting:  # a scan refuses tensors that share memory
        states, weights = tuple(map(torch.clone, states)), list(map(torch.clone, weights))

    # Quoted, since Dynamo cannot evaluate these annotations.
    def step(old: States, inputs: "Sequence[Tensor]") -> "tuple[States, Tensor]":
        from_input, is_valid = inputs
        new = _cell(mode, from_input + functional.linear(old[0], weights[1], weights[3]), old, weights, clip)
        kept = tuple(torch.where(is_valid, *pair) for pair in zip(new, old, strict=True))
        return kept, new[0].where(is_valid, 0)

    sequences = functional.linear(data, weights[0], weights[2]), _valid_steps(data, lengths)
    if is_exporting:
        return scan(step, states, sequences)
    outputs = []
    for inputs in zip(*sequences, strict=True):
        states, output = step(states, inputs)
        outputs.append(output)
    return states, torch.stack(outputs)


def _stepwise(
    mode: str,
    data: Tensor,
    states: list[Tensor],
    weights: list[list[Tensor]],
    lengths: Tensor | None,
    directions: int,
    dropout: float,
    clip: _Clip | None = None,
) -> Sequence[Tensor]:
    """For all modes but the GRU, where torch's kernels cannot serve. None of them clips the cell state."""
    if lengths is None:
        lengths = torch.full(data.shape[1:2], data.shape[0], device=data.device)
    finals = []
    for first in range(0, len(weights), directions):
        if first and dropout:
            data = functional.dropout(data, dropout)
        outputs = []
        for index in range(first, first + directions):
            ordered = data if index == first else reverse_valid_steps(data, lengths)
            initial = tuple(state[index] for state in states)
            final, output = _one_direction(mode, ordered, initial, weights[index], lengths, clip)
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
        results = _stepwise(mode, data, states, weights, sequence_length, directions, dropout, clip)
    else:
        weights = _unflatten(parameters, shapes, cells)
        results = _fused(mode, data, states, weights, sequence_length, directions, dropout)
    return tuple(result.to(dtype) for result in results) if state_outputs else results[0].to(dtype)
