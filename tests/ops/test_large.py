"""Tensors with more than 2^31 elements. Each test holds up to 13 GB."""

import os

import pytest
import torch

import mxops

N = 2**31 + 1024
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 20e9, reason="needs 20 GB"),
]


@pytest.fixture(scope="module")
def x():
    zeros = mxops.broadcast_add(
        torch.zeros(N // 1024, 1, dtype=torch.bfloat16), torch.zeros(1024, dtype=torch.bfloat16)
    )
    zeros[-1, -2:] = torch.tensor([60.0, 59.0])
    return zeros.view(-1)


def test_topk(x):
    assert mxops.topk(x, 3).indices.tolist() == [N - 2, N - 1, 0]


@pytest.mark.parametrize("shape", [(N,), (-1, 1024)], ids=str)
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(x, shape, name):
    y = getattr(mxops, f"fast_{name}")(x.view(shape))
    torch.testing.assert_close(y.view(-1)[-2:], getattr(torch, name)(x[-2:], 0))


def test_exp(x):
    torch.testing.assert_close(mxops.fast_exp(x)[-3:], x[-3:].exp())


def test_dropout(x):
    y = mxops.dropout(x, 1e-12)
    assert y[-3:].tolist() == [0, 60, 59]


@pytest.mark.parametrize("name", [name for name in mxops.__all__ if name.startswith("broadcast")])
def test_broadcast(x, name):
    operator, pairs, row = getattr(mxops, name), x.view(-1, 2), torch.tensor([1, 2], dtype=x.dtype)
    assert torch.equal(operator(pairs, row)[-2:], operator(pairs[-2:], row))


def test_two_bit(x):
    packed = mxops.quantize_2bit(x, mxops.broadcast_sub(x, x), 0.5)
    assert len(packed) == N // 4 and packed[-2:].tolist() == [0, 0b1111]
    assert mxops.dequantize_2bit(packed, N, 0.5)[-3:].tolist() == [0, 0.5, 0.5]


def test_sparse(x):
    indices = torch.tensor([0, 2], dtype=torch.int32), torch.tensor([N // 2 - 1, 0], dtype=torch.int32)
    assert mxops.csr_dot(*indices, torch.ones(2, dtype=x.dtype), N // 2, x.view(-1, 2)).tolist() == [[60, 59]]
