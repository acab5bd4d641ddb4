"""Functions of an array and a number."""

from functools import lru_cache, partial

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from mxops.gluon_compat._operators.classic import _numbers
from mxops.gluon_compat._operators.classic._numbers import Kernel
from mxops.gluon_compat._operators.table import OPERATORS, Attributes, operator


def _as_integer(scalar: float, dtype: torch.dtype) -> int:
    """Drops the fraction and wraps round, as a cast does."""
    limits = torch.iinfo(dtype)
    return (int(scalar) - limits.min) % (1 << limits.bits) + limits.min


@lru_cache(maxsize=256)
def _as_float32(scalar: float) -> Tensor:
    """torch would convert the number on each call, which is slower than arithmetic on a small array."""
    with torch.inference_mode(False):
        return torch.tensor(scalar, dtype=torch.float32, device="cpu")


def widened_dtypes(name: str, attributes: Attributes, dtype: torch.dtype | None) -> list[torch.dtype | None]:
    if dtype is None or dtype.is_floating_point:
        return [dtype]
    return [OPERATORS[name].function(torch.ones(0, dtype=dtype), **attributes).dtype]


def _enter(
    name: str, alias: str, kernel: Kernel, for_integers: Kernel | None = None, *, cached: bool = False
) -> None:
    integer_kernel = for_integers or kernel

    @operator(name, alias, keeps_shape=True, result_dtypes=partial(widened_dtypes, name))
    def function(data: Tensor, *, scalar: int | float = 1, is_int: bool = True) -> Tensor:
        """The number takes the array's dtype. Without `is_int`, an array of integers becomes float64."""
        # The cache cannot tell 0.0 from -0.0, and has no use for the tensors of a trace.
        if (
            cached
            and scalar
            and data.dtype is torch.float32
            and type(data) is Tensor
            and not is_dynamo_compiling()
        ):
            return kernel(data, _as_float32(float(scalar)))
        if data.is_floating_point():
            return kernel(data, float(scalar))
        if not is_int:
            return kernel(data.double(), float(scalar))
        if data.dtype is torch.bool:
            data = data.long()
        return integer_kernel(data, _as_integer(scalar, data.dtype))


def _reflected(kernel: Kernel) -> Kernel:
    return lambda data, scalar: kernel(scalar, data)


_enter("_plus_scalar", "_PlusScalar", torch.add, cached=True)
_enter("_minus_scalar", "_MinusScalar", torch.sub, cached=True)
_enter("_rminus_scalar", "_RMinusScalar", torch.rsub, cached=True)
_enter("_mul_scalar", "_MulScalar", torch.mul, cached=True)
_enter("_div_scalar", "_DivScalar", torch.div, _numbers.divide_integers, cached=True)
_enter("_rdiv_scalar", "_RDivScalar", _reflected(torch.div), _reflected(_numbers.divide_integers))
_enter("_mod_scalar", "_ModScalar", _numbers.modulo)
_enter("_rmod_scalar", "_RModScalar", _reflected(_numbers.modulo))
_enter("_power_scalar", "_PowerScalar", torch.pow, _numbers.power_of_integers)
_enter("_rpower_scalar", "_RPowerScalar", _reflected(torch.pow), _reflected(_numbers.power_of_integers))
_enter("_hypot_scalar", "_HypotScalar", _numbers.hypot)
_enter("_maximum_scalar", "_MaximumScalar", _numbers.maximum)
_enter("_minimum_scalar", "_MinimumScalar", _numbers.minimum)
for _name, _test in _numbers.TESTS.items():
    _enter(f"_{_name}_scalar", f"_{_name.title().replace('_', '')}Scalar", _test)
