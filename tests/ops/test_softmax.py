import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mxops

from support import (
    RTOL,
    assert_near,
    at_each_thread_count,
    each_float,
    floats,
    on_other_device,
    shapes,
    tensors,
)

pytestmark = pytest.mark.kernel
each_form = pytest.mark.parametrize("log", [False, True], ids=["plain", "log"])


def function(log):
    return mxops.fast_log_softmax if log else mxops.fast_softmax


def past_length(x, dim, length):
    if length is None:
        return torch.zeros(x.shape, dtype=torch.bool)
    return (torch.arange(x.shape[dim]) >= length[..., None]).movedim(-1, dim)


def reference(x, dim, temperature, length, log):
    past = past_length(x, dim, length)
    x = x.double().masked_fill(past, -math.inf)
    if x.numel():
        x = (x - x.amax(dim, keepdim=True)) / temperature
    return (x.log_softmax(dim) if log else x.softmax(dim)).masked_fill(past, -math.inf if log else 0)


def assert_gradient(got, y, head, dim, temperature, length, log):
    """Against float64 from the same rounded result, with the error that summing the terms allows."""
    past = past_length(y, dim, length)
    y, head = y.detach().double(), head.double().masked_fill(past, 0)
    terms, weight = (head, y.exp()) if log else (head * y, y)
    want = (terms - weight * terms.sum(dim, keepdim=True)).masked_fill(past, 0) / temperature
    size = (terms.abs() + weight * terms.abs().sum(dim, keepdim=True)) / temperature
    assert_near(
        got, want, RTOL[torch.promote_types(got.dtype, torch.float32)] * size.max() if size.numel() else 0
    )


@st.composite
def problems(draw, special):
    shape = draw(shapes(min_rank=1))
    dim = draw(st.integers(-len(shape), len(shape) - 1))
    x, length = draw(tensors(shape, draw(floats), special)), None
    if draw(st.booleans()):
        rows = x.movedim(dim, -1).shape[:-1]
        length = draw(tensors(rows, draw(st.sampled_from([torch.int32, torch.int64])), scale=shape[dim] + 1))
    return x, dim, draw(st.sampled_from([1.0, 1.0, 2.0, 7.3])), length


@each_form
@given(problem=problems(special=True))
def test_values(problem, log):
    got = function(log)(*problem)
    assert got.dtype == problem[0].dtype and got.is_contiguous()
    want = reference(*problem, log)
    # A difference of two huge inputs overflows before the temperature can shrink it, as it does in torch.
    overflowed = got.isinf() & (want < -torch.finfo(got.dtype).max / 8)
    assert_near(got, want.masked_fill(overflowed, -math.inf), RTOL[got.dtype] * log)


@each_form
@given(problem=problems(special=False), data=st.data())
def test_gradient(problem, log, data):
    x, *options = problem
    head = data.draw(tensors(x.shape, x.dtype, special=False))
    head = head.masked_fill(past_length(x, options[0], options[2]), math.nan)
    y = function(log)(x.requires_grad_(), *options)
    assert_gradient(torch.autograd.grad(y, x, head)[0], y, head, *options, log)


