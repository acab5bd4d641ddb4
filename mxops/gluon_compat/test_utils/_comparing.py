"""Comparisons of arrays, within the tolerance of their dtype."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mxops.gluon_compat.ndarray import NDArray

__all__ = [
    "almost_equal",
    "assert_allclose",
    "assert_almost_equal",
    "assert_almost_equal_ignore_nan",
    "assert_almost_equal_with_err",
    "assert_exception",
    "assign_each",
    "assign_each2",
    "collapse_sum_like",
    "compare_ndarray_tuple",
    "default_atols",
    "default_rtols",
    "effective_dtype",
    "get_atol",
    "get_etol",
    "get_rtol",
    "get_tolerance",
    "get_tols",
    "np_reduce",
    "same",
    "same_array",
]

# Relative and absolute, by dtype. Integers have to be equal.
_TOLERANCES = {"float16": (1e-2, 1e-1), "float32": (1e-4, 1e-3), "float64": (1e-5, 1e-20)}
_WHOLE = ("bool", "int8", "uint8", "int32", "uint32", "int64", "uint64")


def default_rtols() -> dict[np.dtype, float]:
    return {np.dtype(name): _TOLERANCES.get(name, (0, 0))[0] for name in (*_TOLERANCES, *_WHOLE)}


def default_atols() -> dict[np.dtype, float]:
    return {np.dtype(name): _TOLERANCES.get(name, (0, 0))[1] for name in (*_TOLERANCES, *_WHOLE)}


def get_rtol(rtol: float | None = None, dtype: Any = np.float64) -> float:
    return default_rtols()[np.dtype(dtype)] if rtol is None else rtol


def get_atol(atol: float | None = None, dtype: Any = np.float64) -> float:
    return default_atols()[np.dtype(dtype)] if atol is None else atol


def get_etol(etol: float | None = None) -> float:
    return etol or 0


def effective_dtype(dat: Any) -> np.dtype:
    return np.dtype(dat.dtype)


def get_tolerance(dat: Any, tol: Any, default_tol: Mapping[np.dtype, float]) -> Any:
    """`tol` is a number, or a dict by dtype."""
    return (
        tol
        if isinstance(tol, float | int | np.floating)
        else {**default_tol, **(tol or {})}.get(effective_dtype(dat), 0)
    )


def get_tols(x: Any, y: Any, rtol: Any, atol: Any) -> tuple[float, float]:
    pairs = (rtol, default_rtols()), (atol, default_atols())
    relative, absolute = (max(get_tolerance(_values(a), *pair) for a in (x, y)) for pair in pairs)
    return relative, absolute


def _values(array: Any) -> np.ndarray:
    return array.asnumpy() if isinstance(array, NDArray) else np.asarray(array)


def _comparison(a: Any, b: Any, rtol: float | None, atol: float | None, broadcasts: bool) -> tuple[Any, ...]:
    a, b = _values(a), _values(b)
    if a.shape != b.shape and not broadcasts:
        raise AssertionError(f"the shapes {a.shape} and {b.shape} differ")
    return *np.broadcast_arrays(a, b), *get_tols(a, b, rtol, atol)


def almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    use_broadcast: bool = True,
) -> bool:
    a, b, *tolerances = _comparison(a, b, rtol, atol, use_broadcast)
    return np.allclose(a, b, tolerances[0], tolerances[1], equal_nan)


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: tuple[int, int] = (10, 10),
) -> None:
    a, b, *tolerances = _comparison(a, b, rtol, atol, use_broadcast)
    np.testing.assert_allclose(
        a, b, tolerances[0], tolerances[1], equal_nan, f"{names[0]} against {names[1]}"
    )


def assert_allclose(a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True) -> None:
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def assert_exception(
    f: Callable[..., Any], exception_type: type[BaseException], *args: Any, **kwargs: Any
) -> None:
    with np.testing.assert_raises(exception_type):
        f(*args, **kwargs)


def same(a: Any, b: Any) -> bool:
    return np.array_equal(_values(a), _values(b))


def same_array(array1: NDArray, array2: NDArray) -> bool:
    """Whether both are the same memory."""
    return array1.shape == array2.shape and array1._tensor.data_ptr() == array2._tensor.data_ptr()


def assert_almost_equal_with_err(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    etol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    mismatches: tuple[int, int] = (10, 10),
) -> None:
    """Up to the share `etol` of the elements may differ."""
    a, b, *tolerances = _comparison(a, b, rtol, atol, True)
    if (~np.isclose(a, b, tolerances[0], tolerances[1], equal_nan)).sum() > get_etol(etol) * a.size:
        assert_almost_equal(a, b, rtol, atol, names, equal_nan)


def assert_almost_equal_ignore_nan(
    a: Any, b: Any, rtol: float | None = None, atol: float | None = None, names: Sequence[str] = ("a", "b")
) -> None:
    a, b = _values(a), _values(b)
    known = ~(np.isnan(a) | np.isnan(b))
    assert_almost_equal(a[known], b[known], rtol, atol, names)


def compare_ndarray_tuple(t1: Any, t2: Any, rtol: float | None = None, atol: float | None = None) -> None:
    if isinstance(t1, tuple):
        for first, second in zip(t1, t2, strict=True):
            compare_ndarray_tuple(first, second, rtol, atol)
    elif t1 is not None and t2 is not None:
        assert_almost_equal(t1, t2, rtol, atol)


def np_reduce(dat: np.ndarray, axis: Any, keepdims: bool, numpy_reduce_func: Callable[..., Any]) -> Any:
    axes = sorted(np.arange(dat.ndim)[slice(None) if axis is None else np.atleast_1d(axis).astype(int)])
    reduced = functools.reduce(lambda values, at: numpy_reduce_func(values, axis=at), axes[::-1], dat)
    return np.expand_dims(reduced, tuple(axes)) if keepdims else reduced


def collapse_sum_like(a: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Undoes broadcasting from `shape`, by summing."""
    padded = (1,) * (a.ndim - len(shape)) + tuple(shape)
    return a.sum(tuple(at for at, size in enumerate(padded) if size != a.shape[at])).reshape(shape)


def assign_each(the_input: Any, function: Callable[..., Any] | None) -> np.ndarray:
    return np.array(the_input) if function is None else np.vectorize(function, [float])(the_input)


def assign_each2(input1: Any, input2: Any, function: Callable[..., Any] | None) -> np.ndarray:
    return np.array(input1) if function is None else np.vectorize(function, [float])(input1, input2)
