"""Gathers and scatters of whole rows, and torch.sparse.mm with `reduce`."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import mxops

from support import (
    assert_identical,
    assert_near,
    assert_same_layout,
    at_each_thread_count,
    each_float,
    floats,
    tensors,
    with_layout,
)

REDUCTIONS = ["sum", "mean", "amax", "amin"]
each_reduction = pytest.mark.parametrize("reduce", REDUCTIONS)


def expanded(index, like):
    return index.view(*index.shape, *[1] * (like.dim() - index.dim())).expand_as(like)


@st.composite
def problems(draw, dtypes):
    """A table, an axis, an index along it, that index for each sample, and rows for it."""
    batch = draw(st.sampled_from([(), (), (1,), (3,)]))
    rest = draw(st.sampled_from([(), (1,), (3,), (7,), (8,), (4, 5), (33,), (64,)]))
    rows, entries, dtype = (
        draw(st.sampled_from([1, 5, 300])),
        draw(st.sampled_from([200, 1100])),
        draw(dtypes),
    )
    table, source = (draw(tensors((*batch, n, *rest), dtype)) for n in (rows, entries))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    each = (torch.rand(*batch, entries, generator=generator) ** 3 * rows).to(
        draw(st.sampled_from([torch.int64, torch.int32]))
    )
    shared = with_layout(each.reshape(-1, entries)[0], draw(st.sampled_from(["contiguous", "gapped"])))
    return table, len(batch), shared, expanded(each, source), source


@pytest.mark.cpu_kernel
@given(problems(st.sampled_from([torch.float32, torch.float16, torch.int64, torch.bool, torch.complex64])))
def test_gathers_are_torchs(problem):
    table, dim, shared, each, _ = problem

    def gathers(each):
        return (
            table.index_select(dim, shared),
            table.gather(dim, each),
            table[shared.view(2, -1) % len(table)],
        )

    with mxops.accelerate():
        results = gathers(each if each.numel() >= 1024 else each.long())
    # torch 2.13 misreads an expanded index of int32.
    for got, want in zip(results, gathers(each.long())):
        assert_identical(got, want)
        assert_same_layout(got, want)


@pytest.mark.cpu_kernel
@given(
    problems(floats), st.sampled_from([*REDUCTIONS, "index_add", "scatter_add"]), st.booleans(), st.booleans()
)
def test_scatters_are_rounded_once(problem, kind, include_self, in_place):
    table, dim, shared, each, source = problem
    # Without the largest numbers, whose sums overflow in some orders only.
    table, source = (x.masked_fill((x.abs() > 100) & x.isfinite(), 1) for x in (table, source))

    def scatter(table, source):
        name = kind if "add" in kind else "scatter_reduce"
        method = getattr(table.clone() if in_place else table, name + "_" * in_place)
        if "add" in kind:
            return method(dim, shared if kind == "index_add" else each.long(), source)
        return method(dim, each.long(), source, kind, include_self=include_self)

    with mxops.accelerate() as acceleration:
        got = scatter(table, source)
    assert_same_layout(got, scatter(table, source))
    if not {"index_add", "scatter_add", "scatter_reduce"} & acceleration.report().keys():
        return assert_identical(got, scatter(table, source))
    slack = 0 if kind in ("amax", "amin") else 1e-12 if got.dtype == torch.float64 else 3e-4
    assert_near(got, scatter(table.double(), source.double()), atol=slack)


@pytest.mark.cpu_kernel
@each_reduction
@pytest.mark.parametrize("width", [1, 4, 19])
def test_a_hub_gives_the_same_result_at_any_thread_count(reduce, width):
    index, source = (torch.rand(90_000) ** 8 * 500).long(), torch.randn(90_000, width)
    index, table = expanded(index, source), torch.randn(600, width)
    with mxops.accelerate() as acceleration:
        got = at_each_thread_count(lambda: table.scatter_reduce(0, index, source, reduce))
    assert acceleration.report() == {"scatter_reduce": 4}
    assert_near(got, table.double().scatter_reduce(0, index, source.double(), reduce), atol=1e-3)


@each_reduction
@pytest.mark.parametrize("subscripts", [False, True])
def test_message_passing_has_torchs_gradients(reduce, subscripts):
    x = torch.randn(300, 12, dtype=torch.float64, requires_grad=True)
    source, target = torch.randint(290, (2, 2000))

    def derivatives():
        messages = (x[source] if subscripts else x.index_select(0, source)).sin()
        y = torch.zeros_like(x).scatter_reduce_(
            0, expanded(target, messages), messages, reduce, include_self=False
        )
        (first,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return y, first, torch.autograd.grad(first.square().sum(), x)

    with mxops.accelerate() as acceleration:
        got = derivatives()
    assert_close(got, derivatives())
    ends = {"index", "index_put"} if subscripts else {"index_select", "index_add"}
    assert {"scatter_reduce", "gather", *ends} <= acceleration.report().keys()


CALLS = {
    "index_select": lambda table, index, rows: table.index_select(0, index),
    "gather": lambda table, index, rows: table.gather(0, expanded(index, rows)),
    "index": lambda table, index, rows: table[index],
    "index_add": lambda table, index, rows: table.index_add_(0, index, rows),
    "index_put": lambda table, index, rows: table.index_put_((index,), rows, accumulate=True),
    "scatter_add": lambda table, index, rows: table.scatter_add_(0, expanded(index, rows), rows),
    "scatter_reduce": lambda table, index, rows: table.scatter_reduce_(
        0, expanded(index, rows), rows, "amax"
    ),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("bad", [50, -1, -51, 2**40, -(2**63)])
def test_a_bad_index_does_what_it_does_in_torch(name, bad):
    def outcome():
        try:
            return CALLS[name](torch.ones(50, 16), index, torch.ones(400, 16)).tolist()
        except (IndexError, RuntimeError) as error:
            return type(error), str(error)

    index = torch.arange(400) % 50
    with mxops.accelerate() as acceleration:
        good = outcome()
        assert acceleration.report() == {name: 1}
        index[333] = bad
        got = outcome()
    assert got == outcome()
    index[333] = 33
    assert good == outcome()


@pytest.mark.parametrize("name", ["index_add", "scatter_add", "scatter_reduce", "index_put"])
def test_a_source_that_overlaps_the_target_is_refused(name):
    table = torch.ones(400, 16)
    with mxops.accelerate(), pytest.raises(RuntimeError, match="single memory location"):
        CALLS[name](table, torch.arange(400), table)


def test_large_results_on_reused_pages():
    table, index = torch.randn(1000, 64), torch.randint(1000, (300_000,))
    want = table[index]
    with mxops.accelerate():
        for _ in range(2):
            assert torch.equal(table.index_select(0, index), want)


def csr_with_a_hub(dtype, index_type=torch.int64):
    dense = torch.randint(-3, 4, (40, 2500)) * (torch.rand(40, 2500) < 0.01)
    dense[3], dense[7] = 2, 0
    a = dense.to(dtype).to_sparse_csr()
    return torch.sparse_csr_tensor(
        a.crow_indices().to(index_type), a.col_indices().to(index_type), a.values(), a.shape
    )


@pytest.mark.cpu_kernel
@each_reduction
@each_float
@pytest.mark.parametrize("width,index_type", [(1, torch.int32), (21, torch.int64)])
def test_sparse_products_with_a_reduction(reduce, dtype, width, index_type):
    a, b = csr_with_a_hub(dtype, index_type), torch.randint(-8, 9, (width, 2500)).to(dtype).T
    grad = torch.randint(-2, 3, (40, width))

    def derivatives(dtype):
        leaves = [x.to(dtype).detach().requires_grad_() for x in (a, b)]
        result = torch.sparse.mm(*leaves, reduce)
        by_a, by_b = torch.autograd.grad(result, leaves, grad.to(dtype))
        with torch.no_grad():
            return result, torch.sparse.mm(*leaves, reduce), by_a.values(), by_b

    with mxops.accelerate() as acceleration:
        results = at_each_thread_count(lambda: derivatives(dtype))
    assert acceleration.report()["sparse product"] == 8
    for got, want in zip(results, derivatives(torch.float64)):
        assert_near(got, want, atol=1e-5)


@pytest.mark.parametrize("reduce", ["amax", "amin"])
def test_sparse_extremes_of_special_values_and_bad_columns(reduce):
    a, b = csr_with_a_hub(torch.float32), torch.randn(2500, 9)
    b[:, 0], b[:, 1], b[5, 2], b[2400, 2] = torch.inf, -torch.inf, torch.nan, torch.nan
    with mxops.accelerate():
        got = torch.ops.aten._sparse_mm_reduce_impl(a, b.requires_grad_(), reduce)
    assert_identical(got, torch.ops.aten._sparse_mm_reduce_impl(a, b, reduce))
    a.col_indices()[-1] = 2500
    with mxops.accelerate(), pytest.raises(RuntimeError, match=r"expected column indices in \[0, 2500\)"):
        torch.sparse.mm(a, b, reduce)
