"""How a function on tensors is applied to arrays."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from mxops.gluon_compat._arrays.array import Array, SparseArrays, new_array, new_recorded
from mxops.gluon_compat._arrays.tape import Losses
from mxops.gluon_compat._core.context import Context, current_context
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes, switched
from mxops.gluon_compat._core.unstable import shares_memory
from mxops.gluon_compat._graph.expression import describe
from mxops.gluon_compat._graph.lowering import as_tuple
from mxops.gluon_compat._operators import shadows
from mxops.gluon_compat._operators.table import INPUT_ERRORS, Attributes, Operator, failure


def unwrap(arrays: Sequence[Array]) -> tuple[list[Tensor], list[Any]]:
    """The tensors to compute with, and the origin of what is computed from them, which may be empty."""
    if modes.recording and (origin := [array._origin for array in arrays if array._origin]):
        return [array._node if array._origin else array._dense().data for array in arrays], origin
    return [array._tensor for array in arrays], []


def new_result(
    kind: type[Any], result: Tensor, inputs: Sequence[Tensor], ctx: Context, origin: list[Any]
) -> Any:
    """As an array with memory of its own, which MXNet's results always have."""
    given = result
    if not result.is_contiguous():
        result = result.contiguous()
    else:
        for tensor in inputs:
            if shares_memory(result, tensor):
                result = result.clone()
                break
    if origin:
        return new_recorded(kind, result if result is given else shadows.kept(result, given), ctx, origin)
    return new_array(kind, result.data if result.requires_grad else result, ctx)


def call(
    kind: type[Array], op: Operator, inputs: Sequence[Array], attributes: Attributes, out: Any = None
) -> Any:
    """Runs an operator with parsed attributes. It gives an array, or a list if there are several.

    They have the class of the first input's results, or without inputs are of `kind`.
    """
    if attributes and ("stype" in attributes or attributes.get("forward_stype")):
        return SparseArrays.call(op, inputs, attributes, out)
    for array in inputs:
        if array.stype != "default":
            return SparseArrays.call(op, inputs, attributes, out)
    return call_dense(kind, op, inputs, attributes, out)


def _spared(tensors: list[Tensor], inputs: Sequence[Array], outs: Sequence[Array]) -> list[Tensor]:
    """With copies of those that are about to be overwritten, since backward needs their values."""
    written = {id(array) for array in outs}
    return [t.clone() if id(a) in written else t for a, t in zip(inputs, tensors, strict=True)]


def _for_creating(op: Operator, attributes: Attributes, out: Array | None) -> tuple[Context, Attributes]:
    """The context and attributes of an operator without inputs, which takes what is not given from `out`."""
    ctx = attributes.get("ctx") or (current_context() if out is None else out._ctx)
    if "ctx" not in op.parsers:
        return ctx, attributes
    like = {} if out is None else {"shape": out.shape, "dtype": out._tensor.dtype}
    lacking = {key: value for key, value in like.items() if key in op.parsers and not attributes.get(key)}
    return ctx, attributes | lacking | {"ctx": ctx}


def call_dense(
    kind: type[Array], op: Operator, inputs: Sequence[Array], attributes: Attributes, out: Any = None
) -> Any:
    if kind._is_numpy and not modes.numpy_shapes:
        with switched(numpy_shapes=True):
            return call_dense(kind, op, inputs, attributes, out)
    tensors, origin = unwrap(inputs)
    if out is not None:
        outs = out if isinstance(out, list | tuple) else [out]
        for array in outs:
            array._check_writable()
        if origin:
            tensors = _spared(tensors, inputs, outs)
    if inputs:
        first = inputs[0]
        ctx, kind = first._ctx, first._result_class
    else:
        ctx, attributes = _for_creating(op, attributes, None if out is None else outs[0])
    arguments = op.arrange(tensors, attributes) if op.optional or len(tensors) != len(op.inputs) else tensors
    function = op.function if modes.precision is None else modes.precision.around(op, attributes, op.function)
    try:
        result = function(*arguments, **attributes)
    except INPUT_ERRORS as error:
        raise failure(op.name, error) from error
    sources = origin and [array._origin or id(array) for array in inputs]
    if origin and op.is_loss:
        origin.append(Losses(as_tuple(result)))
    if isinstance(result, Tensor):
        array = new_result(kind, result, tensors, ctx, origin and [*origin, (op, attributes, sources, 0)])
        if out is None:
            return array
        arrays = [array]
    else:
        arrays = []
        # A comprehension would turn these locals into cells, which slows every call before Python 3.12.
        for at, tensor in enumerate(result):
            made_by = origin and [*origin, (op, attributes, sources, at)]
            arrays.append(new_result(kind, tensor, tensors, ctx, made_by))
        if out is None:
            return arrays[0] if len(arrays) == 1 else arrays
    if len(outs) != len(arrays):
        raise MXNetError(f"{op.name}: expected {len(arrays)} arrays as out, got {len(outs)}")
    for target, array in zip(outs, arrays, strict=True):
        target._assign(array)
    return out


def function_on(kind: type[Array], name: str, op: Operator) -> Callable[..., Any]:
    """The operator as a function on one kind of array, with MXNet's arguments."""
    plain_count = -1 if op.variadic or op.required else len(op.inputs)
    out_position = len(op.inputs) + len(op.attribute_names)

    def function(*args: Any, out: Any = None, name: str | None = None, **kwargs: Any) -> Any:
        if len(args) == plain_count and not kwargs:
            for arg in args:
                if type(arg) is not kind:
                    break
            else:
                return call_dense(kind, op, args, {}, out)
        if len(args) == out_position + 1 and not op.variadic:
            args, out = args[:-1], args[-1]
        inputs, given = op.split_arguments(args, kwargs, kind._classic)
        kind._check_kinds(op.name, inputs)
        if "ctx" not in op.parsers:
            given.pop("ctx", None)
        return call(kind, op, [array for array in inputs if array is not None], op.parse(given), out)

    describe(function, name, op, ["out", "name"])
    return function


Array._apply = classmethod(call)  # type: ignore[method-assign, assignment]
Array._function = classmethod(function_on)  # type: ignore[method-assign, assignment]
