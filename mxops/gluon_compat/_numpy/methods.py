"""The methods and Python operators that numpy-style arrays and symbols share."""

from collections.abc import Callable
from typing import Any

from mxops.gluon_compat._graph.expression import METHODS, Expression
from mxops.gluon_compat._numpy import elementwise, products, reductions, shaping
from mxops.gluon_compat._numpy.calling import Axes, Value, run

_UFUNCS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "true_divide",
    "mod": "mod",
    "pow": "power",
    "eq": "equal",
    "ne": "not_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "lt": "less",
    "le": "less_equal",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "maximum": "maximum",
    "minimum": "minimum",
    "hypot": "hypot",
}
_BINARY = {name: vars(elementwise)[ufunc] for name, ufunc in _UFUNCS.items()} | {"matmul": products.matmul}


def _reflected(function: Callable[..., Value]) -> Callable[[Value, Value], Value]:
    return lambda self, other: function(other, self)


class NumpyMethods(Expression):
    __slots__ = ()
    _is_numpy = True

    def _binary(self, arithmetic: str, other: Any, reflected: bool = False, out: Any = None) -> Any:
        return _BINARY[arithmetic](other, self, out) if reflected else _BINARY[arithmetic](self, other, out)

    def __neg__(self) -> Value:
        return self * -1

    __abs__, __invert__ = vars(elementwise)["absolute"], vars(elementwise)["invert"]
    __ceil__, __floor__, __trunc__ = (vars(elementwise)[name] for name in ("ceil", "floor", "trunc"))
    __round__ = round = elementwise.around
    dot, repeat, squeeze, swapaxes = products.dot, shaping.repeat, shaping.squeeze, shaping.swapaxes
    take, sort, argsort = shaping.take, reductions.sort, reductions.argsort
    argmax, argmin, cumsum = reductions.argmax, reductions.argmin, reductions.cumsum
    mean, prod, std, var = reductions.mean, reductions.prod, reductions.std, reductions.var

    def sum(self, axis: Axes = None, dtype: Any = None, out: Value = None, keepdims: bool = False) -> Value:
        return reductions.sum(self, axis, dtype, keepdims, None, out)

    def max(self, axis: Axes = None, out: Value = None, keepdims: bool = False) -> Value:
        return reductions.max(self, axis, keepdims, out)

    def min(self, axis: Axes = None, out: Value = None, keepdims: bool = False) -> Value:
        return reductions.min(self, axis, keepdims, out)

    def all(self, axis: Axes = None, out: Value = None, keepdims: bool = False) -> Value:
        return reductions.all(self, axis, keepdims, out)

    def any(self, axis: Axes = None, out: Value = None, keepdims: bool = False) -> Value:
        return reductions.any(self, axis, keepdims, out)

    def clip(self, min: float | None = None, max: float | None = None, out: Value = None) -> Value:
        return elementwise.clip(self, min, max, out)

    def reshape(self, *shape: Any, order: str = "C") -> Value:
        """A copy. It takes a tuple or separate sizes."""
        if not shape:
            raise TypeError("reshape: expected a shape")
        return shaping.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def flatten(self, order: str = "C") -> Value:
        return self.reshape(-1, order=order)

    def transpose(self, *axes: Any) -> Value:
        return shaping.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    @property
    def T(self) -> Value:
        return self.transpose()

    def astype(
        self, dtype: Any, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
    ) -> Value:
        if order not in ("K", "C", None) or casting != "unsafe" or not subok:
            raise ValueError("astype: as in MXNet, order, casting and subok have to keep their defaults")
        return self._cast(dtype, copy)

    def _cast(self, dtype: Any, copy: bool) -> Value:
        return run("Cast", self, dtype=dtype)

    def as_np_ndarray(self) -> Value:
        return self


for _name, _function in _BINARY.items():
    if _name not in ("maximum", "minimum", "hypot"):
        setattr(NumpyMethods, f"__{_name}__", _function)
    if _name in ("add", "sub", "mul", "truediv", "mod", "pow", "and", "or", "xor", "matmul"):
        setattr(NumpyMethods, f"__r{_name}__", _reflected(_function))


class _Absent:
    """Hides a method that only the classic class has."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        raise AttributeError(f"mxnet.np's {owner.__name__} has no '{self.name}'; see as_nd_ndarray()")


for _name in {*METHODS, "asscalar", "split_v2", "tostype"} - vars(NumpyMethods).keys():
    setattr(NumpyMethods, _name, _Absent(_name))
