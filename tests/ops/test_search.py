import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import mxops

from support import (
    assert_identical,
    assert_near,
    at_each_thread_count,
    floats,
    on_other_device,
    output_of,
    run_python,
    tensors,
)

METRICS = ["dot", "cosine", "l2"]
each_metric = pytest.mark.parametrize("metric", METRICS)


def scores(queries, corpus, metric):
    queries, corpus = queries.double(), corpus.double()
    if metric == "l2":
        return (queries.unsqueeze(-2) - corpus).norm(dim=-1)
    if metric == "cosine":
        queries, corpus = F.normalize(queries, dim=-1), F.normalize(corpus, dim=-1)
    return (queries.unsqueeze(-2) * corpus).sum(-1)


def composite(*arguments):
    return on_other_device(torch.ops.mxops.search, *arguments)


@pytest.mark.cpu_kernel
@given(
    data=st.data(),
    dtype=floats,
    metric=st.sampled_from(METRICS),
    leading=st.sampled_from([(), (0,), (1,), (3,), (4,), (2, 9), (70,)]),
    rows=st.sampled_from([0, 1, 5, 6, 7, 100, 611]),
    depth=st.sampled_from([0, 1, 3, 8, 17, 70]),
    search=st.sampled_from([mxops.search, mxops.search, composite]),
)
def test_the_best_rows_and_their_scores(data, dtype, metric, leading, rows, depth, search):
    queries, corpus = (data.draw(tensors((*s, depth), dtype, False, 1)) for s in (leading, (rows,)))
    k = data.draw(st.integers(0, rows))
    values, indices = search(queries, corpus, k, metric)
    every, slack = scores(queries, corpus, metric), 1e-13 if dtype == torch.float64 else 2e-5
    assert values.dtype == dtype and (indices.sort().values.diff() > 0).all()
    assert_near(values, every.topk(k, largest=metric != "l2").values, atol=slack)
    assert_near(values, every.gather(-1, indices), atol=slack)


@pytest.mark.cpu_kernel
@pytest.mark.parametrize("metric", ["dot", "l2"])
@pytest.mark.parametrize("count", [2, 21])
@pytest.mark.parametrize("k", [7, 2990])
def test_ties_and_special_values_rank_as_in_topk(metric, count, k):
    queries, corpus = (torch.randint(-2, 3, (n, 6)).float() for n in (count, 3000))
    corpus[[4, 2500], 0], corpus[9, 1], corpus[1700, 2] = torch.nan, torch.inf, -torch.inf
    queries[1], queries[-1, 3] = 0, torch.nan if count > 2 else 0
    want = mxops.topk(scores(queries, corpus, metric).float(), k, largest=metric != "l2")
    assert_identical(tuple(mxops.search(queries, corpus, k, metric)), tuple(want))


def test_the_composite_keeps_ties_in_order_across_blocks():
    queries, corpus = (torch.randint(-1, 2, (n, 2)).float() for n in (1030, 17_000))
    corpus[-2:] = 5
    assert_identical(composite(queries, corpus, 4, "dot"), tuple(mxops.search(queries, corpus, 4)))


@pytest.mark.cpu_kernel
@each_metric
@pytest.mark.parametrize("offset,scale", [(0, 1), (1000, 0.01), (0, 1e-24), (3e19, 1e17), (0, 2e18)])
def test_a_result_depends_on_neither_threads_nor_other_queries(metric, offset, scale):
    """One query is scored against every row, so this also shows that the filter drops no winner."""
    queries, corpus = (torch.randn(n, 40) * scale + offset for n in (20, 4000))
    together = at_each_thread_count(lambda: tuple(mxops.search(queries, corpus, 9, metric)))
    alone = zip(*(mxops.search(query, corpus, 9, metric) for query in queries))
    assert_identical(together, tuple(map(torch.stack, alone)))


def test_many_queries_of_a_short_corpus():
    queries, corpus = torch.randn(3000, 9), torch.randn(50, 9)
    got = at_each_thread_count(lambda: mxops.search(queries, corpus, 2, "l2").indices)
    assert_identical(got, scores(queries, corpus, "l2").topk(2, largest=False).indices)


def test_a_vector_is_at_no_distance_from_itself_and_has_no_gradient_there():
    corpus = (torch.randn(500, 64) + 300).requires_grad_()
    values, indices = mxops.search(corpus[:40], corpus, 1, "l2")
    assert not values.any() and indices.flatten().tolist() == list(range(40))
    assert not torch.autograd.grad(values.sum(), corpus)[0].any()


@each_metric
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_float32_queries_of_a_half_corpus(metric, dtype):
    queries, corpus = torch.randn(9, 33), torch.randn(700, 33).to(dtype)
    with torch.autocast("cpu"):
        got = mxops.search(queries, corpus, 5, metric)
    assert_identical(tuple(got), tuple(mxops.search(queries, corpus.float(), 5, metric)))


def test_no_score_matrix():
    code = """
        import resource, torch, mxops
        queries, corpus = torch.randn(1000, 8), torch.randn(200_000, 8)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        mxops.search(queries, corpus, 10)
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
    """
    assert int(output_of(run_python(code))) < 20


@pytest.mark.parametrize(
    "change,message",
    [
        ({"k": 6}, r"k in \[0, 5\]"),
        ({"k": -1}, r"k in \[0, 5\]"),
        ({"metric": "L2"}, "'dot', 'cosine' or 'l2', got 'L2'"),
        ({"queries": torch.ones(2, 4)}, r"got \[2, 4\] and \[5, 3\]"),
        ({"corpus": torch.ones(3)}, r"corpus of shape \[N, D\]"),
        ({"corpus": torch.ones(5, 3).long()}, "corpus to be float32"),
        ({"corpus": torch.ones(5, 3).double()}, "one dtype"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(RuntimeError, match=f"mxops.search: .*{message}"):
        mxops.search(**{"queries": torch.ones(2, 3), "corpus": torch.ones(5, 3), "k": 2} | change)
