from functools import partial

import pytest
import torch
import torch.nn.functional as F

import mxops

from support import assert_near, assert_same_layout, special_values, with_layout

FUNCTIONS = {
    "sqrt": torch.sqrt,
    "tanh": torch.tanh,
    "gelu": F.gelu,
    "gelu tanh": partial(F.gelu, approximate="tanh"),
}


@pytest.mark.cpu_kernel
@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("layout", ["unaligned", "permuted"])
def test_values_gradients_and_layout(name, dtype, layout, always):
    x = torch.stack([torch.linspace(-12, 12, 9001), torch.logspace(-30, 4, 9001), torch.randn(9001)]).to(
        dtype
    )
    special = [value for value in special_values(dtype) if abs(value) != torch.finfo(dtype).max]
    x[2, : len(special)] = torch.tensor(special, dtype=dtype)
    x = with_layout(x, layout).requires_grad_()
    function, wide, grad = FUNCTIONS[name], x.detach().double().requires_grad_(), torch.rand_like(x)
    with mxops.accelerate() as acceleration:
        got = function(x)
        gradient = torch.autograd.grad(got, x, grad)[0]
    assert acceleration.report()[name.split()[0]] == 1
    assert ("gelu backward" in acceleration.report()) == ("gelu" in name)
    want = function(wide)
    assert_near(got, want, atol=1e-12 if "gelu" in name else 0)
    assert_same_layout(got, function(x))
    if "gelu" in name:
        assert_near(gradient, torch.autograd.grad(want, wide, grad.double())[0], atol=2e-7)
