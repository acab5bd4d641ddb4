"""What arrays and symbols share: Python's operators, and methods and functions made from the table."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from mxops.gluon_compat._core.dtypes import numeric_types
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._core.paths import missing
from mxops.gluon_compat._operators.table import OPERATORS, Attributes, Operator, namespace

# For each arithmetic: the operator for two arrays, for two symbols, for `x op number`, for `number op x`.
BINARY = {
    "add": ("broadcast_add", "elemwise_add", "_plus_scalar", "_plus_scalar"),
    "sub": ("broadcast_sub", "elemwise_sub", "_minus_scalar", "_rminus_scalar"),
    "mul": ("broadcast_mul", "elemwise_mul", "_mul_scalar", "_mul_scalar"),
    "truediv": ("broadcast_div", "elemwise_div", "_div_scalar", "_rdiv_scalar"),
    "mod": ("broadcast_mod", "_mod", "_mod_scalar", "_rmod_scalar"),
    "pow": ("broadcast_power", "_power", "_power_scalar", "_rpower_scalar"),
    "maximum": ("broadcast_maximum", "_maximum", "_maximum_scalar", "_maximum_scalar"),
    "minimum": ("broadcast_minimum", "_minimum", "_minimum_scalar", "_minimum_scalar"),
    "hypot": ("broadcast_hypot", "_hypot", "_hypot_scalar", "_hypot_scalar"),
    "eq": ("broadcast_equal", "_equal", "_equal_scalar", "_equal_scalar"),
    "ne": ("broadcast_not_equal", "_not_equal", "_not_equal_scalar", "_not_equal_scalar"),
    "gt": ("broadcast_greater", "_greater", "_greater_scalar", "_lesser_scalar"),
    "ge": ("broadcast_greater_equal", "_greater_equal", "_greater_equal_scalar", "_lesser_equal_scalar"),
    "lt": ("broadcast_lesser", "_lesser", "_lesser_scalar", "_greater_scalar"),
    "le": ("broadcast_lesser_equal", "_lesser_equal", "_lesser_equal_scalar", "_greater_equal_scalar"),
    "logical_and": ("broadcast_logical_and", "_logical_and", "_logical_and_scalar", "_logical_and_scalar"),
    "logical_or": ("broadcast_logical_or", "_logical_or", "_logical_or_scalar", "_logical_or_scalar"),
    "logical_xor": ("broadcast_logical_xor", "_logical_xor", "_logical_xor_scalar", "_logical_xor_scalar"),
}

# Operators that are also methods, with the array or symbol as their first input.
METHODS = """
    abs arccos arccosh arcsin arcsinh arctan arctanh argmax argmax_channel argmin argsort broadcast_axes
    broadcast_like broadcast_to cbrt ceil clip cos cosh degrees depth_to_space diag exp expand_dims expm1 fix
    flatten flip floor log log10 log1p log2 log_softmax max mean min nanprod nansum norm one_hot ones_like pad
    pick prod radians rcbrt reciprocal relu repeat reshape reshape_like rint round rsqrt shape_array sigmoid
    sign sin sinh size_array slice slice_axis slice_like softmax softmin sort space_to_depth split sqrt square
    squeeze sum swapaxes take tan tanh tile topk transpose trunc zeros_like
