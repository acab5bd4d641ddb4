"""Functions of one or two arrays, element by element."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from mxops.gluon_compat._core.dtypes import TYPE_FLAGS, dtype_name
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.checks import floating, same_dtype
from mxops.gluon_compat._operators.classic._numbers import Kernel, not_boolean
from mxops.gluon_compat._operators.classic.creation import storable
from mxops.gluon_compat._operators.classic.scalar import widened_dtypes
from mxops.gluon_compat._operators.table import OPERATORS, operator

AS_CLASSIC = """
    arccos arccosh arcsin arcsinh arctan arctanh cbrt ceil cos cosh degrees exp expm1 fix floor log log10
    log1p log2 negative radians reciprocal rint sign sin sinh sqrt square tan tanh trunc
""".split()  # noqa: SIM905
TESTS = ["isfinite", "isinf", "isnan", "isneginf", "isposinf", "logical_not"]

_unary = partial(operator, keeps_shape=True)

for _name in AS_CLASSIC:
    _unary(f"_npi_{_name}")(OPERATORS[_name].function)
for _name, _classic in ("_npi_absolute", "abs"), ("_npx_relu", "relu"), ("_npx_sigmoid", "sigmoid"):
    _unary(_name)(OPERATORS[_classic].function)


def _enter_test(name: str) -> None:
    test = getattr(torch, name)
    _unary(f"_npi_{name}", result_dtypes=torch.bool)(lambda x: test(x))


for _name in TESTS:
    _enter_test(_name)


def _whole(data: Tensor) -> Tensor:
    if data.is_floating_point() and not data.is_meta:
        raise MXNetError(f"expected integers or booleans, got {dtype_name(data.dtype)}")
    return data.long() if data.is_meta else data  # shapes are inferred with floats


@_unary("_npi_bitwise_not")
def bitwise_not(x: Tensor) -> Tensor:
    return ~_whole(x)


@_unary("_npi_around")
def around(x: Tensor, *, decimals: int = 0) -> Tensor:
    """Halves go to the even neighbour."""
    not_boolean(x)
    if not x.is_floating_point():
        return x if decimals >= 0 else x.double().round(decimals=decimals).to(x.dtype)
    return x.detach().double().round(decimals=decimals).to(x.dtype) if decimals else x.detach().round()


@_unary("_npi_nan_to_num")
def nan_to_num(
    data: Tensor,
    *,
    copy: bool = True,
    nan: float = 0,
    posinf: float | None = None,
    neginf: float | None = None,
) -> Tensor:
    return data.nan_to_num(nan, posinf, neginf)


@_unary("_np_copy")
def copy(a: Tensor) -> Tensor:
    return a


def _in_one_dtype(lhs: Tensor, rhs: Tensor, mixes_integers: bool) -> tuple[Tensor, Tensor]:
    """Any float wins over any integer, and no axes count as much as many."""
    dtype = torch.promote_types(lhs.dtype, rhs.dtype)
    if not dtype.is_floating_point and not (mixes_integers and dtype in TYPE_FLAGS):
        same_dtype(lhs, rhs)
    return lhs.to(dtype), rhs.to(dtype)


def _enter_arithmetic(name: str, classic_name: str, on_booleans: Kernel | None = None) -> None:
    classic = OPERATORS[classic_name].function

    @operator(f"_npi_{name}", promotes=True)
    def function(lhs: Tensor, rhs: Tensor) -> Tensor:
        if lhs.dtype is not rhs.dtype:
            lhs, rhs = _in_one_dtype(lhs, rhs, on_booleans is not None)
        return on_booleans(lhs, rhs) if lhs.dtype is torch.bool and on_booleans else classic(lhs, rhs)


_enter_arithmetic("add", "broadcast_add", torch.logical_or)
_enter_arithmetic("subtract", "broadcast_sub")
_enter_arithmetic("multiply", "broadcast_mul", torch.logical_and)
_enter_arithmetic("mod", "broadcast_mod")
_enter_arithmetic("power", "broadcast_power", torch.ge)

for _name, _classic in {
    "add": "plus",
    "subtract": "minus",
    "rsubtract": "rminus",
    "multiply": "mul",
    **{name: name for name in ("mod", "rmod", "power", "rpower")},
}.items():
    _op = OPERATORS[f"_{_classic}_scalar"]
    _unary(f"_npi_{_name}_scalar", result_dtypes=_op.result_dtypes)(_op.function)


def real_dtypes(attributes: object, dtype: torch.dtype | None) -> list[torch.dtype | None]:
    return [dtype if dtype is None or dtype.is_floating_point else torch.float32]


_divide = OPERATORS["broadcast_div"].function


@operator("_npi_true_divide", promotes=True, result_dtypes=real_dtypes)
def true_divide(lhs: Tensor, rhs: Tensor) -> Tensor:
    if lhs.dtype is not rhs.dtype:
        lhs, rhs = _in_one_dtype(lhs, rhs, False)
    return _divide(lhs, rhs) if lhs.is_floating_point() else lhs.float() / rhs.float()


def _enter_division(name: str, classic: Callable[..., Tensor]) -> None:
    @_unary(name, result_dtypes=real_dtypes)
    def function(data: Tensor, *, scalar: int | float = 1, is_int: bool = True) -> Tensor:
        return classic(data if data.is_floating_point() else data.float(), scalar=scalar)


_enter_division("_npi_true_divide_scalar", OPERATORS["_div_scalar"].function)
_enter_division("_npi_rtrue_divide_scalar", OPERATORS["_rdiv_scalar"].function)


def _with_number(data: Tensor, scalar: float, is_int: bool) -> tuple[Tensor, Tensor]:
    """The number takes the array's dtype, as in the classic operators."""
    if not data.is_floating_point() and not is_int:
        data = data.double()
    return data, data.new_full((), storable(scalar, data.dtype))


