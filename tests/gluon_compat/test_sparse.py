"""Sparse arrays: their cost, and the behaviour for which MXNet is no reference."""

import operator

import numpy as np
import pytest

import mxops.gluon_compat as mx
from mxops.gluon_compat import autograd, nd
from mxops.gluon_compat._arrays import sparse_layout as _layout

HUGE = 10**6
MATRIX = np.array([[0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 4, 0]], "float32")


@pytest.fixture
def never_dense(monkeypatch):
    def refuse(parts, shape):
        raise AssertionError(f"an array of shape {shape} was made dense")

    monkeypatch.setattr(_layout, "expand", refuse)


def values(array):
    return array.data.asnumpy().tolist()


def rows(array):
    return array.indices.asnumpy().tolist()


def huge_matrix(columns=(5, HUGE - 1, 5)):
    return nd.sparse.csr_matrix(([1.0, -2.0, 3.0], ([0, 0, 7], columns)), (HUGE, HUGE), dtype="float32")


def huge_table():
    return nd.sparse.row_sparse_array(([[1, 2], [3, 4]], [5, HUGE - 1]), (HUGE**2, 2))


def test_csr_operators_follow_the_entries(never_dense):
    x, y = huge_matrix(), huge_matrix((5, 6, 7))
    assert values(abs(x * 2) / 4) == [0.5, 1, 1.5]
    assert values(x + y) == [2, -2, -2, 3, 3]
    assert values(x * nd.full((1, HUGE), 2)) == [2, -4, 6]
    assert values(x.clip(-1, 2).astype("float64").copy()) == [1, -1, 2]
    assert values(nd.concat(x[:1], nd.take(x, nd.array([7, 7])), dim=0)) == [1, -2, 3, 3]
    assert values(nd.slice(x, (0, 6), (9, None))) == [-2]
    assert x.sum(axis=0)[5].asscalar() == 4
    assert x.mean().asscalar() == pytest.approx(2e-12)
    assert x.norm().asscalar() == pytest.approx(14**0.5)
    assert nd.dot(x, nd.ones((HUGE, 1)))[7].asscalar() == 3
    assert rows(nd.dot(x, nd.ones((HUGE, 1)), transpose_a=True)) == [5, HUGE - 1]
    assert values(nd.dot(nd.ones((1, HUGE)), x)) == [4, -2]
    assert x.asscipy().nnz == 3
    x *= 2
    assert values(x) == [2, -4, 6]


def test_row_sparse_operators_follow_the_rows(never_dense):
    table = huge_table()
    assert values(nd.add_n(table, table, -table)) == [[1, 2], [3, 4]]
    assert values(table - table.retain(nd.array([5]))) == [[0, 0], [3, 4]]
    assert table.sum(axis=0).asnumpy().tolist() == [4, 6]
    assert rows(nd.zeros_like(table)) == []


def test_gradients_stay_in_the_rows_that_were_used(never_dense):
    table = huge_table()
    table.attach_grad("add")
    data = nd.sparse.csr_matrix(([2], [5], [0, 1]), (1, HUGE**2))
    for _ in range(2):
        with autograd.record():
            looked_up = nd.contrib.SparseEmbedding(nd.array([5, 9, 9]), table * 3, HUGE**2, 2)
            loss = looked_up.sum() + nd.dot(data, table).sum() + nd._internal._square_sum(table, axis=0).sum()
        loss.backward()
    assert rows(table.grad) == [5, 9, HUGE - 1]
    assert values(table.grad) == [[14, 18], [12, 12], [12, 16]]


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_dense_gradients_add_up_in_a_sparse_buffer(stype):
    x = nd.ones((3, 4))
    x.attach_grad("add", stype)
    for weights in (MATRIX, MATRIX[::-1] * 2, np.eye(3, 4)):
        with autograd.record():
            y = x * nd.array(weights)
        y.backward()
    x.grad.check_format()
    np.testing.assert_array_equal(x.grad.asnumpy(), MATRIX + MATRIX[::-1] * 2 + np.eye(3, 4))


