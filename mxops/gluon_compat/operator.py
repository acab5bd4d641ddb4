"""Operators written in Python, for `nd.Custom` and `sym.Custom`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mxops.gluon_compat import autograd
from mxops.gluon_compat._core.context import Context, context_of, current_context
from mxops.gluon_compat._core.dtypes import NUMPY_TYPES, torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.classic.custom import DEFINITIONS
from mxops.gluon_compat._operators.table import OPERATORS
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.ndarray._array import wrap

__all__ = ["CustomOp", "CustomOpProp", "get_all_registered_operators", "get_operator_arguments", "register"]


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

    def __init__(self, prop_class: type[CustomOpProp], settings: dict[str, Any]) -> None:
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


class _CustomNode(torch.autograd.Function):
    @staticmethod
    def forward(
        node: Any, instance: CustomOp, results: list[NDArray], states: list[NDArray], *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        ctx = results[0].context
        inputs = [wrap(tensor.data.contiguous(), ctx) for tensor in tensors]
        with ctx, autograd.pause(modes.training):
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
        with ctx, autograd.pause(modes.training):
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
