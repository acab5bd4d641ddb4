"""Plain recurrent layers as ONNX's own operator. torch's exporter would unroll their steps."""

import importlib
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._export.portable.table import Options
from mxops.gluon_compat._operators.classic.recurrent import _piece_shapes, _unflatten


@torch.library.custom_op("mxops_onnx::recurrence", mutates_args=())
def onnx_recurrence(
    data: Tensor, state: Tensor, inward: Tensor, onward: Tensor, biases: Tensor, is_relu: bool
) -> tuple[Tensor, Tensor]:
    """Stands for `in_onnx` while a graph is traced. All but the data have a row for each direction."""
    weights = [x for one in zip(inward, onward, *biases.chunk(2, 1), strict=True) for x in one]
    run = torch.rnn_relu if is_relu else torch.rnn_tanh
    return run(data, state, weights, True, 1, 0.0, False, len(state) == 2, False)


@onnx_recurrence.register_fake
def _(data: Tensor, state: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return data.new_empty(*data.shape[:2], state.shape[0] * state.shape[2]), torch.empty_like(state)


def in_onnx(data: Any, state: Any, inward: Any, onward: Any, biases: Any, is_relu: bool) -> Any:
    op: Any = importlib.import_module("onnxscript").opset18
    directions, hidden = onward.shape[:2]
    steps, last = op.RNN(
        *(data, inward, onward, biases, None, state),
        activations=["Relu" if is_relu else "Tanh"] * directions,
        direction="bidirectional" if directions == 2 else "forward",
        hidden_size=hidden,
    )
    return op.Reshape(op.Transpose(steps, perm=[0, 2, 1, 3]), [0, 0, -1]), last


def plain_layers(
    o: Options, data: Tensor, parameters: Tensor, state: Tensor
) -> Tensor | tuple[Tensor, Tensor]:
    directions, finals = 1 + o.bidirectional, []
    shapes = _piece_shapes(o.mode, data.shape[2], o.state_size, None, o.num_layers, directions)
    cells = _unflatten(parameters, shapes, o.num_layers * directions)
    for first in range(0, len(cells), directions):
        inward, onward, *biases = map(torch.stack, zip(*cells[first : first + directions], strict=True))
        own = state[first : first + directions]
        data, last = onnx_recurrence(data, own, inward, onward, torch.cat(biases, 1), o.mode == "rnn_relu")
        finals.append(last)
    return (data, torch.cat(finals)) if o.state_outputs else data
