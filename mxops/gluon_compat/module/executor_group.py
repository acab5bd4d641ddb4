"""An executor on each context, each with its slice of the batch."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from mxops.gluon_compat import autograd, ndarray
from mxops.gluon_compat._core.context import Context, cpu
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat.executor import Executor
from mxops.gluon_compat.executor_manager import _split_input_slice
from mxops.gluon_compat.io import DataDesc
from mxops.gluon_compat.module._inputs import as_descriptions
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.symbol import Symbol

__all__ = ["DataParallelExecutorGroup"]

_SHAPES_KEPT = 16


def _copy(source: Any, target: NDArray) -> None:
    if type(source) is type(target) is NDArray and source._tensor.shape == target._tensor.shape:
        target._tensor.copy_(source._tensor)
    elif source is not target:
        with autograd.pause():
            (source if isinstance(source, NDArray) else ndarray.array(source, dtype=target.dtype)).copyto(
                target
            )


def _joined(parts: Sequence[NDArray], axis: int) -> NDArray:
    if axis < 0 or len(parts) == 1:
        return parts[0]
    return ndarray.concat(*(part.as_in_context(parts[0].context) for part in parts), dim=axis)


def _batch_axes(descriptions: Sequence[DataDesc]) -> list[int]:
    return [DataDesc.get_batch_axis(one.layout) for one in descriptions]


class DataParallelExecutorGroup:
    """Its lists of arrays go by name first and by context second. A layout is a batch axis, or -1."""

    def __init__(
        self,
        symbol: Symbol,
        contexts: Sequence[Context],
        workload: Sequence[float],
        data_shapes: Any,
        label_shapes: Any,
        param_names: Sequence[str],
        for_training: bool,
        inputs_need_grad: bool,
        shared_group: "DataParallelExecutorGroup | None" = None,
        logger: Any = logging,
        fixed_param_names: Sequence[str] | None = None,
        grad_req: Any = "write",
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
    ) -> None:
        self.symbol, self.contexts, self.workload, self.logger = symbol, contexts, workload, logger
        self.for_training, self.inputs_need_grad = for_training, inputs_need_grad
        self.param_names, self.state_names = param_names, list(state_names or ())
        self.fixed_param_names = list(fixed_param_names or ())
        self.arg_names, self.aux_names = symbol.list_arguments(), symbol.list_auxiliary_states()
        self.output_names, self.num_outputs = symbol.list_outputs(), len(symbol)
        self.output_layouts = [DataDesc.get_batch_axis(output.attr("__layout__")) for output in symbol]
        if len(set(self.arg_names)) < len(self.arg_names):
            raise ValueError(f"some arguments of the symbol have the same name: {self.arg_names}")
        data, labels = as_descriptions(data_shapes), as_descriptions(label_shapes)
        self.grad_req = self._requests(grad_req if for_training else "null", [one.name for one in data])
        self._monitors: list[Any] = []
        self._by_shapes: dict[tuple, list[Executor]] = {}
        slices, shapes = self._divide(data + labels)
        self._default_execs = [
            symbol.simple_bind(
                ctx,
                self.grad_req,
                {one.name: one.dtype for one in data + labels},
                shared_arg_names=[*param_names, *self.state_names],
                shared_exec=shared_group.execs[at] if shared_group else None,
                **shapes[at],
            )
            for at, ctx in enumerate(contexts)
        ]
        if shared_group:
            self._check_sharing(self._default_execs[0], shared_group.execs[0])
        self._use(self._default_execs, slices, data, labels)

    def _requests(self, grad_req: Any, data_names: Sequence[str]) -> dict[str, str]:
        if isinstance(grad_req, list | tuple):
            if len(grad_req) != len(self.arg_names):
                raise AssertionError(f"expected a grad_req for each of {self.arg_names}, got {grad_req}")
            return dict(zip(self.arg_names, grad_req, strict=True))
        if not isinstance(grad_req, str | Mapping):
            raise ValueError(f"expected a string, a list or a dict as grad_req, got {grad_req!r}")
        wanted = set(self.param_names) - set(self.fixed_param_names)
        wanted.update(data_names if self.inputs_need_grad else ())
        usual, chosen = (grad_req, {}) if isinstance(grad_req, str) else ("write", grad_req)
        return {name: chosen.get(name, usual if name in wanted else "null") for name in self.arg_names}

    def _check_sharing(self, new: Executor, old: Executor) -> None:
        ours, theirs = new.arg_dict | new.aux_dict, old.arg_dict | old.aux_dict
        for name in (*self.param_names, *self.aux_names):
            if ours[name] is not theirs.get(name) and not name.endswith("label"):
                found = f"the shape {theirs[name].shape}" if name in theirs else "no such parameter"
                raise MXNetError(
                    f"'{name}' needs the shape {ours[name].shape}, but the module bound first has {found}"
                )

    def _divide(self, inputs: list[DataDesc]) -> tuple[list[slice], list[dict[str, Any]]]:
        """Each context's slice of the batch, and its shapes."""
        axes = _batch_axes(inputs)
        sizes = {one.shape[axis] for one, axis in zip(inputs, axes, strict=True) if axis >= 0}
        if len(sizes) != 1:
            raise AssertionError(f"expected one batch size in all data and labels, got {inputs}")
        slices = _split_input_slice(sizes.pop(), self.workload)
        return slices, [
            {
                one.name: tuple(part.stop - part.start if at == axis else n for at, n in enumerate(one.shape))
                for one, axis in zip(inputs, axes, strict=True)
                if one.name in self.grad_req
            }
            for part in slices
        ]

    def _use(
        self, execs: list[Executor], slices: list[slice], data: list[DataDesc], labels: list[DataDesc]
    ) -> None:
        self.execs, self.slices, self.batch_size = execs, slices, slices[-1].stop
        self.data_shapes, self.label_shapes = data, labels or None
        self.data_names, self.label_names = [one.name for one in data], [one.name for one in labels]
        self.data_layouts, self.label_layouts = _batch_axes(data), _batch_axes(labels)
        args = [one.arg_dict | one.aux_dict for one in execs]
        grads = [one.grad_dict for one in execs]

        def collect(tables: Sequence[Mapping[str, Any]], names: Sequence[str]) -> list[list[Any]]:
            return [[table[name] for table in tables if name in table] for name in names]

        def with_slices(names: Sequence[str]) -> list[list[tuple[slice, NDArray]]]:
            return [list(zip(slices, copies, strict=False)) for copies in collect(args, names)]

        self.data_arrays = with_slices(self.data_names)
        self.label_arrays = with_slices(self.label_names) or None
        self.param_arrays, self.aux_arrays = collect(args, self.param_names), collect(args, self.aux_names)
        self.state_arrays = collect(args, self.state_names)
        self.grad_arrays: Any = collect(grads, self.param_names) if self.for_training else None
        self.input_grad_arrays: Any = collect(grads, self.data_names) if self.inputs_need_grad else None

    def _resized(self, old: Executor, shapes: dict[str, Any]) -> Executor:
        bound = old.arg_dict
        if all(bound[name].shape == shape for name, shape in shapes.items()):
            return old
        new = old.reshape(partial_shaping=True, allow_up_sizing=True, **shapes)
        self._check_sharing(new, old)
        for monitor in self._monitors:
            new.set_monitor_callback(monitor.stat_helper, monitor.monitor_all)
        return new

    def reshape(self, data_shapes: Any, label_shapes: Any) -> None:
        data, labels = as_descriptions(data_shapes), as_descriptions(label_shapes)
        slices, shapes = self._divide(data + labels)
        key = tuple((one.name, tuple(one.shape), one.layout) for one in data + labels)
        execs = self._by_shapes.pop(key, None) or list(map(self._resized, self._default_execs, shapes))
        self._by_shapes[key] = execs
        if len(self._by_shapes) > _SHAPES_KEPT:
            del self._by_shapes[next(iter(self._by_shapes))]
        if execs != self.execs:
            self._free_activations()
        self._use(execs, slices, data, labels)

    def _free_activations(self) -> None:
        for executor in self.execs:
            executor._recorded = None

    def set_params(self, arg_params: Any, aux_params: Any, allow_extra: bool = False) -> None:
        for executor in self.execs:
            executor.copy_params_from(arg_params or {}, aux_params, allow_extra)

    def get_params(self, arg_params: dict[str, NDArray], aux_params: dict[str, NDArray]) -> None:
        """Writes the mean over the contexts into the given arrays."""
        for names, arrays, targets in (
            (self.param_names, self.param_arrays, arg_params),
            (self.aux_names, self.aux_arrays, aux_params),
        ):
            for name, copies in zip(names, arrays, strict=True):
                if name in targets and copies[0].shape != targets[name].shape:
                    continue  # a label that passes for a parameter follows the batch size
                mean = copies[0]
                if len(copies) > 1:
                    mean = ndarray.add_n(*(copy.as_in_context(cpu()) for copy in copies)) / len(copies)
                if name in targets:
                    _copy(mean, targets[name])
                else:
                    targets[name] = mean.copyto(cpu())

    def _part(self, array: NDArray, axis: int, at: int) -> NDArray:
        if axis < 0 or len(self.slices) == 1:
            return array
        part = self.slices[at]
        return array[part] if axis == 0 else array.slice_axis(axis=axis, begin=part.start, end=part.stop)

    def _scatter(self, arrays: Sequence[Any], targets: Sequence[Any], axes: Sequence[int]) -> None:
        """Each of `arrays` is a whole batch, or a list of its parts."""
        for array, copies, axis in zip(arrays, targets, axes, strict=False):
            for at, (_, target) in enumerate(copies):
                _copy(array[at] if isinstance(array, list | tuple) else self._part(array, axis, at), target)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Takes a DataBatch, or a list with one for each context."""
        if isinstance(data_batch, list):
            data = list(zip(*(part.data for part in data_batch), strict=True))
            labels = list(zip(*(part.label or () for part in data_batch), strict=True))
        else:
            data, labels = data_batch.data, data_batch.label if self.label_arrays else []
        self._scatter(data, self.data_arrays, self.data_layouts)
        if labels and self.label_arrays:
            self._scatter(labels, self.label_arrays, self.label_layouts)
        for executor in self.execs:
            executor.forward(self.for_training if is_train is None else is_train)

    def backward(self, out_grads: Any = None) -> None:
        if not self.for_training:
            raise AssertionError("backward needs a module that is bound with for_training=True")
        grads = [out_grads] if isinstance(out_grads, NDArray) else out_grads or ()
        if len(grads) > self.num_outputs:
            raise MXNetError(f"expected gradients for the outputs {self.output_names}, got {len(grads)}")
        for at, executor in enumerate(self.execs):
            pairs = zip(grads, self.output_layouts, strict=False)
            executor.backward([self._part(grad, axis, at) for grad, axis in pairs])

    def get_output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        shapes = []
        for parts, axis in zip(self.get_outputs(False), self.output_layouts, strict=True):
            shape = list(parts[0].shape)
            if axis >= 0:
                shape[axis] = sum(part.shape[axis] for part in parts)
            shapes.append(tuple(shape))
        return list(zip(self.output_names, shapes, strict=True))

    def get_outputs(
        self, merge_multi_context: bool = True, begin: int = 0, end: int | None = None
    ) -> list[Any]:
        parts = list(map(list, zip(*(one.outputs[begin:end] for one in self.execs), strict=True)))
        return list(map(_joined, parts, self.output_layouts[begin:end])) if merge_multi_context else parts

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        if not self.inputs_need_grad:
            raise AssertionError("input gradients need a module that is bound with inputs_need_grad=True")
        parts = self.input_grad_arrays
        return list(map(_joined, parts, self.data_layouts)) if merge_multi_context else parts

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        return [_joined(parts, 0) if merge_multi_context else parts for parts in self.state_arrays]

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        if (states is None) == (value is None):
            raise AssertionError("set_states needs either states or value")
        if states is not None:
            self._scatter(states, [enumerate(copies) for copies in self.state_arrays], [0] * len(states))
        else:
            for copies in self.state_arrays:
                for copy in copies:
                    copy[:] = value

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool) -> None:
        """Once for each context."""
        for at, executor in enumerate(self.execs):
            own = (labels[at] if pre_sliced else labels) or ()
            names = self.label_names or [f"label{number}" for number in range(len(own))]
            if not pre_sliced and len(self.execs) > 1:
                axes = self.label_layouts or [0] * len(own)
                own = [self._part(label, axis, at) for label, axis in zip(own, axes, strict=False)]
            eval_metric.update_dict(
                dict(zip(names, own, strict=False)),
                dict(zip(self.output_names, executor.outputs, strict=True)),
            )

    def install_monitor(self, mon: Any) -> None:
        self._monitors.append(mon)
        self._by_shapes.clear()
        for executor in self.execs:
            mon.install(executor)
        for executor in self._default_execs:
            if executor not in self.execs:
                executor.set_monitor_callback(mon.stat_helper, mon.monitor_all)
