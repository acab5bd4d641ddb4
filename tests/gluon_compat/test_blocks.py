"""Blocks, parameters, losses and initializers, where MXNet has no answer to compare with."""

import copy
import logging
import pickle

import numpy as np
import pytest

import mxops.gluon_compat as mx
from mxops.gluon_compat import autograd, gluon, nd
from mxops.gluon_compat.gluon import nn


def network(hybrid=False):
    net = nn.HybridSequential()
    net.add(nn.Dense(4), nn.BatchNorm(), nn.Dense(1))
    net.hybridize(hybrid)
    return net


def train(net, trainer, dtype="float32", contexts=None, steps=1):
    """Returns the last loss."""
    x = nd.array(np.random.RandomState(0).randn(8, 3)).astype(dtype)
    for _ in range(steps):
        with autograd.record():
            parts = gluon.utils.split_and_load(x, contexts or [mx.cpu()])
            losses = [gluon.loss.L2Loss()(net(part), part[:, 0]) for part in parts]
        autograd.backward(losses)
        trainer.step(8)
    assert losses[0].dtype == x.dtype
    return losses[0].astype("float32").mean().asscalar()


def test_star_import_gives_the_submodules():
    names = {}
    exec("from mxops.gluon_compat.gluon import *", names)
    assert {"nn", "rnn", "data", "loss", "utils", "contrib", "Trainer", "Block", "Parameter"} <= names.keys()


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@pytest.mark.parametrize("when", ["new", "deferred", "trained"])
@pytest.mark.parametrize("count", [1, 2])
def test_training_goes_on_after_cast(hybrid, dtype, when, count):
    mx.random.seed(0)
    net, contexts = network(hybrid), [mx.cpu(index) for index in range(count)]
    if when == "new":
        net.cast(dtype)
    net.initialize(ctx=contexts)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.02, "momentum": 0.5})
    if when == "trained":
        train(net, trainer, contexts=contexts)
    net.cast(dtype)
    assert train(net, trainer, dtype, contexts) > train(net, trainer, dtype, contexts, steps=10)


def test_unknown_dtype_leaves_a_parameter_as_it_was():
    parameter = gluon.Parameter("w")
    with pytest.raises(mx.MXNetError, match="dtypes"):
        parameter.cast("float8")
    assert parameter.dtype == np.float32


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_copy_of_a_model_trains_on_its_own(hybrid, duplicate):
    net = network(hybrid)
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    train(net, trainer)
    twin, before = duplicate(net), net[0].weight.data().asnumpy()
    loss = train(twin, gluon.Trainer(twin.collect_params(), "sgd"), steps=2)
    np.testing.assert_array_equal(net[0].weight.data().asnumpy(), before)
    assert train(net, trainer, steps=2) == loss


def test_constant_can_be_pickled_before_it_is_initialized():
    constant = pickle.loads(pickle.dumps(gluon.Constant("c", [1, 2])))
    constant.initialize()
    assert constant.data().asnumpy().tolist() == [1, 2]


def test_hybridized_block_sees_new_values_and_contexts():
    layer = nn.Dense(1, use_bias=False)
    layer.initialize("ones")
    layer.hybridize()
    assert layer(nd.ones((1, 2))).asscalar() == 2
    layer.initialize(mx.init.Constant(2), force_reinit=True)
    layer.collect_params().reset_ctx(mx.cpu(1))
    assert layer(nd.ones((1, 2), mx.cpu(1))).asscalar() == 4
    with pytest.raises(RuntimeError, match=r"not initialized on context cpu\(0\)"):
        layer(nd.ones((1, 2)))


def test_failed_inference_can_be_tried_again():
    layer = nn.Conv2D(1, 1)
    layer.initialize()
    layer.hybridize()
    with pytest.raises(ValueError, match="deferred shapes"):
        layer(nd.ones((1, 2)))
    assert layer(nd.ones((1, 2, 3, 3))).shape == (1, 1, 3, 3)


def test_hook_may_detach_itself():
    block, calls = nn.Flatten(), []
    handle = block.register_forward_hook(lambda *_: calls.append(handle.detach()))
    block(nd.ones(1)), block(nd.ones(1))
    assert len(calls) == 1