""".split()  # noqa: SIM905
_Method = Callable[..., Any]


def _binary_method(arithmetic: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: "Expression", other: Any) -> Any:
        return self._binary(arithmetic, other, reflected)

    return method


class Expression:
    __slots__ = ()
    __array_priority__ = 1000.0  # so that numpy leaves `numpy_scalar * x` to x

    _kind: ClassVar[type[Any]]  # NDArray or Symbol, or their subclass in mx.np
    _classic: ClassVar[type[Any]]  # NDArray or Symbol
    _is_numpy: ClassVar[bool] = False
    _pair_column: ClassVar[int]  # of BINARY

    @staticmethod
    def _apply(op: Operator, inputs: Sequence[Any], attributes: Attributes, out: Any = None) -> Any:
        raise NotImplementedError

    @classmethod
    def _function(cls, name: str, op: Operator) -> Callable[..., Any]:
        """The operator as a function on this kind, with MXNet's arguments."""
        raise NotImplementedError

    @classmethod
    def _check_kinds(cls, name: str, inputs: Sequence[Any]) -> None:
        for item in inputs:
            if item is not None and item._kind is not cls and (cls._is_numpy or not modes.mixes_kinds):
                raise wrong_kind(name, item)

    def _binary(self, arithmetic: str, other: Any, reflected: bool = False, out: Any = None) -> Any:
        names = BINARY[arithmetic]
        if isinstance(other, self._kind):
            pair = (other, self) if reflected else (self, other)
            return self._apply(OPERATORS[names[self._pair_column]], pair, {}, out)
        if type(other) is not float and type(other) is not int:
            if not isinstance(other, numeric_types):
                raise TypeError(f"cannot combine {self._kind.__name__} with {type(other).__name__}")
            other = other.item() if hasattr(other, "item") else other
        return self._apply(OPERATORS[names[2 + reflected]], (self,), {"scalar": other}, out)

    __add__, __radd__ = _binary_method("add"), _binary_method("add", True)
    __sub__, __rsub__ = _binary_method("sub"), _binary_method("sub", True)
    __mul__, __rmul__ = _binary_method("mul"), _binary_method("mul", True)
    __truediv__, __rtruediv__ = _binary_method("truediv"), _binary_method("truediv", True)
    __div__, __rdiv__ = __truediv__, __rtruediv__
    __mod__, __rmod__ = _binary_method("mod"), _binary_method("mod", True)
    __pow__, __rpow__ = _binary_method("pow"), _binary_method("pow", True)
    __eq__, __ne__ = _binary_method("eq"), _binary_method("ne")
    __gt__, __ge__ = _binary_method("gt"), _binary_method("ge")
    __lt__, __le__ = _binary_method("lt"), _binary_method("le")
    __hash__ = object.__hash__

    def __neg__(self) -> Any:
        return self._binary("mul", -1.0)

    def __abs__(self) -> Any:
        return self.abs()

    if TYPE_CHECKING:  # those of METHODS that this package itself calls
        abs: _Method
        flatten: _Method
        flip: _Method
        norm: _Method
        sigmoid: _Method
        slice_axis: _Method
        softmax: _Method
        transpose: _Method


def wrong_kind(name: str, item: Expression) -> TypeError:
    how = "as_nd_ndarray" if item._is_numpy else "as_np_ndarray"
    return TypeError(f"{name} cannot take this {type(item).__name__}; convert it with {how}()")


@functools.cache  # an operator has several names, each in several modules
def _signature(op: Operator, extras: tuple[str, ...]) -> inspect.Signature:
    parameter = inspect.Parameter
    if op.variadic:
        parameters, kind = [parameter(op.variadic, parameter.VAR_POSITIONAL)], parameter.KEYWORD_ONLY
    else:
        kind = parameter.POSITIONAL_OR_KEYWORD  # type: ignore[assignment]
        parameters = [parameter(input_name, kind, default=None) for input_name in op.inputs]
    parameters += [parameter(key, kind, default=op.defaults.get(key)) for key in op.attribute_names]
    parameters += [
        parameter(key, parameter.KEYWORD_ONLY, default=None) for key in extras if key not in op.inputs
    ]
    return inspect.Signature(parameters)


def describe(function: Callable[..., Any], name: str, op: Operator, extras: Sequence[str]) -> None:
    """Gives a function that takes `*args, **kwargs` the operator's name and parameters."""
    function.__signature__ = _signature(op, tuple(extras))  # type: ignore[attr-defined]
    function.__name__ = function.__qualname__ = name
    function.__doc__ = op.function.__doc__


def add_methods(cls: type, make_function: Callable[[str, Operator], Callable[..., Any]]) -> None:
    for name in METHODS:
        if name not in vars(cls) and name in OPERATORS:
            setattr(cls, name, make_function(name, OPERATORS[name]))


def fill_namespace(
    module: dict[str, Any], prefix: str, make_function: Callable[[str, Operator], Callable[..., Any]]
) -> Callable[[str], Any]:
    """Adds the operators that the module does not define itself, and returns its `__getattr__`."""
    added = {name: make_function(name, op) for name, op in namespace(prefix).items() if name not in module}
    for function in added.values():
        function.__module__ = module["__name__"]
    module.update(added)
    module["__all__"] = [*module.get("__all__", []), *added]

    def refuse(name: str) -> Any:
        raise missing(module["__name__"], name)

    return refuse
