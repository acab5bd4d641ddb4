"""A block made from a graph."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from mxops.gluon_compat import symbol
from mxops.gluon_compat._core.dtypes import torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.nesting import as_lists
from mxops.gluon_compat._graph.nodes import in_order
from mxops.gluon_compat.gluon.block._hybrid import HybridBlock, _first_context, _has_numpy
from mxops.gluon_compat.gluon.block._nesting import _flatten, _regroup
from mxops.gluon_compat.gluon.parameter import ParameterDict
from mxops.gluon_compat.gluon.parameter._parameter import Contexts
from mxops.gluon_compat.ndarray._numpy_array import as_active
from mxops.gluon_compat.symbol import Symbol


def _dtypes_by_name(output: Symbol, inputs: Sequence[Any]) -> dict[str, Any]:
    """Of the graph's variables, as far as its attributes and those of `inputs` settle them."""
    used = set(output.list_inputs())
    given = {
        variable.name: variable.infer_type_partial()[0][0] for variable in inputs if variable.name in used
    }
    try:
        arguments, _, states = output.infer_type_partial(**given)
    except MXNetError:
        return {}
    names = output.list_arguments() + output.list_auxiliary_states()
    return dict(zip(names, [*(arguments or ()), *(states or ())], strict=False))


def _as_kind_of(given: Any, results: Any) -> Any:
    """A graph from a file does not say which kind it was traced with."""
    is_numpy = _has_numpy([given])
    return as_lists(lambda result: result.as_np_ndarray() if is_numpy else result.as_nd_ndarray(), results)


class SymbolBlock(HybridBlock):
    """Computes `outputs` from the variables `inputs`. The graph's other variables become parameters."""

    def __init__(self, outputs: Any, inputs: Any, params: ParameterDict | None = None) -> None:
        super().__init__()
        self._prefix, self._params = "", ParameterDict("", params)
        if isinstance(inputs, Symbol):
            inputs = [inputs._kind([entry]) for entry in inputs._heads]
        if isinstance(outputs, list | tuple) and len(outputs) == 1:
            outputs = outputs[0]
        variables, self._in_format = _flatten(inputs, "input")
        results, self._out_format = _flatten(outputs, "output")
        for variable in variables:
            if not isinstance(variable, Symbol) or variable.list_outputs() != variable.list_inputs():
                raise AssertionError(f"expected variables as inputs, got {variable!r}")
        output = symbol.Group(results, variables[0]._kind if variables else Symbol)
        self._cached_graph = variables, output
        self._create_parameters(output, variables)

    def _create_parameters(self, output: Symbol, inputs: Sequence[Symbol]) -> None:
        dtypes, attributes = _dtypes_by_name(output, inputs), output.attr_dict()
        states, input_names = output.list_auxiliary_states(), {variable.name for variable in inputs}
        for name in output.list_arguments() + states:
            if attributes.get(name, {}).get("__storage_type__") == "1":
                raise AssertionError(f"a SymbolBlock cannot hold the row_sparse variable '{name}'")
            if name not in input_names and self.params._get_impl(name) is None:
                self.params.get(
                    name,
                    grad_req="null" if name in states else "write",
                    dtype=np.float32 if dtypes.get(name) is None else dtypes[name],
                    allow_deferred_init=True,
                )
        shared_start = len(os.path.commonprefix(list(self.params)))  # noqa: RUF071
        self._reg_params = {name[shared_start:]: parameter for name, parameter in self.params.items()}

    @staticmethod
    def imports(
        symbol_file: str,
        input_names: str | Sequence[str],
        param_file: str | None = None,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> "SymbolBlock":
        """From the files of `HybridBlock.export` or of a Module's checkpoint."""
        names = [input_names] if isinstance(input_names, str) else input_names
        block = SymbolBlock(symbol.load(symbol_file), [as_active(symbol.var(name)) for name in names])
        if param_file is not None:
            block.collect_params().load(
                param_file, ctx, allow_missing, ignore_extra, cast_dtype=True, dtype_source="saved"
            )
        return block

    def __repr__(self) -> str:
        inputs, output = self._cached_graph
        return f"{type(self).__name__}(\n{output} : {len(inputs)} -> {len(output.list_outputs())}\n)"

    def forward(self, x: Any, *args: Any) -> Any:
        if (ctx := _first_context((x, *args))) is not None:
            with ctx:
                return _as_kind_of(x, self._call_cached_op(x, *args))
        inputs, output = self._cached_graph
        given = zip(inputs, self._graph_arrays((x, *args)), strict=True)
        used = set(output.list_inputs())
        composed = output(**{variable.name: value for variable, value in given if variable.name in used})
        return _as_kind_of(x, _regroup(list(composed.as_nd_ndarray()), self._out_format))

    def _clear_cached_op(self) -> None:
        self._cached_op, self._cached_op_args = None, []  # the graph cannot be traced again

    def cast(self, dtype: Any) -> None:
        """As in the BatchNorm layer, that operator's parameters are float32 beside half types."""
        self._clear_cached_op()
        in_float32: set[str] = set()
        if torch_dtype(dtype) in (torch.float16, torch.bfloat16):
            for node in in_order(self._cached_graph[1]._heads):
                if node.op and "BatchNorm" in node.op.name:
                    in_float32.update(source.name for source, _ in node.inputs[1:])
        for name, parameter in self.params.items():
            parameter.cast("float32" if name in in_float32 else dtype)

    def reset_ctx(self, ctx: Contexts) -> None:
        self.collect_params().reset_ctx(ctx)
