import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mxops

from support import (
    RTOL,
    assert_near,
    at_each_thread_count,
    floats,
    on_other_device,
    sizes,
    tensors,
    with_layout,
)

pytestmark = pytest.mark.kernel


def random_pattern(rows, columns, entries, itype=torch.int64):
    """Skewed rows, and columns that are unsorted and repeat."""
    entries = entries if rows and columns else 0
    row = (torch.rand(entries) ** 4 * rows).long().sort().values
    crow = torch.searchsorted(row, torch.arange(rows + 1))
    return row, crow.to(itype), (torch.rand(entries) ** 2 * columns).to(itype)


def reference_dot(row, col, values, shape, b, transpose):
    source, target = (row, col.long()) if transpose else (col.long(), row)
    terms = b.double()[source] * values.double().view(-1, *[1] * (b.dim() - 1))
    return terms.new_zeros(shape[transpose], *b.shape[1:]).index_add(0, target, terms)


def assert_product(call, row, col, values, shape, b, transpose):
    """Checks the result and both gradients, with the error that summing the terms in float32 allows."""
    head = torch.randn(shape[transpose], *b.shape[1:]).to(b.dtype)

    def exact(transform):
        v, x = (transform(t.detach().double()).requires_grad_() for t in (values, b))
        out = reference_dot(row, col, v, shape, x, transpose)
        return out, *torch.autograd.grad(out, (v, x), transform(head.double()))

    for got, want, size in zip(call(head), exact(torch.clone), exact(torch.abs)):
        assert got.dtype == b.dtype
        assert_near(
            got, want, RTOL[torch.promote_types(b.dtype, torch.float32)] * size.max() if size.numel() else 0
        )


def with_gradients(crow, col, values, columns, b, transpose, head):
    values, b = values.detach().requires_grad_(), b.detach().requires_grad_()
    out = mxops.csr_dot(crow, col, values, columns, b, transpose)
    return out, *torch.autograd.grad(out, (values, b), head)


@st.composite
def matrices(draw, special=False):
    torch.manual_seed(draw(st.integers(0, 99)))
    shape = draw(sizes), draw(sizes)
    row, crow, col = random_pattern(*shape, draw(sizes), draw(st.sampled_from([torch.int32, torch.int64])))
    layout = draw(st.sampled_from(["contiguous", "gapped"]))
    values = draw(tensors(col.shape, draw(floats), special=False))
    if special and len(values):
        values = values.index_fill(
            0, torch.randint(len(values), (2,)), draw(st.sampled_from([torch.nan, torch.inf]))
        )
    return row, with_layout(crow, layout), with_layout(col, layout), values, shape


@given(data=st.data(), matrix=matrices(), width=st.lists(sizes, max_size=1), transpose=st.booleans())
def test_product_and_gradients(data, matrix, width, transpose):
    row, crow, col, values, shape = matrix
    b = data.draw(tensors((shape[not transpose], *width), values.dtype, special=False))
    args = crow, col, values, shape[1], b, transpose

    def composites(head):
        sides = (b, head) if transpose else (head, b)
        return (
            on_other_device(torch.ops.mxops.csr_dot, *args),
            on_other_device(torch.ops.mxops._csr_sampled_dot, crow, col, *sides),
            on_other_device(torch.ops.mxops.csr_dot, *args[:4], head, not transpose),
        )

    assert_product(lambda head: with_gradients(*args, head), row, col, values, shape, b, transpose)
    assert_product(composites, row, col, values, shape, b, transpose)


@given(matrix=matrices(special=True), width=st.sampled_from([1, 3, 20]), transpose=st.booleans())
def test_non_finite_values_reach_only_their_own_rows(matrix, width, transpose):
    row, crow, col, values, shape = matrix
    b = torch.randn(shape[not transpose], width).to(values.dtype)
    want = reference_dot(row, col, values, shape, b, transpose)
    assert_near(mxops.csr_dot(crow, col, values, shape[1], b, transpose), want, atol=1e-2)


