import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mxops

from support import (
    assert_near,
    assert_same_layout,
    at_each_thread_count,
    floats,
    on_other_device,
    shapes,
    tensors,
)

pytestmark = pytest.mark.kernel


@given(data=st.data(), shape=shapes(), dtype=floats, scale=st.sampled_from([0.01, 3, 60]))
def test_values_and_layout(data, shape, dtype, scale):
    x = data.draw(tensors(shape, dtype, scale=scale))
    got = mxops.fast_exp(x)
    assert got.dtype == dtype
    assert_near(got, x.double().exp())
    assert_same_layout(got, torch.empty_like(x))
    assert_near(on_other_device(torch.ops.mxops.fast_exp, x), x.double().exp())


@pytest.mark.parametrize("dtype,rtol", [(torch.float32, 3e-7), (torch.float64, 7e-16)], ids=str)
def test_whole_range_with_subnormal_results(dtype, rtol):
    info = torch.finfo(dtype)
    least = info.tiny * info.eps
    x = torch.linspace(math.log(least) - 2, math.log(info.max) - 1e-4, 1_000_003, dtype=dtype)
    got = at_each_thread_count(lambda: mxops.fast_exp(x))
    torch.testing.assert_close(got.double(), x.double().exp(), rtol=rtol, atol=least)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_half_precision_input(dtype):
    x = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    assert_near(mxops.fast_exp(x), x.double().exp())
