"""Comparisons, random arrays and gradient checks, for users' own tests."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mxops.gluon_compat import ndarray
from mxops.gluon_compat._core import context
from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat.gluon import utils
from mxops.gluon_compat.gluon.data import vision
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.symbol import Symbol
from mxops.gluon_compat.util import setenv

__all__ = [
    "almost_equal",
    "assert_allclose",
    "assert_almost_equal",
    "assert_exception",
    "check_numeric_gradient",
    "check_symbolic_backward",
    "check_symbolic_forward",
    "default_context",
    "default_dtype",
    "download",
    "environment",
    "get_mnist",
    "list_gpus",
    "rand_ndarray",
    "rand_shape_2d",
    "rand_shape_3d",
    "rand_shape_nd",
    "random_arrays",
    "same",
    "same_array",
    "set_default_context",
    "simple_forward",
]

# Relative and absolute, by dtype. Integers have to be equal.
_TOLERANCES = {"float16": (1e-2, 1e-1), "float32": (1e-4, 1e-3), "float64": (1e-5, 1e-20)}
_STEPS = {"float16": 2.0**-6, "float32": 2.0**-9, "float64": 2.0**-14}


def default_context() -> Context:
    return context.current_context()


def set_default_context(ctx: Context) -> None:
    context._defaults.stack[-1] = ctx


def default_dtype() -> type:
    return np.float32


def list_gpus() -> range:
    return range(context.num_gpus())


def _values(array: Any) -> np.ndarray:
    return array.asnumpy() if isinstance(array, NDArray) else np.asarray(array)


def _comparison(a: Any, b: Any, rtol: float | None, atol: float | None, broadcasts: bool) -> tuple[Any, ...]:
    a, b = _values(a), _values(b)
    if a.shape != b.shape and not broadcasts:
        raise AssertionError(f"the shapes {a.shape} and {b.shape} differ")
    defaults = np.max([_TOLERANCES.get(array.dtype.name, (0, 0)) for array in (a, b)], axis=0)
    return (
        *np.broadcast_arrays(a, b),
        defaults[0] if rtol is None else rtol,
        defaults[1] if atol is None else atol,
    )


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


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return tuple(np.random.randint(int(not allow_zero_size), dim + 1, num_dim).tolist())


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return rand_shape_nd(1, dim0, allow_zero_size) + rand_shape_nd(1, dim1, allow_zero_size)


def rand_shape_3d(
    dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False
) -> tuple[int, ...]:
    return rand_shape_2d(dim0, dim1, allow_zero_size) + rand_shape_nd(1, dim2, allow_zero_size)


def random_arrays(*shapes: Sequence[int]) -> Any:
    """numpy arrays from the standard normal distribution: one, or a list."""
    arrays = [np.asarray(np.random.randn(*shape), np.float32) for shape in shapes]
    return arrays[0] if len(arrays) == 1 else arrays


def rand_ndarray(
    shape: Sequence[int],
    stype: str = "default",
    density: float | None = None,
    dtype: Any = None,
    modifier_func: Callable[[float], float] | None = None,
    shuffle_csr_indices: bool = False,
    distribution: str | None = None,
    ctx: Context | None = None,
) -> NDArray:
    if shuffle_csr_indices or distribution not in (None, "uniform"):
        raise NotImplementedError("test_utils.rand_ndarray with shuffle_csr_indices or a distribution")
    if stype == "default":
        return ndarray.array(np.random.randn(*shape), ctx, dtype)
    values = np.random.rand(*shape)
    if modifier_func:
        values = np.vectorize(modifier_func)(values)
    draws = np.random.rand(*(shape if stype == "csr" else (shape[0], *[1] * (len(shape) - 1))))
    kept = draws < (np.random.rand() if density is None else density)
    return ndarray.array(values * kept, ctx, dtype).tostype(stype)


def _named(names: list[str], values: Any) -> dict[str, Any]:
    return dict(values) if isinstance(values, Mapping) else dict(zip(names, values or (), strict=False))


def _arrays(names: list[str], values: Any, ctx: Context | None, dtype: Any) -> dict[str, NDArray]:
    return {
        name: value.copy()
        if isinstance(value, NDArray)
        else ndarray.array(
            value, ctx, value.dtype if isinstance(dtype, str) and dtype == "asnumpy" else dtype
        )
        for name, value in _named(names, values).items()
    }


def _bind(
    sym: Symbol, location: Any, states: Any, ctx: Context | None, dtype: Any, grad_req: Any = "null"
) -> Any:
    args = _arrays(sym.list_arguments(), location, ctx, dtype)
    grads = {name: ndarray.zeros(array.shape, ctx, array.dtype) for name, array in args.items()}
    return sym.bind(
        ctx or default_context(),
        args,
        grads,
        grad_req,
        _arrays(sym.list_auxiliary_states(), states, ctx, dtype),
    )


def simple_forward(sym: Symbol, ctx: Context | None = None, is_train: bool = False, **inputs: Any) -> Any:
    outputs = [output.asnumpy() for output in _bind(sym, inputs, None, ctx, np.float32).forward(is_train)]
    return outputs[0] if len(outputs) == 1 else outputs


def check_symbolic_forward(
    sym: Symbol,
    location: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Any = None,
    ctx: Context | None = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> list[NDArray]:
    executor = _bind(sym, location, aux_states, ctx, dtype)
    executor.forward()
    for name, values in _named(sym.list_outputs(), expected).items():
        assert_almost_equal(executor.output_dict[name], values, rtol, atol, (name, "expected"), equal_nan)
    return executor.outputs


def check_symbolic_backward(
    sym: Symbol,
    location: Any,
    out_grads: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Any = None,
    grad_req: Any = "write",
    ctx: Context | None = None,
    grad_stypes: Any = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> dict[str, NDArray]:
    executor = _bind(sym, location, aux_states, ctx, dtype, grad_req)
    executor.forward(True)
    executor.backward(list(_arrays(sym.list_outputs(), out_grads, ctx, dtype).values()))
    requests = dict(zip(sym.list_arguments(), executor._requests, strict=True))
    for name, values in _named(sym.list_arguments(), expected).items():
        if requests[name] != "null":
            assert_almost_equal(executor.grad_dict[name], values, rtol, atol, (name, "expected"), equal_nan)
    stypes = _named(sym.list_arguments(), grad_stypes)
    return {name: grad.tostype(stypes.get(name) or "default") for name, grad in executor.grad_dict.items()}


def check_numeric_gradient(
    sym: Symbol,
    location: Any,
    aux_states: Any = None,
    numeric_eps: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    grad_nodes: Any = None,
    use_forward_train: bool = True,
    ctx: Context | None = None,
    grad_stype_dict: Any = None,
    dtype: Any = np.float32,
) -> None:
    """Compares the gradient of a random weighted sum of the outputs with central differences."""
    chosen = sym.list_arguments() if grad_nodes is None else grad_nodes
    names = [name for name in chosen if not isinstance(chosen, Mapping) or chosen[name] != "null"]
    executor = _bind(sym, location, aux_states, ctx, dtype, dict.fromkeys(names, "write"))
    states = [state.copy() for state in executor.aux_arrays]
    weights = [np.random.rand(*output.shape) + 0.1 for output in executor.forward(True)]
    executor.backward(
        [ndarray.array(w, ctx, out.dtype) for w, out in zip(weights, executor.outputs, strict=True)]
    )
    step = numeric_eps or _STEPS[np.dtype(dtype).name]

    def total(name: str, values: np.ndarray) -> float:
        for state, saved in zip(executor.aux_arrays, states, strict=True):
            saved.copyto(state)
        outputs = executor.forward(use_forward_train, **{name: values})
        return sum((output.asnumpy() * w).sum() for output, w in zip(outputs, weights, strict=True))

    for name in names:
        centre = executor.arg_dict[name].asnumpy()
        slopes = np.zeros_like(centre)
        for at in np.ndindex(centre.shape):
            nudge = np.zeros_like(centre)
            nudge[at] = step / 2
            slopes[at] = (total(name, centre + nudge) - total(name, centre - nudge)) / step
        executor.arg_dict[name][:] = centre
        assert_almost_equal(
            slopes, executor.grad_dict[name], rtol, atol, (f"differences in {name}", "backward")
        )


@contextlib.contextmanager
def environment(*args: Any) -> Iterator[None]:
    """Sets environment variables, given as a name and a value or as a dict. None unsets one."""
    settings = args[0] if len(args) == 1 else dict([args])
    before = {name: os.environ.get(name) for name in settings}
    try:
        for name, value in settings.items():
            setenv(name, value)
        yield
    finally:
        for name, value in before.items():
            setenv(name, value)


def download(
    url: str, fname: str | None = None, dirname: str | None = None, overwrite: bool = False, retries: int = 5
) -> str:
    """Returns the file's path. A file that is already there is kept, unless `overwrite` is set."""
    path = os.path.join(dirname or "", fname or url.rpartition("/")[2])
    utils.download(url, path, overwrite, retries=retries)
    return path


def get_mnist() -> dict[str, np.ndarray]:
    """From MNIST's four files, which have to be in the working folder. Pixels are scaled to [0, 1]."""
    arrays = {}
    for part in ("train", "test"):
        images, labels = vision.MNIST(".", train=part == "train")[:]
        arrays[f"{part}_data"] = images.asnumpy().transpose(0, 3, 1, 2).astype(np.float32) / 255
        arrays[f"{part}_label"] = labels.astype(np.int8)
    return arrays
