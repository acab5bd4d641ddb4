"""Operators written in Python, for `nd.Custom` and `sym.Custom`."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mxops.gluon_compat import autograd, symbol
from mxops.gluon_compat._core.context import Context, context_of, current_context
from mxops.gluon_compat._core.dtypes import NUMPY_TYPES, torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.classic.custom import DEFINITIONS
from mxops.gluon_compat._operators.table import OPERATORS
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.ndarray._array import wrap

__all__ = [
    "CustomOp",
    "CustomOpProp",
    "NDArrayOp",
    "NumpyOp",
    "PythonOp",
    "get_all_registered_operators",
    "get_operator_arguments",
    "register",
]


class CustomOp:
    """Subclasses compute in `forward` and `backward`, and store each result with `assign`."""

    def forward(
        self,
        is_train: bool,
        req: list[str],
        in_data: list[NDArray],
        out_data: list[NDArray],
        aux: list[NDArray],
    ) -> None:
        """Fills `out_data`, and may update `aux` in place."""

    def backward(
        self,
        req: list[str],
        out_grad: list[NDArray],
        in_data: list[NDArray],
        out_data: list[NDArray],
        in_grad: list[NDArray],
        aux: list[NDArray],
    ) -> None:
        """Fills `in_grad`, which starts as zeros."""

    def assign(self, dst: NDArray, req: str, src: Any) -> None:
        if req == "add":
            dst[:] += src
        elif req != "null":
            dst[:] = src


class CustomOpProp:
    """Describes an operator. The defaults are for one input and one result of the same shape."""

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> list[str]:
        return ["data"]

    def list_outputs(self) -> list[str]:
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        return []

    def _for_results_and_states(self, value: Any) -> tuple[list[Any], list[Any]]:
        return [value for _ in self.list_outputs()], [value for _ in self.list_auxiliary_states()]

    def infer_shape(self, in_shape: list[list[int]]) -> tuple[Any, ...]:
        """The shapes of the arguments, the results and the auxiliary states."""
        return in_shape, tuple(in_shape[0] for _ in self.list_outputs()), ()

    def infer_type(self, in_type: list[Any]) -> tuple[Any, ...]:
        return in_type, *self._for_results_and_states(in_type[0])

    def infer_storage_type(self, in_stype: list[str]) -> tuple[Any, ...]:
        return in_stype, *self._for_results_and_states("default")

    def infer_storage_type_backward(
        self,
        ograd_stype: list[str],
        in_stype: list[str],
        out_stype: list[str],
        igrad_stype: list[str],
        aux_stype: list[str],
    ) -> tuple[Any, ...]:
        return tuple(
            ["default"] * len(group) for group in (ograd_stype, in_stype, out_stype, igrad_stype, aux_stype)
        )

    def declare_backward_dependency(
        self, out_grad: list[int], in_data: list[int], out_data: list[int]
    ) -> list[int]:
        """It has no effect here: `backward` always gets everything."""
        return [*(out_grad if self.need_top_grad_ else []), *in_data, *out_data]

    def create_operator(self, ctx: Context, in_shapes: list[list[int]], in_dtypes: list[Any]) -> CustomOp:
        return CustomOp()


class _Definition:
    """A CustomOpProp, for the operator table."""

    def __init__(self, prop_class: Callable[..., CustomOpProp], settings: dict[str, Any]) -> None:
        self.prop = prop = prop_class(**settings)
        self.arguments, self.states = list(prop.list_arguments()), list(prop.list_auxiliary_states())
        self.outputs = list(prop.list_outputs())

    def _ask(self, method: Callable[[Any], Sequence[Any]], known: list[Any]) -> tuple[list[Any], list[Any]]:
        """What infer_shape or infer_type says of the inputs, states included, and of the results."""
        arguments, results, states = (*method(known[: len(self.arguments)]), ())[:3]
        if (len(arguments), len(results)) != (len(self.arguments), len(self.outputs)):
            raise MXNetError(
                f"{method.__qualname__} has to answer for {self.arguments} and {self.outputs}, "
                f"but gave {len(arguments)} and {len(results)} items"
            )
        return [*arguments, *states], list(results)

    def input_shapes(self, known: Sequence[Shape]) -> list[Shape]:
        return [
            tuple(map(int, shape)) for shape in self._ask(self.prop.infer_shape, list(map(list, known)))[0]
        ]

    def empty_results(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        names = self.arguments + self.states
        if len(tensors) != len(names):
            raise MXNetError(f"expected the inputs {names}, got {len(tensors)}")
        wanted, shapes = self._ask(self.prop.infer_shape, [list(tensor.shape) for tensor in tensors])
        for name, tensor, shape in zip(names, tensors, wanted, strict=False):
            if tuple(shape) != tensor.shape:
                raise MXNetError(f"expected {name} of shape {tuple(shape)}, got {tuple(tensor.shape)}")
        dtypes = (
            self._ask(self.prop.infer_type, [NUMPY_TYPES[t.dtype] for t in tensors])[1] if tensors else ()
        )
        device = tensors[0].device if tensors else current_context()._device
        return tuple(
            torch.zeros(tuple(shape), dtype=torch_dtype(dtype), device=device)
            for shape, dtype in zip(shapes, dtypes or [None] * len(shapes), strict=True)
        )

    def run(self, tensors: Sequence[Tensor], instances: dict[Any, CustomOp]) -> tuple[Tensor, ...]:
        results = self.empty_results(tensors)
        arguments, ctx = tensors[: len(self.arguments)], context_of(results[0].device)
        key = tuple((tensor.shape, tensor.dtype) for tensor in arguments)
        if key not in instances:
            shapes, dtypes = [list(t.shape) for t in arguments], [NUMPY_TYPES[t.dtype] for t in arguments]
            instances[key] = self.prop.create_operator(ctx, shapes, dtypes)
        states = [wrap(tensor.data, ctx) for tensor in tensors[len(arguments) :]]
        return _CustomNode.apply(
            instances[key], [wrap(result, ctx) for result in results], states, *arguments
        )


@functools.cache
def _with_mxnet_error(kind: type[Exception]) -> type[MXNetError]:
    return type(kind.__name__, (MXNetError, kind), {}) if kind.__module__ == "builtins" else MXNetError


@contextlib.contextmanager
def _as_mxnet_errors(instance: CustomOp) -> Iterator[None]:
    """MXNet reports whatever an operator raises as its own error. One of Python's keeps its class too."""
    try:
        yield
    except (MXNetError, NotImplementedError):
        raise
    except Exception as error:
        is_plain = (
            not isinstance(error, RuntimeError | UnicodeError | Warning) and type(error) is not Exception
        )
        kind = _with_mxnet_error(type(error)) if is_plain else MXNetError  # type: ignore[arg-type]
        raise kind(f"{type(instance).__name__} raised {type(error).__name__}: {error}") from error


