"""Inference of a hybridized block, through the executor of mxops.hybridize."""

import numpy as np
import pytest
import torch

import mxops.gluon_compat as mx
from mxops.gluon_compat import gluon

nn = gluon.nn


def fused_in(call):
    with torch.profiler.profile() as profile:
        call()
    return {event.name for event in profile.events()} & {"mxops::_convolve", "mxops::_linears"}


def network(*more):
    net = nn.HybridSequential()
    net.add(nn.Conv2D(16, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Dense(40), *more)
    net.initialize(mx.init.Xavier())
    return net


def test_static_alloc_runs_in_bulk_and_sees_new_weights():
    net, x = network(nn.Dropout(0.5)), mx.nd.random.normal(shape=(2, 3, 12, 12))
    net(x)
    for _ in range(2):
        with mx.autograd.record():
            net(x).backward()
        gluon.Trainer(net.collect_params(), "sgd").step(2)
        net.hybridize(False, clear=False)
        wanted = net(x).asnumpy()
        net.hybridize(static_alloc=True)
        results = [net(x) for _ in range(3)]
        assert fused_in(lambda: net(x)) == {"mxops::_convolve", "mxops::_linears"}
        np.testing.assert_allclose(results[-1].asnumpy(), wanted, atol=1e-4)
    net[4].weight.data()[:], net[4].bias.data()[:] = 0, 7
    assert (net(x).asnumpy() == 7).all()
    with mx.autograd.train_mode():
        assert not fused_in(lambda: net(x))


def test_a_small_graph_waits_unless_bulk_is_asked_for():
    net, x = network(), mx.nd.ones((2, 3, 12, 12))
    net.hybridize()
    assert not fused_in(lambda: [net(x) for _ in range(5)])
    with mx.engine.bulk(16):
        assert fused_in(lambda: net(x))


def test_a_busy_graph_needs_no_asking():
    net, x = network(), mx.nd.ones((1, 3, 300, 300))
    net.hybridize()
    assert not fused_in(lambda: net(x)) and fused_in(lambda: [net(x) for _ in range(9)])


@pytest.mark.parametrize(
    "layer",
    [lambda F, x: F.contrib.boolean_mask(x, F.sum(x, axis=1) > 0), lambda F, x: x + F.random.normal_like(x)],
)
def test_values_and_draws_are_not_frozen(layer):
    results = []
    for is_static in (False, True):
        net = nn.HybridLambda(layer)
        net.hybridize(static_alloc=is_static)
        mx.random.seed(0)
        results.append([net(mx.nd.array([[sign], [1]])).asnumpy().tolist() for sign in (1, 1, 1, -1)])
    assert results[0] == results[1]
