"""Products of vectors, matrices and tensors."""

from typing import Any

import numpy as np

from mxops.gluon_compat._numpy.calling import Value, check_options, run


def dot(a: Value, b: Value, out: Value = None) -> Value:
    return run("_np_dot", a, b, out=out)


def matmul(a: Value, b: Value, out: Value = None, **kwargs: Any) -> Value:
    if kwargs:
        check_options("matmul", kwargs)
    return run("_npi_matmul", a, b, out=out)


def tensordot(a: Value, b: Value, axes: Any = 2) -> Value:
    if np.isscalar(axes):
        return run("_npi_tensordot_int_axes", a, b, axes=axes)
    if len(axes) != 2:
        raise ValueError(f"tensordot: expected a number, or the axes of each array, got {axes}")
    return run("_npi_tensordot", a, b, a_axes_summed=axes[0], b_axes_summed=axes[1])


def inner(a: Value, b: Value) -> Value:
    return tensordot(a, b, (-1, -1))


def outer(a: Value, b: Value) -> Value:
    return tensordot(a.flatten(), b.flatten(), 0)


def vdot(a: Value, b: Value) -> Value:
    return tensordot(a.flatten(), b.flatten(), 1)


def einsum(subscripts: str, *operands: Value, out: Value = None, optimize: Any = False) -> Value:
    return run("_npi_einsum", *operands, subscripts=subscripts, optimize=int(bool(optimize)), out=out)