@given(matrix=matrices(), dim=st.integers(-2, 1))
def test_sums_and_means(matrix, dim):
    row, crow, col, values, shape = matrix
    a = torch.sparse_csr_tensor(crow, col, values, shape, check_invariants=False)
    want = reference_dot(row, col, values, shape, torch.ones(shape[dim]), dim % 2 == 0)
    atol = RTOL[torch.promote_types(values.dtype, torch.float32)] * values.double().abs().sum()
    assert mxops.sparse_sum(a, dim).dtype == values.dtype
    assert_near(mxops.sparse_sum(a, dim), want, atol)
    assert_near(mxops.sparse_mean(a, dim), want / shape[dim], atol / max(shape[dim], 1))


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("width", [1, 5, 70])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(1, 50_000), (3000, 40), (900, 30_000)], ids=str)
def test_each_way_of_splitting_the_work(shape, dtype, width, transpose):
    row, crow, col = random_pattern(*shape, 40_000)
    values, b = torch.randn(len(col)).to(dtype), torch.randn(shape[not transpose], width).to(dtype)

    def call(head):
        return at_each_thread_count(lambda: with_gradients(crow, col, values, shape[1], b, transpose, head))

    assert_product(call, row, col, values, shape, b, transpose)


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc, torch.sparse_coo], ids=str)
def test_every_layout_with_gradients_of_the_stored_values(layout):
    dense = (torch.randn(7, 5) * (torch.rand(7, 5) < 0.5)).requires_grad_()
    b, c = torch.randn(5, 3), torch.randn(7)
    for ours, theirs in [
        (lambda a: mxops.sparse_dot(a, b), lambda a: a @ b),
        (lambda a: mxops.sparse_dot(a, c, True), lambda a: a.t() @ c),
        (lambda a: mxops.sparse_sum(a, 0), lambda a: a.sum(0)),
        (lambda a: mxops.sparse_mean(a, 1), lambda a: a.mean(1)),
    ]:
        a = dense.detach().to_sparse(layout=layout).requires_grad_()
        got, want = ours(a), theirs(dense)
        torch.testing.assert_close(got, want)
        grad, full = (torch.autograd.grad(out.square().sum(), x)[0] for out, x in ((got, a), (want, dense)))
        assert grad.layout == layout
        torch.testing.assert_close(grad.to_dense(), full * (dense != 0))
        for constant in (a, a.detach()):
            with torch.inference_mode():
                torch.testing.assert_close(ours(constant), want)


@pytest.mark.parametrize("col", [[0, 2, 1], [2, 0, 1], [2, 2, 1]], ids=["sorted", "unsorted", "repeated"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_gradient_reaches_the_values_that_a_matrix_was_made_from(layout, col):
    values, b = torch.tensor([1.0, 2.0, 3.0], requires_grad=True), torch.tensor([5.0, 6.0, 7.0])
    a = {
        "csr": lambda: torch.sparse_csr_tensor([0, 2, 3], col, 2 * values, (2, 3)),
        "csc": lambda: torch.sparse_csc_tensor([0, 2, 3], col, 2 * values, (3, 2)),
        "coo": lambda: torch.sparse_coo_tensor([[0, 0, 1], col], 2 * values, (2, 3)),
    }[layout]()
    mxops.sparse_dot(a, b, layout == "csc").sum().backward()
    assert torch.equal(values.grad, 2 * b[col])


def test_repeated_coo_entries_add_up():
    a = torch.sparse_coo_tensor([[1, 0, 1], [1, 0, 1]], [1.0, 2.0, 4.0], (2, 2))
    assert mxops.sparse_sum(a, 1).tolist() == [2, 5]


def test_mean_of_halves_whose_sum_would_overflow():
    a = torch.full((2, 1000), 1000.0, dtype=torch.float16).to_sparse_csr()
    assert mxops.sparse_mean(a, 1).tolist() == [1000, 1000]


@pytest.mark.parametrize("itype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("rows", [1, 500])
def test_a_bad_column_is_named_on_every_path(rows, itype):
    _, crow, col = random_pattern(rows, 90, 40_000, itype)
    values = torch.ones(len(col))
    for bad in (90, -1, torch.iinfo(itype).max, torch.iinfo(itype).min):
        col[39_001] = bad
        calls = [lambda dim=dim: mxops.csr_sum(crow, col, values, 90, dim) for dim in (0, 1)]
        for width in (0, 1, 3, 40):
            left, right = torch.ones(rows, width), torch.ones(90, width)
            calls.append(lambda b=right: mxops.csr_dot(crow, col, values, 90, b))
            calls.append(lambda b=left: mxops.csr_dot(crow, col, values, 90, b, True))
            calls.append(lambda a=left, b=right: torch.ops.mxops._csr_sampled_dot(crow, col, a, b))
        for call in calls:
            with pytest.raises(RuntimeError, match=rf"column indices in \[0, 90\), got {bad} at entry 39001"):
                call()


def test_offsets_that_wrap_around_are_refused():
    crow = torch.tensor([0, 2**31 - 1, -2, 1], dtype=torch.int32)
    with pytest.raises(RuntimeError, match="never decrease"):
        mxops.csr_sum(crow, torch.zeros(1, dtype=torch.int32), torch.ones(1), 1, 1)


@pytest.mark.parametrize("width", [1, 3, 9, 20])
@pytest.mark.parametrize("transpose", [False, True])
def test_dense_operands_that_outgrow_the_cache(width, transpose):
    rows, columns, per_row = 700, 140_000, 33
    col, values = torch.randint(columns, (rows * per_row,)), torch.randn(rows * per_row)
    crow, row = torch.arange(rows + 1) * per_row, torch.arange(rows).repeat_interleave(per_row)
    b = torch.randn(rows if transpose else columns, width)
    got = at_each_thread_count(lambda: mxops.csr_dot(crow, col, values, columns, b, transpose))
    source, target = (row, col) if transpose else (col, row)
    torch.testing.assert_close(got, torch.zeros_like(got).index_add(0, target, values[:, None] * b[source]))
    col[-50] = 2**62
    with pytest.raises(RuntimeError, match="column indices"):
        mxops.csr_dot(crow, col, values, columns, b, transpose)
