"""Blocks that run on arrays or, to be traced into a graph, on symbols."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from mxops.gluon_compat import ndarray, symbol
from mxops.gluon_compat._core.context import Context, _defaults
from mxops.gluon_compat._core.modes import modes, switched
from mxops.gluon_compat._core.nesting import leaves_of
from mxops.gluon_compat._formats.atomic import together
from mxops.gluon_compat._graph.optimized import check_backend
from mxops.gluon_compat.gluon.block._block import Block
from mxops.gluon_compat.gluon.block._nesting import _flatten, _regroup
from mxops.gluon_compat.gluon.block._op_hook import run_watched
from mxops.gluon_compat.gluon.parameter import DeferredInitializationError, Parameter, ParameterDict
from mxops.gluon_compat.gluon.utils import _brief_print_list, shape_is_known
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.ndarray._cached_op import CachedOp
from mxops.gluon_compat.ndarray._files import save_parameters
from mxops.gluon_compat.ndarray._numpy_array import ndarray as NumpyArray
from mxops.gluon_compat.symbol import Symbol


def _first_context(args: Sequence[Any]) -> Context | None:
    """None if the inputs are symbols."""
    leaves = leaves_of(args)
    array = next((leaf for leaf in leaves if isinstance(leaf, NDArray)), None)
    if any(isinstance(leaf, Symbol) for leaf in leaves) == (array is not None):
        kinds = [type(leaf).__name__ for leaf in leaves]
        raise ValueError(f"a HybridBlock takes either NDArrays or Symbols, and at least one; got {kinds}")
    return None if array is None else array._ctx


def _has_numpy(args: Sequence[Any]) -> bool:
    return any(getattr(leaf, "_is_numpy", False) for leaf in leaves_of(args))


def _without_last_nones(formats: list[Any]) -> list[Any]:
    return _without_last_nones(formats[:-1]) if formats and formats[-1] == -1 else formats


class HybridBlock(Block):
    """Subclasses define `hybrid_forward(F, x, *args, **parameters)`, where `F` is `nd` or `sym`."""

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix, params)
        self._active = False
        self._flags: list[tuple[str, Any]] = []
        self._callback: Callable[..., Any] | None = None
        self._monitor_all = False
        self._cached_graph: tuple[Any, ...] = ()  # the input symbols, and the output symbol
        self._in_format: Any = None
        self._out_format: Any = None
        self._cached_op: Any = None
        # For each input of the graph: True and a position among the arrays, or False and a parameter.
        self._cached_op_args: list[tuple[bool, Any]] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cached_op": None, "_cached_op_args": []}

    def hybrid_forward(self, F: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has to define hybrid_forward")

    def forward(self, x: Any, *args: Any) -> Any:
        if type(x) is NDArray:
            ctx: Context | None = x._ctx
        else:
            ctx = x._ctx if type(x) is NumpyArray else _first_context((x, *args))
            if not modes.mixes_kinds and (type(x) is NumpyArray or _has_numpy((x, *args))):
                return self._forward_numpy(x, *args)
        if ctx is None:
            return self._forward_symbols(x, *args)
        for arg in args:
            if isinstance(arg, Symbol):
                _first_context((x, arg))
        default = _defaults.stack[-1]
        if ctx is not default and ctx != default:
            with ctx:  # for the arrays that the block creates
                return HybridBlock.forward(self, x, *args)
        if self._active:
            return self._call_cached_op(x, *args)
        if not self._reg_params:
            return self.hybrid_forward(ndarray, x, *args)
        values = {}
        try:
            for key, parameter in self._reg_params.items():
                values[key] = parameter.data(ctx)
        except DeferredInitializationError:
            self._deferred_infer_shape(x, *args)
            for parameter in (*self.params.values(), *self._reg_params.values()):
                parameter._finish_deferred_init()
            values = {key: parameter.data(ctx) for key, parameter in self._reg_params.items()}
        return self.hybrid_forward(ndarray, x, *args, **values)

    def _forward_numpy(self, *args: Any) -> Any:
        shapes, modes.numpy_shapes, modes.mixes_kinds = modes.numpy_shapes, True, True
        try:  # `switched` would cost as much as a small layer
            return HybridBlock.forward(self, *args)
        finally:
            modes.numpy_shapes, modes.mixes_kinds = shapes, False

    def _forward_symbols(self, *args: Any) -> Any:
        variables = {key: parameter.var() for key, parameter in self._reg_params.items()}
        with self.name_scope():
            return self.hybrid_forward(symbol, *args, **variables)

    # The graph

    def _get_graph(self, *args: Any) -> tuple[Any, ...]:
        if not self._cached_graph:
            leaves, in_format = _flatten(args, "input")
            count = sum(leaf is not None for leaf in leaves)
            inputs = [symbol.var("data" if count == 1 else f"data{index}") for index in range(count)]
            given = [leaf._is_numpy for leaf in leaves if leaf is not None]
            inputs = [v.as_np_ndarray() if is_numpy else v for v, is_numpy in zip(inputs, given, strict=True)]
            unused = iter(inputs)
            arguments = _regroup([None if leaf is None else next(unused) for leaf in leaves], in_format)
            with switched(mixes_kinds=modes.mixes_kinds or any(given)):
                outputs, out_format = _flatten(self._forward_symbols(*arguments), "output")
            if not all(isinstance(output, Symbol) for output in outputs):
                raise TypeError(f"to be traced, {type(self).__name__} has to return symbols; got {outputs}")
            if len({output._kind for output in outputs}) > 1:
                raise TypeError(f"{type(self).__name__} returns symbols of both mx.sym and mx.sym.np")
            self._cached_graph = inputs, symbol.Group(outputs, outputs[0]._kind)
            self._in_format, self._out_format = in_format, out_format
        return self._cached_graph

    def _parameters_by_name(self) -> dict[str, Parameter]:
        """Also those that were assigned as attributes without being in a block's dictionary."""
        parameters = [*self._collect_params_with_prefix().values(), *self.collect_params().values()]
        return {parameter.name: parameter for parameter in parameters}

    def _graph_arrays(self, args: Sequence[Any]) -> list[Any]:
        """The arguments in the order of the graph's inputs."""
        leaves, formats = _flatten(args, "input")
        traced = self._in_format if isinstance(self._in_format, list) else [self._in_format]
        if formats != traced and _without_last_nones(formats) != _without_last_nones(traced):
            raise ValueError(
                f"{type(self).__name__} was traced with inputs nested as {traced}, and now got {formats} "
                "(0 is an array, -1 is None); call hybridize() to trace it again"
            )
        return [leaf for leaf in leaves if leaf is not None]

    def _build_cache(self, *args: Any) -> None:
        inputs, output = self._get_graph(*args)
        positions = {variable.name: position for position, variable in enumerate(inputs)}
        parameters, needed = self._parameters_by_name(), output.list_inputs()
        if unknown := [name for name in needed if name not in positions and name not in parameters]:
            raise AssertionError(
                f"the graph of '{self.name}' needs {_brief_print_list(unknown)}, which is neither an input "
                "nor a parameter of the block or of its registered children"
            )
        used = set(needed)
        if idle := [name for name in (*positions, *self.collect_params()) if name not in used]:
            warnings.warn(f"'{self.name}' does not use {_brief_print_list(idle)}", stacklevel=5)
        sources: list[tuple[bool, Any]] = [
            (True, positions[name]) if name in positions else (False, parameters[name]) for name in needed
        ]
        self._cached_op, self._cached_op_args = CachedOp(output, self._flags), sources

    def _finish_graph_parameters(self, *args: Any) -> None:
        waiting = [source for is_input, source in self._cached_op_args if not is_input]
        if not all(shape_is_known(parameter.shape) for parameter in waiting if parameter._deferred_init):
            self._deferred_infer_shape(*args)
        for parameter in waiting:
            parameter._finish_deferred_init()

    def _call_cached_op(self, *args: Any) -> Any:
        if self._cached_op is None:
            self._build_cache(*args)
        if len(args) == 1 and type(args[0]) in (NDArray, NumpyArray) and self._in_format in (0, [0]):
            arrays, ctx = args, args[0]._ctx
        else:
            arrays = tuple(self._graph_arrays(args))
            ctx = arrays[0]._ctx
            for array in arrays:
                if array._ctx is not ctx and array._ctx != ctx:
                    raise ValueError(f"a hybridized block got inputs on both {ctx} and {array._ctx}")
        try:
            inputs = [arrays[at] if is_input else at.data(ctx) for is_input, at in self._cached_op_args]
        except DeferredInitializationError:
            self._finish_graph_parameters(*args)
            inputs = [arrays[at] if is_input else at.data(ctx) for is_input, at in self._cached_op_args]
        if self._callback:
            outputs = run_watched(self._cached_op, inputs, self._callback, self._monitor_all)
        else:
            outputs = self._cached_op(*inputs)
        if self._out_format == 0:
            return outputs
        return _regroup(outputs if isinstance(outputs, list) else [outputs], self._out_format)

    def _clear_cached_op(self) -> None:
        self._cached_graph, self._cached_op, self._cached_op_args = (), None, []

    def register_child(self, block: Block, name: str | None = None) -> None:
        if not isinstance(block, HybridBlock):
            raise ValueError(
                f"the children of a HybridBlock have to be HybridBlocks, and {type(block).__name__} is not; "
                "for a Sequential, use HybridSequential"
            )
        super().register_child(block, name)
        self._clear_cached_op()

    def register_op_hook(self, callback: Callable[..., Any], monitor_all: bool = False) -> None:
        self._callback, self._monitor_all = callback, monitor_all
        super().register_op_hook(callback, monitor_all)

    def hybridize(
        self,
        active: bool = True,
        backend: str | None = None,
        clear: bool = True,
        static_alloc: bool = False,
        static_shape: bool = False,
        inline_limit: int = 2,
        forward_bulk_size: int | None = None,
        backward_bulk_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        """The next call traces the block, and later ones run that graph.

        With `static_alloc`, inference runs in bulk from the second call on, and otherwise once it is busy.
        The options after that tuned MXNet's memory planner and engine, and change no result.
        """
        if backend is not None:
            check_backend("HybridBlock.hybridize", backend)
        flags = {"static_alloc": static_alloc, "static_shape": static_shape, "inline_limit": inline_limit}
        bulk_sizes = {"forward_bulk_size": forward_bulk_size, "backward_bulk_size": backward_bulk_size}
        flags |= {key: size for key, size in bulk_sizes.items() if size is not None}
        self._active, self._flags = active, list(flags.items())
        if clear:
            self._clear_cached_op()
        if active and (self._forward_hooks or self._forward_pre_hooks):
            warnings.warn(
                f"'{self.name}' has forward hooks, which see only symbols if a hybridized parent calls it",
                stacklevel=2,
            )
        super().hybridize(active, **flags)

    def optimize_for(
        self, x: Any, *args: Any, backend: str | None = None, clear: bool = False, **kwargs: Any
    ) -> None:
        """Hybridizes and traces the block without running it, so that it can be exported."""
        self.hybridize(True, backend, clear, **kwargs)
        self._build_cache(x, *args)
        self._finish_graph_parameters(x, *args)

    def cast(self, dtype: Any) -> None:
        self._clear_cached_op()
        super().cast(dtype)

    # Inference

    def _infer(self, method: str, attribute: str, args: Sequence[Any]) -> list[tuple[Parameter, Any]]:
        """The parameters in the graph, each with what a symbol's `method` finds for it."""
        inputs, output = self._get_graph(*args)
        used = set(output.list_inputs())
        pairs = zip(inputs, self._graph_arrays(args), strict=True)
        given = {
            variable.name: getattr(array, attribute) for variable, array in pairs if variable.name in used
        }
        arguments, _, states = getattr(output, method)(**given)
        if arguments is None:
            raise ValueError(f"cannot infer the {attribute} of the parameters of '{self.name}' from {given}")
        names = output.list_arguments() + output.list_auxiliary_states()
        found = dict(zip(names, [*arguments, *states], strict=True))
        return [(p, found[name]) for name, p in self._parameters_by_name().items() if name in found]

    def infer_shape(self, *args: Any) -> None:
        """Sets the parameters' shapes from those of the inputs."""
        for parameter, shape in self._infer("infer_shape_partial", "shape", args):
            if shape_is_known(shape):
                parameter.shape = shape
            elif parameter._data is None and not shape_is_known(parameter.shape):
                raise ValueError(f"the inputs do not determine the shape of Parameter '{parameter.name}'")

    def infer_type(self, *args: Any) -> None:
        """Sets the parameters' dtypes from those of the inputs."""
        for parameter, dtype in self._infer("infer_type", "dtype", args):
            parameter.dtype = dtype

    def _deferred_infer_shape(self, *args: Any) -> None:
        try:
            self.infer_shape(*args)
        except NotImplementedError:
            raise
        except Exception as error:
            raise ValueError(f"cannot infer the deferred shapes of '{self.name}': {error}") from error

    @together()
    def export(self, path: str, epoch: int = 0, remove_amp_cast: bool = True) -> None:
        """Writes `PATH-symbol.json` and `PATH-EPOCH.params`, which `SymbolBlock.imports` and MXNet read."""
        if not self._cached_graph:
            raise RuntimeError("there is no graph to export yet: call hybridize(), then run the block once")
        output = self._cached_graph[1]
        parameters, states = self._parameters_by_name(), set(output.list_auxiliary_states())
        arrays = {
            f"{'aux' if name in states else 'arg'}:{name}": parameters[name]._reduce()
            for name in output.list_inputs()
            if name in parameters
        }
        output.save(f"{path}-symbol.json", remove_amp_cast=remove_amp_cast)
        save_parameters(f"{path}-{epoch:04d}.params", arrays)