def test_second_derivative_of_dot():
    weight = nd.ones((4, 1))
    weight.attach_grad()
    with autograd.record():
        loss = nd.dot(nd.sparse.csr_matrix(MATRIX), weight).square()
        (slope,) = autograd.grad(loss, [weight], create_graph=True)
    slope.backward()
    np.testing.assert_allclose(weight.grad.asnumpy(), 2 * MATRIX.T @ MATRIX @ np.ones((4, 1)))


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_gradients_flow_through_copies(stype):
    x = nd.array(MATRIX).tostype(stype)
    x.attach_grad(stype="default")
    with autograd.record():
        y = x.astype("float64").as_in_context(mx.cpu(1)).square().tostype("default")
    y.backward()
    np.testing.assert_array_equal(x.grad.asnumpy(), 2 * MATRIX)


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_writes_reach_detached_arrays_but_not_copies(stype):
    x = nd.array(MATRIX).tostype(stype)
    detached, copies = x.detach(), [x.copy(), nd.identity(x), nd.stop_gradient(x)]
    x._parts()[0].mul_(2)
    x %= 5
    x.slice_assign_scalar(7, (1, 1), (2, 2), (1, 1))
    assert detached.asnumpy().tolist() == [[0, 2, 0, 4], [0, 7, 0, 0], [1, 0, 3, 0]]
    assert all((copy.asnumpy() == MATRIX).all() for copy in copies)


def test_parts_out_of_order_are_sorted_and_summed():
    x = nd.sparse.csr_matrix(([1, 2, 4], [2, 0, 2], [0, 3]))
    table = nd.sparse.row_sparse_array(([[1], [2]], [1, 0]))
    assert x.asnumpy().tolist() == [[2, 0, 5]]
    assert table.asnumpy().tolist() == [[2], [1]]
    with pytest.raises(mx.MXNetError, match="ascend"):
        x.check_format()


def test_indices_out_of_range_raise():
    with pytest.raises(mx.MXNetError, match=r"indices in \[0, 2\)"):
        nd.dot(nd.sparse.csr_matrix(([1], [2], [0, 1]), (1, 2)), nd.ones((2, 1)))
    with pytest.raises(IndexError):
        nd.sparse.csr_matrix(MATRIX)[3]
    with pytest.raises(IndexError):
        nd.sparse.row_sparse_array(MATRIX).retain(nd.array([3]))


def test_what_mxnet_gets_wrong_or_refuses():
    x, table = nd.sparse.csr_matrix(MATRIX), nd.sparse.row_sparse_array(MATRIX)
    assert [values(row) for row in x] == [[1, 2], [], [3, 4]]
    assert x.size == 12
    assert nd.sparse.divide(2, x).asnumpy()[0, 3] == 1
    assert values(operator.truediv(x, nd.full((3, 4), 2))) == [0.5, 1, 1.5, 2]
    assert x.clip(1, 2).asnumpy().min() == 1
    assert nd.dot(x, nd.ones(4)).asnumpy().tolist() == [3, 0, 7]
    assert nd.contrib.getnnz(x, axis=0).asnumpy().tolist() == [1, 1, 1, 1]
    assert values(table.retain(nd.array([2, 0, 2]))) == MATRIX[[0, 2]].tolist()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types(dtype):
    x = nd.sparse.csr_matrix(MATRIX, dtype=dtype)
    weight = nd.ones((4, 1), dtype=dtype)
    weight.attach_grad(stype="row_sparse")
    with autograd.record():
        y = nd.dot(x + x, weight)
    y.backward()
    assert values(weight.grad.astype("float32")) == [[6], [2], [8], [4]]
    assert x.sum(axis=1).astype("float32").asnumpy().tolist() == [3, 0, 7]