@each_form
@each_float
@pytest.mark.parametrize(
    "shape,dim",
    [
        ((1, 70_001), 1),
        ((5, 9000), 1),
        ((70, 4096), 1),
        ((16, 9001), 1),
        ((999, 75), 1),
        ((9001, 10), 1),
        ((20_003, 3), 1),
        ((3, 21, 999), 1),
        ((30_000, 3), 0),
        ((2, 700, 300), 1),
    ],
    ids=str,
)
def test_each_way_of_splitting_the_work(shape, dim, dtype, log):
    x, head = (torch.randn(shape) * 3).to(dtype), torch.randn(shape).to(dtype)
    x.narrow(dim, 0, shape[dim] // 2)[..., 1:] = -math.inf  # whole chunks with nothing in them
    x.requires_grad_()
    for length in (None, torch.randint(shape[dim] // 2 + 1, shape[dim] + 2, x.sum(dim).shape)):
        y = at_each_thread_count(lambda length=length: function(log)(x, dim, 2.0, length))
        assert_near(y, reference(x, dim, 2.0, length, log), RTOL[dtype] * log)
        grad = at_each_thread_count(lambda y=y: torch.autograd.grad(y, x, head, retain_graph=True)[0])
        assert_gradient(grad, y, head, dim, 2.0, length, log)


@each_form
@pytest.mark.parametrize("n", [3, 100, 300, 9000])
@pytest.mark.parametrize("dim", [0, 1])
def test_special_rows_on_every_path(n, dim, log):
    x = torch.randn(7, n)
    x[0], x[1, -1], x[2, 0], x[3, 1:], x[4] = -math.inf, math.nan, math.inf, -math.inf, torch.finfo().min
    x[5], x[5, 0] = -math.inf, math.nan
    x = x.repeat(1 + 20_000 // x.numel() * 2, 1) if n < 9000 else x.repeat(4, 1)
    x = x if dim else x.t().contiguous()
    assert_near(function(log)(x, dim), reference(x, dim, 1.0, None, log), 4e-6 * log)


def test_error_and_bias_meet_the_contract():
    x = 3 * torch.randn(4096, 1024)
    error = mxops.fast_softmax(x).double() / x.double().softmax(-1) - 1
    assert error.abs().max() <= 2.5e-6
    assert error.mean().abs() <= 3e-8


def test_extreme_temperatures():
    x = torch.tensor([1.0, 3.0, -math.inf, 3.0])
    assert mxops.fast_softmax(x, 0, 1e-300).tolist() == [0, 0.5, 0, 0.5]
    assert_near(mxops.fast_softmax(x, 0, 1e300), torch.tensor([1, 1, 0, 1]) / 3)


def test_zero_dimensional():
    x = torch.tensor(5.0)
    assert mxops.fast_softmax(x) == 1 and mxops.fast_log_softmax(x, 0) == 0
    assert mxops.fast_softmax(x, length=torch.tensor(0)) == 0


@each_form
@given(problem=problems(special=False))
def test_composite(problem, log):
    op = torch.ops.mxops.fast_log_softmax if log else torch.ops.mxops.fast_softmax
    y = on_other_device(op, *problem)
    assert_near(y, reference(*problem, log), RTOL[y.dtype] * log, slack=2)
    head = torch.randn_like(y)
    grad = on_other_device(torch.ops.mxops._softmax_backward, head, y, *problem[1:], log)
    assert_gradient(grad, y, head, *problem[1:], log)


@pytest.mark.parametrize(
    "dtype,lowest", [(torch.float32, -102), (torch.bfloat16, -91), (torch.float64, -743)]
)
@pytest.mark.parametrize("shape", [(5, 9, 1), (20, 300, 1), (1, 70_000, 1), (1, 9, 40), (1, 9000, 3)])
def test_subnormal_probabilities_are_kept(dtype, lowest, shape):
    x = torch.linspace(lowest, lowest + 20, shape[1])[:, None].expand(shape).to(dtype).contiguous()
    x[:, -1], x[:, 1] = 0, -math.inf
    got, info = mxops.fast_softmax(x, 1), torch.finfo(dtype)
    torch.testing.assert_close(got, x.softmax(1), rtol=4 * info.eps, atol=info.tiny * info.eps)
    assert torch.equal(got > 0, x.isfinite())


@pytest.mark.parametrize("name", ["fast_softmax", "fast_log_softmax"])
@pytest.mark.parametrize("temperature", [1e-3, 1e-60, 1e30])
def test_other_devices_take_any_temperature(name, temperature):
    x = torch.tensor([[3e36, 0.0, -math.inf], [-3e38, -1e38, -2e38]])
    got = on_other_device(getattr(torch.ops.mxops, name), x, -1, temperature, None)
    torch.testing.assert_close(got, getattr(mxops, name)(x, -1, temperature))
