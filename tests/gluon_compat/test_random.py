import numpy as np
import pytest
import torch
from scipy import stats

import mxops.gluon_compat as mx

nd = mx.nd
COUNT = 20000
DISTRIBUTIONS = [
    ("uniform", (-1, 3), stats.uniform(-1, 4)),
    ("normal", (1, 2), stats.norm(1, 2)),
    ("exponential", (4,), stats.expon(0, 4)),
    ("gamma", (0.5, 3), stats.gamma(0.5, 0, 3)),
    ("gamma", (9, 0.5), stats.gamma(9, 0, 0.5)),
    ("poisson", (3.5,), stats.poisson(3.5)),
    ("poisson", (200,), stats.poisson(200)),
    ("negative_binomial", (3, 0.3), stats.nbinom(3, 0.3)),
    ("generalized_negative_binomial", (4, 0.5), stats.nbinom(2, 1 / 3)),
    ("generalized_negative_binomial", (4, 0), stats.poisson(4)),
]


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(1)


def assert_follows(values, distribution):
    points = distribution.ppf(np.linspace(0.02, 0.98, 25))
    shares = (values.reshape(-1, 1) <= points).mean(0)
    np.testing.assert_allclose(shares, distribution.cdf(points), atol=2 / np.sqrt(values.size))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("name,parameters,distribution", DISTRIBUTIONS)
def test_numbers_as_parameters(name, parameters, distribution, dtype):
    assert_follows(getattr(nd.random, name)(*parameters, shape=COUNT, dtype=dtype).asnumpy(), distribution)


@pytest.mark.parametrize("name,parameters,distribution", DISTRIBUTIONS)
def test_each_element_of_array_parameters_has_its_own_distribution(name, parameters, distribution):
    rows = getattr(nd.random, name)(*(nd.array([1, value]) for value in parameters), shape=COUNT)
    assert_follows(rows.asnumpy()[1], distribution)


@pytest.mark.parametrize("name,parameters,_", DISTRIBUTIONS)
def test_shapes_can_be_inferred(name, parameters, _):
    function, inputs = getattr(mx.sym.random, name), [mx.sym.var("x")] * len(parameters)
    assert function(*parameters, shape=(2, 3)).infer_shape()[1] == [(2, 3)]
    assert function(*inputs, shape=3).infer_shape(x=(2,))[1] == [(2, 3)]


def test_randint_is_uniform_and_exact_for_large_bounds():
    values = nd.random.randint(2**60, 2**60 + 5, COUNT, dtype="int64").asnumpy() - 2**60
    assert_follows(values, stats.randint(0, 5))


@pytest.mark.parametrize("low,high", [(5, 5), (0, 2**40)])
def test_randint_refuses_bounds_that_it_cannot_draw_from(low, high):
    with pytest.raises(mx.MXNetError):
        nd.random.randint(low, high)


@pytest.mark.parametrize("total", [1, 5])
def test_multinomial_follows_each_row(total):
    chances = np.array([[0.1, 0, 0.9, 0], [0.25, 0.5, 0, 0.25]])
    for row, expected in zip(nd.random.multinomial(nd.array(chances * total), COUNT).asnumpy(), chances):
        shares = np.bincount(row, minlength=4) / COUNT
        np.testing.assert_allclose(shares, expected, atol=0.01)
        assert not shares[expected == 0].any()


def test_multinomial_gives_the_gradient_for_reinforcement_learning():
    chances = nd.array([0.2, 0.8])
    chances.attach_grad()
    with mx.autograd.record():
        drawn, log_chances = nd.random.multinomial(chances, 50, get_prob=True)
    log_chances.backward()
    np.testing.assert_allclose(chances.grad.asnumpy(), np.bincount(drawn.asnumpy()) / [0.2, 0.8], rtol=1e-5)


def test_multinomial_refuses_a_dtype_that_is_too_small():
    with pytest.raises(mx.MXNetError, match="300 classes"):
        nd.random.multinomial(nd.ones(300) / 300, dtype="uint8")


def test_shuffle_moves_whole_rows_to_every_order():
    rows = nd.array([[0, 0], [1, 1], [2, 2]])
    orders = np.array([nd.random.shuffle(rows).asnumpy() for _ in range(600)])
    assert (orders[..., 0] == orders[..., 1]).all()
    counts = np.unique(orders[..., 0], axis=0, return_counts=True)[1]
    assert len(counts) == 6 and stats.chisquare(counts).pvalue > 1e-3


def test_unique_zipfian_is_distinct_and_log_uniform():
    samples, tries = (array.asnumpy() for array in nd._internal._sample_unique_zipfian(1000, (500, 20)))
    assert all(len(set(row)) == 20 for row in samples) and samples.min() >= 0 and samples.max() < 1000
    assert tries.min() >= 20 and tries.max() > 20
    assert abs((samples[:, 0] < 31).mean() - 0.5) < 0.08


def test_seed_repeats_draws_and_is_torchs_seed():
    def draw(seed_with, *arguments):
        seed_with(*arguments)
        return nd.random.normal(shape=4).asnumpy().tolist()

    first = draw(mx.random.seed, 7)
    assert first == draw(mx.random.seed, 7, mx.cpu()) == draw(torch.manual_seed, 7) != draw(mx.random.seed, 8)


def test_seed_leaves_numpys_stream_alone():
    expected = np.random.RandomState(3).randn(4).tolist()
    np.random.seed(3)
    first = np.random.randn()
    mx.random.seed(9)
    assert [first, *np.random.randn(3)] == expected


def test_samplers_follow_whichever_seed_came_last():
    def order(*seedings):
        for seed, value in seedings:
            seed(value)
        return list(mx.gluon.data.RandomSampler(20))

    by_numpy, by_mx = np.random.seed, mx.random.seed
    assert order((by_mx, 1), (by_numpy, 2)) == np.random.RandomState(2).permutation(20).tolist()
    assert order((by_numpy, 2), (by_mx, 1)) == order((by_mx, 1)) != order((by_numpy, 2), (by_mx, 3))
