"""A symbol bound to arrays, with a forward and a backward pass."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from mxops.gluon_compat import autograd, ndarray
from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._core.dtypes import NUMPY_TYPES, STORAGE_TYPES, torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._graph.dtypes import infer_dtypes
from mxops.gluon_compat._graph.nodes import arguments_and_states, entry_name, variables
from mxops.gluon_compat._graph.shapes import infer_shapes
from mxops.gluon_compat._operators.shadows import as_leaf, shadow_of
from mxops.gluon_compat._operators.table import failure
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.ndarray._array import wrap
from mxops.gluon_compat.ndarray._cached_op import CachedOp

if TYPE_CHECKING:
    from mxops.gluon_compat.symbol import Symbol

__all__ = ["Executor"]

_STYPE_BY_FLAG = {str(flag): stype for flag, stype in enumerate(STORAGE_TYPES)}

# The results of a forward pass. They are tensors if the leaves of torch's graph follow, and otherwise arrays.
_Pass = tuple[Sequence[Any], list[Tensor] | None]


def _in_order(what: str, arrays: Any, names: list[str], may_lack: bool = False) -> list[Any]:
    if isinstance(arrays, Mapping):
        if not may_lack and (missing := [name for name in names if name not in arrays]):
            raise ValueError(f"{what} lacks {missing}")
        arrays = [arrays.get(name) for name in names]
    elif not isinstance(arrays, list | tuple):
        raise TypeError(f"expected a list or a dict as {what}, got {type(arrays).__name__}")
    if len(arrays) != len(names):
        raise ValueError(f"expected {what} for {names}, got {len(arrays)}")
    if not all(isinstance(array, NDArray) or (may_lack and array is None) for array in arrays):
        raise TypeError(f"expected NDArrays in {what}")
    return list(arrays)


def _requests(grad_req: Any, names: list[str]) -> list[str]:
    if isinstance(grad_req, Mapping):
        grad_req = [grad_req.get(name, "null") for name in names]
    requests = [grad_req] * len(names) if isinstance(grad_req, str) else list(grad_req)
    if len(requests) != len(names) or not set(requests) <= {"write", "add", "null"}:
        raise ValueError(f"expected 'write', 'add' or 'null' for each of {names}, got {grad_req}")
    return requests


def _by_name(names: list[str], arrays: list[Any]) -> dict[str, Any]:
    if len(set(names)) < len(names):
        raise ValueError(f"some of these names occur twice: {names}")
    return dict(zip(names, arrays, strict=True))


def _gradients(
    pairs: Sequence[tuple[Tensor, NDArray | None]], leaves: list[Tensor]
) -> Sequence[Tensor | None]:
    """From heads and their weights. None stands for zeros."""
    heads, seeds = [], []
    for head, weight in pairs:
        if weight is not None and weight.shape != head.shape:
            raise MXNetError(
                f"backward: expected a head gradient of shape {tuple(head.shape)}, got {weight.shape}"
            )
        if (head := shadow_of(head)).requires_grad:
            heads.append(head)
            seeds.append(torch.ones_like(head) if weight is None else weight._dense().data.to(head))
    if not heads:
        return [None] * len(leaves)
    try:
        return torch.autograd.grad(heads, leaves, seeds, retain_graph=True, allow_unused=True)
    except MXNetError:
        raise
    except RuntimeError as error:
        raise failure("backward", error) from error


class _Name(str):
    """MXNet gave monitors bytes, which they decode."""

    def decode(self, *encoding: str) -> str:
        return str(self)


class Executor:
    """Made by `Symbol.bind` and `simple_bind`. Each forward pass writes into the same `outputs`."""

    def __init__(
        self, symbol: "Symbol", ctx: Context, args: Any, args_grad: Any, grad_req: Any, aux_states: Any
    ) -> None:
        if not isinstance(ctx, Context):
            raise TypeError(f"expected a Context, got {type(ctx).__name__}")
        self._symbol, self._ctx = symbol, ctx
        self._arguments, self._states = arguments_and_states(symbol._heads)
        names = [node.name for node in self._arguments]
        self.arg_arrays: list[NDArray] = _in_order("args", args, names)
        self.grad_arrays: list[Any] = _in_order("args_grad", args_grad or {}, names, may_lack=True)
        self.aux_arrays: list[NDArray] = _in_order(
            "aux_states", aux_states or [], symbol.list_auxiliary_states()
        )
        self._requests = [
            "null" if grad is None else request
            for request, grad in zip(_requests(grad_req, names), self.grad_arrays, strict=True)
        ]
        place = {node: at for at, node in enumerate(self._arguments + self._states)}
        self._input_order = [place[node] for node in variables(symbol._heads)]
        self._graph = CachedOp(symbol, _keeps_operators=True)
        self._is_dense = not self._graph._makes_sparse and all(
            array.stype == "default" for array in self.arg_arrays + self.aux_arrays
        )
        self._trained = [at for at, request in enumerate(self._requests) if request != "null"]
        # Backward after a pass for prediction runs that again, which would draw other numbers.
        self._always_draws = any(
            node.op and node.attributes.get("mode") == "always" for node in self._graph._nodes
        )
        self._recorded: _Pass | None = None
        self._monitor: tuple[Callable[..., None], bool] | None = None
        self.outputs = self._empty_outputs()

    def _empty_outputs(self) -> list[NDArray]:
        heads = self._symbol._heads
        bound = dict(zip(self._arguments + self._states, self.arg_arrays + self.aux_arrays, strict=True))
        shapes = infer_shapes(heads, {node: array.shape for node, array in bound.items()})
        dtypes = infer_dtypes(heads, {node: torch_dtype(array.dtype) for node, array in bound.items()})
        if unknown := [entry_name(entry) for entry in heads if entry not in shapes]:
            raise MXNetError(f"bind: cannot infer the shapes of {unknown}")
        device = self._ctx._device
        return [
            wrap(torch.zeros(shapes[entry], dtype=dtypes.get(entry), device=device), self._ctx)
            for entry in heads
        ]

    @property
    def arg_dict(self) -> dict[str, NDArray]:
        return _by_name([node.name for node in self._arguments], self.arg_arrays)

    @property
    def grad_dict(self) -> dict[str, NDArray | None]:
        return _by_name([node.name for node in self._arguments], self.grad_arrays)

    @property
    def aux_dict(self) -> dict[str, NDArray]:
        return _by_name([node.name for node in self._states], self.aux_arrays)

    @property
    def output_dict(self) -> dict[str, NDArray]:
        return _by_name(self._symbol.list_outputs(), self.outputs)

    def _run_arrays(self, is_train: bool, records: bool) -> _Pass:
        """Node by node where a monitor or a sparse array needs that."""
        arrays = self.arg_arrays + self.aux_arrays
        if records:
            arrays = [array.detach() for array in arrays]  # the caller's own arrays stay out of the graph
            for at in self._trained:
                arrays[at]._mark_variable(self.grad_arrays[at], self._requests[at])
        inputs = [arrays[at] for at in self._input_order]
        with (autograd.record if records else autograd.pause)(is_train):
            if self._monitor:
                results = self._graph._run_each_node(inputs, self._ctx, *self._monitor)
            else:
                results = self._graph._run(inputs, self._ctx)
        return results, None

    def _run(self, is_train: bool, records: bool) -> _Pass:
        if self._monitor or not self._is_dense:
            return self._run_arrays(is_train, records)
        tensors = [array._dense() for array in self.arg_arrays + self.aux_arrays]
        leaves = []
        if records:
            tensors = [tensor.data for tensor in tensors]  # so that they may change before backward
            for at in self._trained:
                tensors[at] = as_leaf(tensors[at])
                leaves.append(shadow_of(tensors[at]))
        inputs = [tensors[at] for at in self._input_order]
        with self._ctx, (autograd.record if records else autograd.pause)(is_train):
            return self._graph._lowered(inputs)(*inputs), leaves

    def _write_outputs(self, results: Sequence[Any]) -> None:
        """An output is replaced only if it depends on values or on storage types."""
        for at, (output, result) in enumerate(zip(self.outputs, results, strict=True)):
            if isinstance(result, Tensor):
                held = output._tensor
                if held.shape == result.shape and held.dtype is result.dtype:
                    held.copy_(result.data)
                else:
                    self.outputs[at] = wrap(
                        result.data.clone(memory_format=torch.contiguous_format), self._ctx
                    )
                continue
            with autograd.pause():
                if (output.shape, output.dtype, output.stype) == (result.shape, result.dtype, result.stype):
                    result.copyto(output)
                else:
                    self.outputs[at] = result.copy()

    def forward(self, is_train: bool = False, **kwargs: Any) -> list[NDArray]:
        """Copies `kwargs` into the arguments of those names first."""
        bound = self.arg_dict if kwargs else {}
        for name, values in kwargs.items():
            if name not in bound:
                raise TypeError(f"expected arguments among {list(bound)}, got '{name}'")
            if getattr(values, "shape", None) != bound[name].shape:
                raise ValueError(
                    f"expected an array of shape {bound[name].shape} as '{name}', got {values!r:.80}"
                )
            with autograd.pause():
                bound[name][:] = values
        self._recorded = None
        records = bool((is_train or self._always_draws) and self._trained)
        done = self._run(is_train, records)
        self._recorded = done if records else None
        self._write_outputs(done[0])
        return self.outputs

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Fills `grad_arrays`. Without `out_grads`, each output's gradient is ones."""
        if not self._trained:
            return
        results, leaves = self._recorded or self._run(False, True)  # a pass for prediction keeps no graph
        if isinstance(out_grads, Mapping):
            out_grads = [out_grads[name] for name in self._symbol.list_outputs()]
        weights = [out_grads] if isinstance(out_grads, NDArray) else list(out_grads or [])
        weights += [None] * (len(results) - len(weights))
        pairs = list(zip(results, weights, strict=True))
        if leaves is not None:
            with autograd.pause(is_train):
                found = dict(zip(self._trained, _gradients(pairs, leaves), strict=True))
            for at in self._trained:
                self.grad_arrays[at]._receive_gradient(found.get(at), self._requests[at] == "add")
        elif pairs := [pair for pair in pairs if pair[0]._origin]:
            autograd.backward([head for head, _ in pairs], [weight for _, weight in pairs], True, is_train)

    def set_monitor_callback(
        self, callback: Callable[[str, NDArray], None], monitor_all: bool = False
    ) -> None:
        """`callback(name, array)` sees every result, and with `monitor_all` each operator's inputs too."""
        self._monitor = lambda name, _, array: callback(_Name(name), array), monitor_all

    def copy_params_from(
        self,
        arg_params: Mapping[str, NDArray],
        aux_params: Mapping[str, NDArray] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        pairs = []
        for what, given, bound in (
            ("argument", arg_params, self.arg_dict),
            ("state", aux_params, self.aux_dict),
        ):
            for name, array in (given or {}).items():
                if name not in bound and not allow_extra_params:
                    raise ValueError(f"the symbol has no {what} called '{name}'")
                if name in bound and array.shape != bound[name].shape:
                    raise MXNetError(
                        f"expected the shape {bound[name].shape} for '{name}', got {array.shape}"
                    )
                if name in bound:
                    pairs.append((array, bound[name]))
        with autograd.pause():
            for array, target in pairs:
                array.astype(target.dtype, copy=False).copyto(target)

    def reshape(
        self, partial_shaping: bool = False, allow_up_sizing: bool = False, **kwargs: Any
    ) -> "Executor":
        """An executor for other input shapes. It shares arrays and outputs, or their first elements."""
        arg_shapes, _, aux_shapes = self._symbol.infer_shape(**kwargs)
        if arg_shapes is None:
            raise ValueError(f"reshape: {kwargs} do not fix every shape")

        def resized(name: str, array: Any, shape: tuple[int, ...]) -> Any:
            if array is None or array.shape == shape:
                return array
            if name not in kwargs and not partial_shaping:
                raise MXNetError(
                    f"reshape: '{name}' would change from {array.shape} to {shape}; pass partial_shaping"
                )
            size = torch.Size(shape).numel()
            if size > array.size and not allow_up_sizing:
                raise MXNetError(
                    f"reshape: '{name}' would grow from {array.shape} to {shape}; pass allow_up_sizing"
                )
            if size > array.size or array.stype != "default":
                return ndarray.zeros(shape, array.context, array.dtype, stype=array.stype)
            return array._view(lambda tensor: tensor.view(-1)[:size].view(shape))

        names = self._symbol.list_arguments()
        args = list(map(resized, names, self.arg_arrays, arg_shapes))
        grads = list(map(resized, names, self.grad_arrays, arg_shapes))
        states = list(map(resized, self._symbol.list_auxiliary_states(), self.aux_arrays, aux_shapes))
        twin = Executor(self._symbol, self._ctx, args, grads, self._requests, states)
        for at, (old, new) in enumerate(zip(self.outputs, twin.outputs, strict=True)):
            if new.size <= old.size and (old.stype, old.dtype) == ("default", new.dtype):
                twin.outputs[at] = wrap(old._tensor.view(-1)[: new.size].view(new.shape), self._ctx)
        return twin

    def debug_str(self) -> str:
        return self._symbol.debug_str()


def _sparse_gradient_names(symbol: "Symbol") -> set[str]:
    """Weights whose only use gives a gradient of a few rows."""
    uses: dict[Any, list[bool]] = {}
    for node in {node for node, _ in symbol.get_internals()._heads if node.op}:
        name = node.op.name if node.op else ""
        by_rows = name == "_contrib_SparseEmbedding" or (name == "Embedding" and node.setting("sparse_grad"))
        by_rows = by_rows or (name == "dot" and node.inputs[0][0].text.get("__storage_type__") == "2")
        for at, (source, _) in enumerate(node.inputs):
            uses.setdefault(source, []).append(bool(by_rows) and at == 1)
    return {source.name for source, all_uses in uses.items() if source.op is None and all(all_uses)}


def _allocate(
    symbol: "Symbol",
    ctx: Context,
    grad_req: Any,
    shapes: Mapping[str, Any],
    types: Mapping[str, Any],
    stypes: Mapping[str, str],
    shared_names: Sequence[str] | None,
    shared: Executor | None,
) -> Executor:
    arguments, states = arguments_and_states(symbol._heads)
    nodes = arguments + states
    try:
        known = infer_shapes(
            symbol._heads, {n: tuple(map(int, shapes[n.name])) for n in nodes if n.name in shapes}
        )
    except MXNetError as error:
        raise RuntimeError(f"simple_bind with {dict(shapes)}: {error}") from error
    if unknown := [node.name for node in nodes if (node, 0) not in known]:
        raise RuntimeError(f"simple_bind: {dict(shapes)} do not fix the shapes of {unknown}")
    dtypes = infer_dtypes(
        symbol._heads, {node: torch_dtype(types[node.name]) for node in nodes if node.name in types}
    )
    by_rows = _sparse_gradient_names(symbol)

    def zeros(node: Any, existing: Mapping[str, Any], stype: str | None = None) -> NDArray:
        old = existing.get(node.name)
        if old is not None and old.shape == known[node, 0]:
            return old
        stype = (
            stype or stypes.get(node.name) or _STYPE_BY_FLAG.get(node.text.get("__storage_type__"), "default")
        )
        return ndarray.zeros(
            known[node, 0], ctx, NUMPY_TYPES[dtypes.get((node, 0), torch.float32)], stype=stype
        )

    old_states = shared.aux_dict if shared else {}
    lent: Any = (shared.arg_dict, shared.grad_dict) if shared else ({}, {})
    old_args, old_grads = ({name: old.get(name) for name in shared_names or ()} for old in lent)
    requests = _requests(grad_req, [node.name for node in arguments])
    grads = [
        None
        if request == "null"
        else zeros(node, old_grads, "row_sparse" if node.name in by_rows else "default")
        for node, request in zip(arguments, requests, strict=True)
    ]
    args = [zeros(node, old_args) for node in arguments]
    return Executor(symbol, ctx, args, grads, requests, [zeros(node, old_states) for node in states])