class _CustomNode(torch.autograd.Function):
    @staticmethod
    def forward(
        node: Any, instance: CustomOp, results: list[NDArray], states: list[NDArray], *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        ctx = results[0].context
        inputs = [wrap(tensor.data.contiguous(), ctx) for tensor in tensors]
        with ctx, autograd.pause(modes.training), _as_mxnet_errors(instance):
            instance.forward(
                is_train=modes.training,
                req=["write"] * len(results),
                in_data=inputs,
                out_data=results,
                aux=states,
            )
        node.call = instance, inputs, results, states
        return tuple(result._dense().data for result in results)

    @staticmethod
    @once_differentiable
    def backward(node: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        instance, inputs, results, states = node.call
        ctx, needed = results[0].context, node.needs_input_grad[3:]
        out_grad = [wrap(g.to_dense().clone(memory_format=torch.contiguous_format), ctx) for g in gradients]
        in_grad = [wrap(torch.zeros_like(array._tensor), ctx) for array in inputs]
        requests = ["write" if need else "null" for need in needed]
        with ctx, autograd.pause(modes.training), _as_mxnet_errors(instance):
            instance.backward(
                req=requests,
                out_grad=out_grad,
                in_data=inputs,
                out_data=results,
                in_grad=in_grad[:],
                aux=states,
            )
        return (
            None,
            None,
            None,
            *(g._dense() if need else None for g, need in zip(in_grad, needed, strict=True)),
        )


_Prop = TypeVar("_Prop", bound=type[CustomOpProp])


def register(reg_name: str) -> Callable[[_Prop], _Prop]:
    """A decorator for a CustomOpProp, which `Custom(..., op_type=reg_name)` then uses."""

    def enter(prop_class: _Prop) -> _Prop:
        DEFINITIONS[reg_name] = partial(_Definition, prop_class)
        return prop_class

    return enter


class PythonOp:
    """The interface from before `CustomOp`, in which one object describes the operator and computes it."""

    _numbers = itertools.count()

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.get_symbol(*args, **kwargs)

    def get_symbol(self, *args: Any, **kwargs: Any) -> Any:
        """It holds this object, so a saved graph of it does not load in another process."""
        name = f"{type(self).__name__}{next(self._numbers)}"
        DEFINITIONS[name] = partial(_Definition, partial(_OlderProp, self))
        return symbol.Custom(*args, op_type=name, **kwargs)

    def _shown(self, array: NDArray) -> Any:
        return array

    def forward(self, in_data: list[Any], out_data: list[Any]) -> None:
        out_data[0][:] = in_data[0]

    def backward(
        self, out_grad: list[Any], in_data: list[Any], out_data: list[Any], in_grad: list[Any]
    ) -> None:
        in_grad[0][:] = 1.0

    def infer_shape(self, in_shape: list[list[int]]) -> tuple[Any, ...]:
        return in_shape, [in_shape[0]]

    def list_outputs(self) -> list[str]:
        return ["output"]

    def list_arguments(self) -> list[str]:
        return ["data"]

    def need_top_grad(self) -> bool:
        return self.need_top_grad_


class NumpyOp(PythonOp):
    """Its methods see numpy arrays on the same memory, so it runs on the CPU."""

    def _shown(self, array: NDArray) -> Any:
        return array._tensor.numpy()


class NDArrayOp(PythonOp):
    def declare_backward_dependency(
        self, out_grad: list[int], in_data: list[int], out_data: list[int]
    ) -> list[int]:
        return CustomOpProp(self.need_top_grad()).declare_backward_dependency(out_grad, in_data, out_data)


class _OlderProp(CustomOpProp, CustomOp):
    def __init__(self, op: PythonOp) -> None:
        super().__init__(op.need_top_grad())
        self.op = op
        vars(self).update(
            {name: getattr(op, name) for name in ("list_arguments", "list_outputs", "infer_shape")}
        )

    def create_operator(self, *arguments: Any) -> CustomOp:
        return self

    def _call(self, method: Callable[..., None], **groups: list[NDArray]) -> None:
        method(**{name: list(map(self.op._shown, arrays)) for name, arrays in groups.items()})

    def forward(self, is_train: bool, req: Any, aux: Any, **groups: Any) -> None:  # type: ignore[override]
        self._call(self.op.forward, **groups)

    def backward(self, req: Any, aux: Any, **groups: Any) -> None:  # type: ignore[override]
        self._call(self.op.backward, **groups)


def get_all_registered_operators() -> list[str]:
    return list(OPERATORS)


class OperatorArguments(NamedTuple):
    narg: int
    names: list[str]
    types: list[str]


def get_operator_arguments(op_name: str) -> OperatorArguments:
    if op_name not in OPERATORS:
        raise MXNetError(f"there is no operator called {op_name!r}")
    op = OPERATORS[op_name]
    kinds = (
        {op.variadic: "NDArray-or-Symbol[]"} if op.variadic else dict.fromkeys(op.inputs, "NDArray-or-Symbol")
    )
    for name in op.attribute_names:
        kinds[name] = f"optional, default={op.defaults[name]!r}" if name in op.defaults else "required"
    return OperatorArguments(len(kinds), list(kinds), list(kinds.values()))
