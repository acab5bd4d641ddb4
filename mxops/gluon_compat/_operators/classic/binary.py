"""Functions of two arrays, element by element: of one shape, or with broadcasting."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import mxops
from mxops.gluon_compat._operators.checks import same_dtype, same_shape
from mxops.gluon_compat._operators.classic import _numbers
from mxops.gluon_compat._operators.classic._numbers import Kernel, not_boolean
from mxops.gluon_compat._operators.table import operator

_Binary = Callable[[Tensor, Tensor], Tensor]


def _elementwise(kernel: Kernel, for_integers: Kernel | None = None) -> _Binary:
    integer_kernel = for_integers or kernel

    def function(lhs: Tensor, rhs: Tensor) -> Tensor:
        if lhs.dtype is not rhs.dtype or lhs.shape != rhs.shape:
            same_shape(lhs, rhs)
            same_dtype(lhs, rhs)
        if lhs.is_floating_point():
            return kernel(lhs, rhs)
        not_boolean(lhs)
        return integer_kernel(lhs, rhs)

    return function


def _broadcasting(
    kernel: Kernel, on_cpu: Kernel | None = None, for_integers: Kernel | None = None
) -> _Binary:
    cpu_kernel, integer_kernel = on_cpu or kernel, for_integers or kernel

    def function(lhs: Tensor, rhs: Tensor) -> Tensor:
        if lhs.dtype is not rhs.dtype:
            same_dtype(lhs, rhs)
        if lhs.is_floating_point():
            return cpu_kernel(lhs, rhs) if lhs.is_cpu else kernel(lhs, rhs)
        not_boolean(lhs)
        return integer_kernel(lhs, rhs)

    return function


def _unless_recorded(fast: Kernel, with_gradient: Kernel) -> Kernel:
    """For the mxops kernels whose gradient at a tie is not MXNet's."""
    return lambda lhs, rhs: (with_gradient if lhs.requires_grad or rhs.requires_grad else fast)(lhs, rhs)


_on_one_shape = partial(operator, keeps_shape=True, needs_one_dtype=True)
_on_any_shapes = partial(operator, needs_one_dtype=True)

_on_one_shape("elemwise_add", "_Plus", "_add", "_plus", "_sparse_elemwise_add")(_elementwise(torch.add))
_on_one_shape("elemwise_sub", "_Minus", "_minus", "_sub", "_sparse_elemwise_sub")(_elementwise(torch.sub))
_on_one_shape("elemwise_mul", "_Mul", "_mul", "_sparse_elemwise_mul")(_elementwise(torch.mul))
_on_one_shape("elemwise_div", "_Div", "_div", "_sparse_elemwise_div")(
    _elementwise(torch.div, _numbers.divide_integers)
)
_on_one_shape("_grad_add")(_elementwise(torch.add))
_on_one_shape("_mod", "_Mod")(_elementwise(_numbers.modulo))
_on_one_shape("_power", "_Power")(_elementwise(torch.pow))
_on_one_shape("_hypot", "_Hypot")(_elementwise(_numbers.hypot))
_on_one_shape("_maximum", "_Maximum")(_elementwise(_numbers.maximum))
_on_one_shape("_minimum", "_Minimum")(_elementwise(_numbers.minimum))

_on_any_shapes("broadcast_add", "broadcast_plus", "_sparse_broadcast_add", "_sparse_broadcast_plus")(
    _broadcasting(torch.add, mxops.broadcast_add)
)
_on_any_shapes("broadcast_sub", "broadcast_minus", "_sparse_broadcast_sub", "_sparse_broadcast_minus")(
    _broadcasting(torch.sub, mxops.broadcast_sub)
)
_on_any_shapes("broadcast_mul", "_sparse_broadcast_mul")(_broadcasting(torch.mul, mxops.broadcast_mul))
_on_any_shapes("broadcast_div", "_sparse_broadcast_div")(
    _broadcasting(torch.div, mxops.broadcast_div, _numbers.divide_integers)
)
_on_any_shapes("broadcast_mod")(_broadcasting(_numbers.modulo))
_on_any_shapes("broadcast_power")(_broadcasting(torch.pow, mxops.broadcast_power))
_on_any_shapes("broadcast_hypot")(_broadcasting(_numbers.hypot, mxops.broadcast_hypot))
_on_any_shapes("broadcast_maximum")(
    _broadcasting(_numbers.maximum, _unless_recorded(mxops.broadcast_maximum, _numbers.maximum))
)
_on_any_shapes("broadcast_minimum")(
    _broadcasting(_numbers.minimum, _unless_recorded(mxops.broadcast_minimum, _numbers.minimum))
)

for _name, _test in _numbers.TESTS.items():
    _on_one_shape(f"_{_name}", f"_{_name.title()}")(_elementwise(_test))
    _on_any_shapes(f"broadcast_{_name}")(_broadcasting(_test))


@operator(
    "add_n",
    "ElementWiseSum",
    "_sparse_add_n",
    "_sparse_ElementWiseSum",
    keeps_shape=True,
    count_attribute="num_args",
)
def add_n(*args: Tensor) -> Tensor:
    """The sum of any number of arrays of one shape."""
    if not args:
        raise ValueError("expected at least one array")
    same_shape(*args)
    same_dtype(*args)
    if len(args) == 1:
        return args[0]
    total = args[0] + args[1]
    for term in args[2:]:
        total += term
    return total