def test_op_hook_gets_the_arrays():
    block, seen = nn.Activation("relu"), []
    block.hybridize()
    block.register_op_hook(lambda name, op, array: seen.append(array.asnumpy().tolist()), monitor_all=True)
    block(nd.array([-1, 1]))
    assert seen == [[-1, 1], [0, 1]]


def test_graph_backends_are_refused():
    with pytest.raises(NotImplementedError, match="TensorRT"):
        nn.Flatten().optimize_for(nd.ones(1), backend="TensorRT")


def test_mistakes_that_do_not_raise_warn():
    net = network(hybrid=True)
    net.initialize()
    net.params.get("unused", shape=1)
    with pytest.warns(UserWarning, match="does not use .*unused"):
        net(nd.ones((1, 2)))
    with pytest.warns(UserWarning, match="force_reinit"):
        net[0].initialize()
    net.layers = [{"a": nn.Dense(1)}]
    with pytest.warns(UserWarning, match="layers holds blocks"):
        net.collect_params()


def test_initializers_that_choose_by_name_work_on_blocks():
    layer = nn.Dense(1, in_units=1, bias_initializer="ones", prefix="fc_")
    layer.initialize(mx.init.Mixed(["fc_w", ".*"], [mx.init.Constant(3), mx.init.Zero()]))
    assert layer(nd.ones((1, 1))).asscalar() == 4
    layer.initialize(mx.init.Load({"fc_weight": nd.full((1, 1), 6)}), force_reinit=True)
    assert layer(nd.ones((1, 1))).asscalar() == 7


@pytest.mark.parametrize("name", ["uniform", "normal", "xavier", "msraprelu", "orthogonal"])
def test_initializer_follows_the_seed(name):
    def draw(seed):
        mx.random.seed(seed)
        parameter = gluon.Parameter("w", shape=(3, 3), init=name)
        parameter.initialize()
        return parameter.data().asnumpy().tolist()

    assert draw(1) == draw(1) != draw(2)


def test_verbose_initialization_logs(caplog):
    with caplog.at_level(logging.INFO):
        nn.Dense(1, in_units=4, use_bias=False, prefix="fc_").initialize(mx.init.Constant(2), verbose=True)
    assert "fc_weight" in caplog.text and caplog.text.rstrip().endswith("2.0")


def test_full_poisson_loss_takes_a_count_of_zero():
    assert gluon.loss.PoissonNLLLoss(compute_full=True)(nd.zeros(2), nd.array([0, 1])).asscalar() == 1


def test_metric_learning_loss_can_be_hybridized():
    loss, x, y = gluon.loss.SDMLLoss(), nd.random.normal(shape=(3, 2)), nd.random.normal(shape=(3, 2))
    want = loss(x, y).asnumpy()
    loss.hybridize()
    np.testing.assert_allclose(loss(x, y).asnumpy(), want, rtol=1e-5)


@pytest.mark.parametrize("dtype,size", [("float16", 1000.0), ("float64", 1e100)])
def test_global_norm_does_not_overflow(dtype, size):
    arrays = [nd.array([3 * size], dtype=dtype), nd.array([4 * size], dtype=dtype)]
    assert gluon.utils.clip_global_norm(arrays, 5) == pytest.approx(5 * size)
    assert [array.asscalar() for array in arrays] == pytest.approx([3, 4], rel=1e-3)


def test_a_custom_derivative_is_not_silently_lost_to_hybridize():
    class Straight(mx.autograd.Function):
        def forward(self, x):
            return x.sign()

    block = mx.gluon.nn.HybridLambda(lambda F, x: Straight()(x))
    block.hybridize()
    with mx.autograd.record(), pytest.raises(mx.MXNetError, match="Straight .* without hybridize"):
        block(mx.nd.ones(2))


@pytest.mark.parametrize("hybrid", [False, True])
def test_prelu_slope_has_its_true_gradient_inside_a_graph(hybrid):
    net = nn.HybridSequential()
    net.add(nn.HybridLambda(lambda F, x: x * 2), nn.PReLU(), nn.HybridLambda(lambda F, x: x + 1))
    net.initialize()
    net.hybridize(hybrid)
    with autograd.record():
        y = net(nd.array([[-1, 3], [-2, 5]]))
    y.backward()
    assert net[1].alpha.grad().asscalar() == -6
