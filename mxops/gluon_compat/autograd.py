"""Recording, the train and predict modes, and gradients."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mxops.gluon_compat._arrays import backward as _backward
from mxops.gluon_compat._arrays.array import new_array, new_recorded
from mxops.gluon_compat._arrays.calling import new_result, unwrap
from mxops.gluon_compat._arrays.replay import graph_of
from mxops.gluon_compat._arrays.tape import Losses, Variable, walk
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat.ndarray._array import NDArray

__all__ = [
    "Function",
    "NDArray",
    "backward",
    "get_symbol",
    "grad",
    "is_recording",
    "is_training",
    "mark_variables",
    "pause",
    "predict_mode",
    "record",
    "set_recording",
    "set_training",
    "train_mode",
]


def is_recording() -> bool:
    return modes.recording


def is_training() -> bool:
    return modes.training


def set_recording(is_recording: bool) -> bool:
    """Returns the previous setting."""
    previous, modes.recording = modes.recording, bool(is_recording)
    return previous


def set_training(train_mode: bool) -> bool:
    """Returns the previous setting."""
    previous, modes.training = modes.training, bool(train_mode)
    return previous


class _Scope:
    def __init__(self, recording: bool | None, training: bool) -> None:
        self._recording, self._training = recording, bool(training)
        self._outer: list[tuple[bool, bool, bool]] = []

    def __enter__(self) -> None:
        self._outer.append((modes.recording, modes.training, torch.is_grad_enabled()))
        modes.training = self._training
        if self._recording is not None:
            modes.recording = self._recording
        if self._recording:
            torch.set_grad_enabled(True)

    def __exit__(self, *error: Any) -> None:
        recording, modes.training, torch_records = self._outer.pop()
        if self._recording is not None:
            modes.recording = recording
        if self._recording and not torch_records:
            torch.set_grad_enabled(False)


def record(train_mode: bool = True) -> _Scope:
    """A `with` block whose results can be differentiated."""
    return _Scope(True, train_mode)


def pause(train_mode: bool = False) -> _Scope:
    """A `with` block in which nothing is recorded."""
    return _Scope(False, train_mode)


def train_mode() -> _Scope:
    """A `with` block in which dropout drops and batch normalisation uses the batch."""
    return _Scope(None, True)


def predict_mode() -> _Scope:
    return _Scope(None, False)


def _as_list(arrays: Any) -> list[Any]:
    return [arrays] if isinstance(arrays, NDArray) else list(arrays)


def mark_variables(
    variables: NDArray | Sequence[NDArray],
    gradients: NDArray | Sequence[NDArray],
    grad_reqs: str | Sequence[str] = "write",
) -> None:
    """`attach_grad`, with gradient buffers of the caller's."""
    variables, gradients = _as_list(variables), _as_list(gradients)
    requests = [grad_reqs] * len(variables) if isinstance(grad_reqs, str) else grad_reqs
    for variable, gradient, request in zip(variables, gradients, requests, strict=True):
        if gradient.shape != variable.shape:
            raise MXNetError(
                f"mark_variables: expected a gradient of shape {variable.shape}, got {gradient.shape}"
            )
        variable._mark_variable(gradient, request)


def _heads_and_weights(heads: Any, head_grads: Any) -> tuple[list[NDArray], list[NDArray | None]]:
    heads = _as_list(heads)
    weights = [None] * len(heads) if head_grads is None else _as_list(head_grads)
    if len(weights) != len(heads):
        raise AssertionError(f"expected one head gradient for each of {len(heads)} heads, got {len(weights)}")
    return heads, weights


def backward(
    heads: NDArray | Sequence[NDArray],
    head_grads: NDArray | Sequence[NDArray | None] | None = None,
    retain_graph: bool = False,
    train_mode: bool = True,
) -> None:
    """`NDArray.backward`, for the sum of several heads."""
    _backward.into_buffers(*_heads_and_weights(heads, head_grads), retain_graph, train_mode)