def _enter_pair(name: str, kernel: Kernel, result: torch.dtype | None = None, reflects: bool = False) -> None:
    """For two arrays of one dtype, for an array and a number, and perhaps for a number and an array."""

    @operator(f"_npi_{name}", needs_one_dtype=True, result_dtypes=result)
    def function(lhs: Tensor, rhs: Tensor) -> Tensor:
        if lhs.dtype is not rhs.dtype:
            same_dtype(lhs, rhs)
        return kernel(lhs, rhs)

    def enter_with_number(full_name: str, order: int) -> None:
        @_unary(full_name, result_dtypes=result or partial(widened_dtypes, full_name))
        def function(data: Tensor, *, scalar: int | float = 1, is_int: bool = True) -> Tensor:
            if result and data.is_floating_point():
                return kernel(data, float(scalar))
            if data.dtype is torch.bool and not name.startswith("bitwise"):
                data = data.long()
            return kernel(*_with_number(data, scalar, is_int or name.startswith("bitwise"))[::order])

    enter_with_number(f"_npi_{name}_scalar", 1)
    if reflects:
        enter_with_number(f"_npi_r{name}_scalar", -1)


def _real(kernel: Kernel) -> Kernel:
    """Integers get the real result, cut to their dtype."""
    return lambda lhs, rhs: (
        kernel(lhs, rhs) if lhs.is_floating_point() else kernel(lhs.double(), rhs.double()).to(lhs.dtype)
    )


def _on_integers(kernel: Kernel) -> Kernel:
    return lambda lhs, rhs: kernel(_whole(lhs), _whole(rhs))


def _copy_sign(size: Tensor, sign: Tensor) -> Tensor:
    """Unlike torch's, it has a gradient at 0, and takes -0.0 for positive."""
    return torch.where((size >= 0) == (sign >= 0), size, -size)


COMPARISONS = {
    "equal": torch.eq,
    "not_equal": torch.ne,
    "greater": torch.gt,
    "greater_equal": torch.ge,
    "less": torch.lt,
    "less_equal": torch.le,
}
for _name, _test in COMPARISONS.items():
    _enter_pair(_name, _test, torch.bool)
for _name in "bitwise_and", "bitwise_or", "bitwise_xor", "lcm":
    _enter_pair(_name, _on_integers(getattr(torch, _name)))
_enter_pair("arctan2", _real(torch.atan2), reflects=True)
_enter_pair("copysign", _copy_sign, reflects=True)
_enter_pair("ldexp", _real(lambda lhs, rhs: lhs * rhs.exp2()), reflects=True)

_hypot = OPERATORS["broadcast_hypot"].function


@operator("_npi_hypot", needs_one_dtype=True)
def hypot(x1: Tensor, x2: Tensor) -> Tensor:
    floating(x1)
    return _hypot(x1, x2)


@operator("_npi_where", only_moves=True, free_inputs=["condition"], needs_one_dtype=True)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    same_dtype(x, y)
    return torch.where(condition.bool(), x, y)


@operator("_npi_where_lscalar", free_inputs=["condition"])
def where_number_or_array(condition: Tensor, x: Tensor, *, scalar: int | float = 0) -> Tensor:
    return where(condition, _with_number(x, scalar, True)[1], x)


@operator("_npi_where_rscalar", free_inputs=["condition"])
def where_array_or_number(condition: Tensor, y: Tensor, *, scalar: int | float = 0) -> Tensor:
    return where(condition, *_with_number(y, scalar, True))


@_unary("_npi_where_scalar2", result_dtypes=torch.float32)
def where_numbers(condition: Tensor, *, x: float = 0, y: float = 0) -> Tensor:
    chosen = torch.full_like(condition, storable(y, torch.float32), dtype=torch.float32)
    return chosen.masked_fill_(condition.bool(), storable(x, torch.float32))


@operator("_npi_polyval", needs_one_dtype=True)
def polyval(p: Tensor, x: Tensor) -> Tensor:
    """`p` starts with the coefficient of the highest power."""
    same_dtype(p, x)
    if p.dim() != 1:
        raise MXNetError(f"expected coefficients with one axis, got the shape {tuple(p.shape)}")
    value = torch.zeros_like(x)
    for coefficient in p:
        value = value * x + coefficient
    return value
