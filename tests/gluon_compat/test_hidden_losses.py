"""Losses behind a stopped gradient, where MXNet cannot be asked. `cases/loss_heads.py` has its answers."""

import pytest
import torch

from mxops.gluon_compat import autograd, gluon, nd, to_torch


def stopped(F, x):
    return F.BlockGrad(F.MakeLoss(x * x))


@pytest.mark.parametrize("way", ["graph", "compiled", "eager"])
def test_torch_reaches_the_loss_of_a_block(way):
    block = gluon.nn.Lambda(lambda x: stopped(nd, x)) if way == "eager" else gluon.nn.HybridLambda(stopped)
    module, x = to_torch(block), torch.tensor([1.0, 2.0], requires_grad=True)
    if way == "compiled":
        module = torch.compile(module, backend="aot_eager", fullgraph=True)
    result = module(x)
    result.backward(torch.full((2,), 9.0))
    assert (result.tolist(), x.grad.tolist()) == ([1, 4], [2, 4])


@pytest.mark.parametrize("name", ["MakeLoss", "make_loss"])
def test_torchs_weight_on_a_loss_is_followed(name):
    module = to_torch(gluon.nn.HybridLambda(lambda F, x: getattr(F, name)(x * x)))
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    (3 * module(x).mean()).backward()
    assert x.grad.tolist() == [3, 6]


def test_a_loss_counts_once_in_each_backward_that_depends_on_it():
    x = nd.array([1, 2])
    x.attach_grad("add")
    with autograd.record():
        hidden, unrelated = stopped(nd, x), x * 100
        result = hidden + hidden
    unrelated.backward()
    assert x.grad.asnumpy().tolist() == [100, 100]
    result.backward(retain_graph=True)
    autograd.backward([result, hidden])
    assert x.grad.asnumpy().tolist() == [104, 108]
