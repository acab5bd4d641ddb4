"""Random shapes and arrays."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mxops.gluon_compat import io, ndarray
from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.test_utils._comparing import assign_each

__all__ = [
    "DummyIter",
    "create_2d_tensor",
    "create_sparse_array",
    "create_sparse_array_zd",
    "create_vector",
    "new_matrix_with_real_eigvals_2d",
    "new_matrix_with_real_eigvals_nd",
    "new_orthonormal_matrix_2d",
    "new_sym_matrix_with_real_eigvals_2d",
    "new_sym_matrix_with_real_eigvals_nd",
    "rand_coord_2d",
    "rand_ndarray",
    "rand_shape_2d",
    "rand_shape_3d",
    "rand_shape_nd",
    "rand_sparse_ndarray",
    "random_arrays",
    "random_sample",
    "random_uniform_arrays",
]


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


def random_uniform_arrays(
    *shapes: Sequence[int], low: float = 0, high: float = 1, dtype: Any = np.float32
) -> Any:
    return [np.random.uniform(low, high, shape).astype(dtype) for shape in shapes]


def random_sample(population: Sequence[Any], k: int) -> list[Any]:
    return [population[at] for at in np.random.choice(len(population), k, replace=False)]


def rand_coord_2d(x_low: int, x_high: int, y_low: int, y_high: int) -> tuple[int, int]:
    return np.random.randint(x_low, x_high), np.random.randint(y_low, y_high)


def create_vector(size: int, dtype: Any = np.int64) -> NDArray:
    return ndarray.arange(0, size, dtype=dtype)


def create_2d_tensor(rows: int, columns: int, dtype: Any = np.int64) -> NDArray:
    """Each row is full of its own number."""
    return create_vector(rows, dtype).reshape(rows, 1).broadcast_to((rows, columns))


def rand_sparse_ndarray(
    shape: Sequence[int],
    stype: str,
    density: float | None = None,
    dtype: Any = None,
    distribution: str | None = None,
    data_init: float | None = None,
    rsp_indices: Any = None,
    modifier_func: Callable[[float], float] | None = None,
    shuffle_csr_indices: bool = False,
    ctx: Context | None = None,
) -> tuple[Any, tuple[Any, ...]]:
    """Also its parts: values and row numbers in numpy, or else indptr, indices and data."""
    if distribution not in (None, "uniform"):
        raise NotImplementedError(
            f"mxnet.test_utils.rand_sparse_ndarray with the distribution {distribution!r}"
        )
    values = np.random.rand(*shape) if data_init is None else np.full(shape, data_init)
    values = assign_each(values, modifier_func)
    kept = np.random.rand(*(shape if stype == "csr" else shape[:1])) < (
        np.random.rand() if density is None else density
    )
    if stype == "csr":
        array: Any = ndarray.array(values * kept, ctx, dtype).tostype(stype)
        return array, (array.indptr, array.indices, array.data)
    rows = np.flatnonzero(kept) if rsp_indices is None else np.sort(rsp_indices).astype(np.int64)
    stored = values[rows].astype(dtype or np.float32)
    return ndarray.sparse.row_sparse_array((stored, rows), tuple(shape), ctx, stored.dtype), (stored, rows)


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
    """The columns of a csr array are always in order, whatever `shuffle_csr_indices` says."""
    if stype == "default":
        return ndarray.array(np.asarray(np.random.randn(*shape)), ctx, dtype or np.float32)
    return rand_sparse_ndarray(
        shape, stype, density, dtype, distribution, modifier_func=modifier_func, ctx=ctx
    )[0]


def create_sparse_array(
    shape: Sequence[int],
    stype: str,
    data_init: float | None = None,
    rsp_indices: Any = None,
    dtype: Any = None,
    modifier_func: Callable[[float], float] | None = None,
    density: float = 0.5,
    shuffle_csr_indices: bool = False,
) -> NDArray:
    return rand_sparse_ndarray(shape, stype, density, dtype, None, data_init, rsp_indices, modifier_func)[0]


def create_sparse_array_zd(
    shape: Sequence[int],
    stype: str,
    density: float,
    data_init: float | None = None,
    rsp_indices: Any = None,
    dtype: Any = None,
    modifier_func: Callable[[float], float] | None = None,
    shuffle_csr_indices: bool = False,
) -> NDArray:
    """A density of 0 overrides `rsp_indices`."""
    return create_sparse_array(
        shape, stype, data_init, rsp_indices if density else None, dtype, modifier_func, density
    )


def new_orthonormal_matrix_2d(n: int) -> np.ndarray:
    return np.linalg.qr(np.random.randn(n, n))[0]


def new_sym_matrix_with_real_eigvals_2d(n: int) -> np.ndarray:
    basis = new_orthonormal_matrix_2d(n)
    return basis * np.random.uniform(1, 10, n) @ basis.T


def new_matrix_with_real_eigvals_2d(n: int) -> np.ndarray:
    """Well conditioned."""
    basis = new_orthonormal_matrix_2d(n) * np.random.uniform(1, 1.5, n) @ new_orthonormal_matrix_2d(n)
    return basis * np.random.uniform(-10, 10, n) @ np.linalg.inv(basis)


def _batch_of(make: Callable[[int], np.ndarray], shape: Sequence[int]) -> np.ndarray:
    return np.array([make(shape[-1]) for _ in range(math.prod(shape[:-2]))]).reshape(shape)


def new_sym_matrix_with_real_eigvals_nd(shape: Sequence[int]) -> np.ndarray:
    return _batch_of(new_sym_matrix_with_real_eigvals_2d, shape)


def new_matrix_with_real_eigvals_nd(shape: Sequence[int]) -> np.ndarray:
    return _batch_of(new_matrix_with_real_eigvals_2d, shape)


class DummyIter(io.DataIter):
    """The first batch of another iterator, for ever."""

    def __init__(self, real_iter: Any) -> None:
        super().__init__(real_iter.batch_size)
        self.real_iter, self.the_batch = real_iter, next(real_iter)
        self.provide_data, self.provide_label = real_iter.provide_data, real_iter.provide_label

    def next(self) -> Any:
        return self.the_batch
