"""Patterns match by structure, and near misses are left alone. Answers and layouts stay the plain model's."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from twins import agree, is_captured, operators_of, warmed_twins


class Weights(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.a, self.b = function, nn.Linear(16, 16), nn.Linear(16, 16)
        self.w, self.conv, self.norm = nn.Parameter(torch.randn(16)), nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16)

    def forward(self, x):
        return self.function(self, x)


def turned(x, at=8):
    return torch.cat([-x[..., at:], x[..., :at]], -1)


def written_through_a_view(m, x):
    y = m.conv(x)
    y.view(len(y), -1)[:, ::2] = 0
    return y


def written_after_a_copy(m, x):
    y = m.conv(x)
    return y.contiguous(memory_format=torch.channels_last).zero_(), y + 1


def input_written_after_the_product(m, x):
    y = m.a(x)
    x.zero_()
    return y.relu()


def seen_before_and_after_a_write(m, x):
    y = m.a(x)
    before = y[0]
    return y.relu_(), before + 0


def cubic(x, factor=0.044715):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + factor * x**3)))


# What each is to be left with, where that is the point.
CASES = {
    "gate": (lambda m, x: F.silu(m.a(x)) * m.b(x), {"_linears": 1}),
    "shared input": (lambda m, x: (m.a(x), m.b(x)), {"_linears": 1}),
    "residual and activation": (lambda m, x: (x + m.a(x)).relu(), {"_linears": 1}),
    "bias apart": (lambda m, x: x @ m.a.weight.t() + m.w, {"_linears": 1}),
    "spelled-out gelu": (lambda m, x: cubic(m.a(x)), {"_linears": 1}),
    "quick gelu": (lambda m, x: x * torch.sigmoid(1.702 * x), {"_pointwise": 1}),
    "rms norm": (
        lambda m, x: m.w * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)),
        {"_normalize": 1},
    ),
    "layer norm": (
        lambda m, x: (c := x - x.mean(-1, True)) / torch.sqrt((c * c).mean(-1, True) + 1e-5) * m.w + m.a.bias,
        {"_normalize": 1},
    ),
    "rotary": (lambda m, x: x * x.cos() + turned(x) * x.sin(), {"_rotate": 1, "cos": 1, "sin": 1}),
    "attention": (
        lambda m, x: ((x @ x.mT / 4).softmax(-1) @ x).transpose(1, 2).contiguous(),
        {"_attend": 1, "contiguous": 1},
    ),
    "activation, then residual": (lambda m, x: x + m.a(x).relu(), None),
    "a product used twice": (lambda m, x: ((y := m.a(x)).relu(), y + y), None),
    "a residual that broadcasts": (lambda m, x: m.a(x) + x[:1], None),
    "a scaled residual": (lambda m, x: torch.add(m.a(x), x, alpha=2), None),
    "a gate on another input": (lambda m, x: F.silu(m.a(x)) * m.b(-x), None),
    "nearly gelu": (lambda m, x: cubic(x, 0.05), None),
    "nearly relu6": (lambda m, x: m.a(x * 9).clamp(0, 5), None),
    "rms along another axis": (lambda m, x: x * torch.rsqrt(x.pow(2).mean(-2, keepdim=True) + 1e-6), None),
    "rms of something else": (
        lambda m, x: x * torch.rsqrt((x + 1).pow(2).mean(-1, keepdim=True) + 1e-6),
        None,
    ),
    "uneven halves": (lambda m, x: x * x.cos() + turned(x, 5) * x.sin(), None),
    "softmax over queries": (lambda m, x: (x @ x.mT).softmax(-2) @ x, None),
    "weights returned": (lambda m, x: ((w := (x @ x.mT).softmax(-1)) @ x, w), None),
    "keys that broadcast": (lambda m, x: F.scaled_dot_product_attention(x, x[:1], x[:1]), None),
    "a mask that widens": (lambda m, x: (x[:1] @ x[:1].mT + x[..., :1]).softmax(-1) @ x[:1], None),
    "a permuted input": (lambda m, x: x.mT.contiguous().mT + m.a(x), None),
    "a view of a convolution": (lambda m, x: m.norm(m.conv(x)).view(len(x), -1), None),
    "a slice of a convolution": (lambda m, x: m.conv(x).relu()[:, 1::2].mT, None),
    "pieces of a convolution": (lambda m, x: m.conv(x).chunk(2, 1), None),
    "strides of a convolution": (lambda m, x: m.conv(x).as_strided((4, 4), (3, 1)), None),
    "arithmetic on sizes": (lambda m, x: m.a(x)[:, :, : (x.size(0) - 9) % 4 + 1] * x.size(0) ** -0.5, None),
    **{
        each.__name__: (each, None)
        for each in (
            written_through_a_view,
            written_after_a_copy,
            input_written_after_the_product,
            seen_before_and_after_a_write,
        )
    },
}


@pytest.mark.parametrize("case", CASES)
def test_patterns(case):
    function, left = CASES[case]
    fast, plain = warmed_twins(lambda: Weights(function))
    for batch in (2, 5):
        agree(fast, plain, torch.randn(batch, 3, 7, 16))
    assert is_captured(fast) and left in (None, operators_of(fast))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16], ids=str)
def test_other_dtypes(dtype):
    def function(m, x):
        normed = m.w * (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)
        return F.scaled_dot_product_attention(m.a(normed), x, x), m.conv(x).relu(), m.b(x) + x.double()

    fast, plain = warmed_twins(lambda: Weights(function).to(dtype))
    agree(fast, plain, torch.randn(2, 3, 7, 16).to(dtype), tolerance=1e-6 + 8 * torch.finfo(dtype).eps)
    assert is_captured(fast)


@torch.no_grad()
def test_a_write_to_an_input_is_counted():
    fast, _ = warmed_twins(lambda: Weights(input_written_after_the_product))
    fast(x := torch.ones(2, 16))
    assert x._version == 1 and is_captured(fast)