def grad(
    heads: NDArray | Sequence[NDArray],
    variables: NDArray | Sequence[NDArray],
    head_grads: NDArray | Sequence[NDArray | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> list[NDArray]:
    """The gradients as a list of new arrays. With `create_graph`, they can be differentiated in turn."""
    heads, weights = _heads_and_weights(heads, head_grads)
    arrays = _as_list(variables)
    if not arrays:
        raise AssertionError("grad: expected at least one variable")
    marks = [array._origin for array in arrays if type(array._origin) is Variable]
    if len(marks) != len(arrays):
        raise MXNetError("grad: call attach_grad() on each variable before recording")
    sources: list[Any] = [
        array._origin for array in (*heads, *weights) if array is not None and array._origin
    ]
    if create_graph:
        reached, _, losses = walk(sources)
        if losses:  # a gradient depends on what the loss was made from, and must not set it off again
            sources = [*reached]
    retains = create_graph if retain_graph is None else retain_graph
    pairs = _backward.gradients(heads, weights, marks, retains or create_graph, create_graph, train_mode)
    results = []
    for array, (_, gradient) in zip(arrays, pairs, strict=True):
        if create_graph:
            dense = torch.zeros_like(array._tensor) if gradient is None else gradient.to_dense()
            results.append(
                new_recorded(
                    array._kind, dense.clone(memory_format=torch.contiguous_format), array._ctx, sources[:]
                )
            )
        else:
            results.append(
                array._new_gradient(
                    "row_sparse" if gradient is not None and gradient.is_sparse else "default"
                )
            )
            results[-1]._receive_gradient(gradient, False)
    return results


def get_symbol(x: NDArray) -> Any:
    """The recorded computation of `x`, as a symbol."""
    from mxops.gluon_compat.symbol import Symbol  # symbols are built on this module

    return Symbol([graph_of(x._origin)])


class Function:
    """A step with a derivative of its own. Subclasses define `forward` and `backward`, on arrays.

    `backward` takes a gradient for each result and returns one for each input. An object serves one call.
    """

    _used = False
    saved_tensors: tuple[Any, ...] = ()

    def save_for_backward(self, *args: Any) -> None:
        self.saved_tensors = args

    def forward(self, *inputs: NDArray) -> Any:
        raise NotImplementedError

    def backward(self, *output_grads: NDArray) -> Any:
        raise NotImplementedError

    def __call__(self, *inputs: NDArray) -> Any:
        if self._used:
            raise AssertionError(
                f"a {type(self).__name__} can be called only once; make a new one for each call"
            )
        self._used = True
        others = [type(item).__name__ for item in inputs if not isinstance(item, NDArray)]
        if others and modes.recording:
            raise MXNetError(
                f"{type(self).__name__} can be recorded only on NDArrays, got a {others[0]}. "
                "A block that calls it has to train without hybridize()"
            )
        with _Scope(False, modes.training):
            results = self.forward(*inputs)
        if others:
            return results
        tensors, origin = unwrap(inputs)
        if not origin:
            return results
        outputs = _as_list(results)
        nodes = _FunctionNode.apply(self, outputs, *tensors)
        origin.append(Losses(nodes))
        arrays = [
            new_result(output._kind, node, tensors, output._ctx, origin[:])
            for node, output in zip(nodes, outputs, strict=True)
        ]
        return arrays[0] if isinstance(results, NDArray) else type(results)(arrays)


class _FunctionNode(torch.autograd.Function):
    """Enters results that are already computed into torch's graph."""

    @staticmethod
    def forward(node: Any, function: Function, outputs: list[NDArray], *inputs: Tensor) -> tuple[Tensor, ...]:
        node.function, node.ctx = function, outputs[0]._ctx
        node.shapes = [tuple(tensor.shape) for tensor in inputs]
        return tuple(output._dense().data for output in outputs)

    @staticmethod
    @once_differentiable
    def backward(node: Any, *output_grads: Tensor) -> tuple[Tensor | None, ...]:
        # Copies, since `backward` may write to them.
        arrays = [
            new_array(NDArray, g.to_dense().clone(memory_format=torch.contiguous_format), node.ctx)
            for g in output_grads
        ]
        with _Scope(False, modes.training):
            returned = node.function.backward(*arrays)
        gradients = list(returned) if isinstance(returned, list | tuple) else [returned]
        shapes = [g.shape if isinstance(g, NDArray) else type(g).__name__ for g in gradients]
        if shapes != node.shapes:
            name = type(node.function).__name__
            raise MXNetError(f"{name}.backward: expected arrays of the shapes {node.shapes}, got {shapes}")
        return None, None, *(gradient._dense().data for gradient in gradients)
