import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import mxops

from support import assert_identical, at_each_thread_count, each_float, floats, tensors


@pytest.mark.cpu_kernel
@given(
    data=st.data(),
    dtype=floats,
    length=st.sampled_from([256, 1000, 5003]),
    descending=st.booleans(),
    stable=st.booleans(),
)
def test_sort_is_torchs_down_to_the_order_of_ties(data, dtype, length, descending, stable):
    dim = data.draw(st.sampled_from([0, 1])) if stable else 1
    x = data.draw(tensors((3, length), dtype)).round(decimals=data.draw(st.sampled_from([0, 2])))
    x = x.movedim(1, dim).contiguous()
    with mxops.accelerate() as acceleration:
        values, indices = x.sort(dim=dim, descending=descending, stable=stable)
    assert acceleration.report() == {"sort": 1}
    want = x.sort(dim=dim, descending=descending, stable=stable)
    assert_identical((values, indices), tuple(want))


@pytest.mark.parametrize(
    "arrange", [lambda x: x, lambda x: -x, torch.zeros_like, lambda x: x.minimum(x.flip(0)), lambda x: x % 64]
)
def test_sort_of_orderly_rows(arrange):
    x = arrange(torch.arange(50_000.0))
    with mxops.accelerate():
        indices = x.argsort()
    assert_identical(indices, x.argsort())


def drawn(weights, samples=1, replacement=False, **options):
    with mxops.accelerate() as acceleration:
        indices = torch.multinomial(weights, samples, replacement, **options)
    assert acceleration.report() == {"multinomial": 1}
    return indices


def fits(indices, weights):
    counts, possible = indices.flatten().bincount(minlength=len(weights)), weights > 0
    expected = weights.double() / weights.double().sum() * indices.numel()
    return not counts[~possible].any() and stats.chisquare(counts[possible], expected[possible]).pvalue > 1e-3


@each_float
@pytest.mark.parametrize("samples", [1, 8])
def test_draws_fit_the_weights(dtype, samples):
    torch.manual_seed(0)
    weights = ((torch.rand(600) + 0.2) ** 2 * (torch.rand(600) < 0.5)).to(dtype)
    indices = drawn(weights.expand(40_000 // samples, -1), samples, samples > 1)
    assert fits(indices, weights) and not fits(indices, weights**1.2)


def test_without_replacement_the_second_draw_is_from_the_rest():
    torch.manual_seed(0)
    weights = torch.zeros(600, dtype=torch.float64)
    weights[[0, 1, 255, 256, 599]] = torch.tensor([0.5, 0.2, 0.1, 0.15, 0.05]).double()
    indices = drawn(weights.expand(20_000, -1), 5)
    assert (indices.sort().values == weights.nonzero().T).all()
    odds = weights / (1 - weights)
    assert fits(indices[:, 0], weights) and fits(indices[:, 1], weights * (odds.sum() - odds))


def test_draws_follow_the_seed_or_the_generator():
    weights = torch.rand(40, 5000)

    def seeded():
        torch.manual_seed(3)
        return drawn(weights, 2)

    first = at_each_thread_count(seeded)
    assert not torch.equal(drawn(weights, 2), first)
    state = torch.get_rng_state()
    assert torch.equal(drawn(weights, 2, generator=torch.Generator().manual_seed(3)), first)
    assert torch.equal(torch.get_rng_state(), state)


def test_more_samples_than_positive_weights_are_left_to_torch():
    with mxops.accelerate() as acceleration:
        indices = torch.multinomial(torch.eye(300)[7], 3)
    assert indices[0] == 7 and len(indices.unique()) == 3 and "multinomial" not in acceleration.report()


@pytest.mark.cpu_kernel
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_argmax_takes_the_first_of_equals_and_nan_above_all(dtype):
    x = torch.randn(6, 3000).round().to(dtype)
    x[1, [7, 900]], x[2], x[3] = torch.nan, -torch.inf, -0.0
    x[3, 5], x[4, [9, 20]] = 0.0, torch.tensor([-torch.nan, torch.inf], dtype=dtype)
    calls = [lambda: x.argmax(-1), lambda: x.argmax(1, True), x[0].argmax]
    with mxops.accelerate() as acceleration:
        got = [call() for call in calls]
    assert_identical(got, [call() for call in calls])
    assert acceleration.report() == {"argmax": 3}


@pytest.mark.parametrize("invert", [False, True])
def test_isin(invert):
    limits = torch.iinfo(torch.int64)
    elements = torch.cat([torch.arange(-50, 948), torch.tensor([limits.min, limits.max])]).view(2, -1)
    tested = [torch.tensor(each) for each in (3, [900, -7, 3, 3], [limits.max], [limits.min, limits.max])]
    with mxops.accelerate() as acceleration:
        got = [torch.isin(elements, each, invert=invert) for each in tested]
    assert_identical(got, [torch.isin(elements, each, invert=invert) for each in tested])
    assert acceleration.report() == {"isin": 3}
