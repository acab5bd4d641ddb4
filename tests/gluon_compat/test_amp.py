"""Mixed precision. Real MXNet cannot run it on this kind of CPU, so float32 is the oracle."""

import threading

import numpy as np
import pytest
import torch

import mxops.gluon_compat as mx
from mxops.gluon_compat import autograd, gluon, nd
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat.contrib import amp

DTYPES = ["float16", "bfloat16"]


@pytest.fixture(autouse=True)
def switched_off_afterwards(monkeypatch):
    monkeypatch.setattr(amp.amp, "_amp_initialized", False)
    monkeypatch.setattr(type(modes), "precision", None)


def network(hybrid=False, contexts=None):
    mx.random.seed(0)
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Conv2D(4, 3), gluon.nn.BatchNorm(), gluon.nn.PReLU(), gluon.nn.MaxPool2D())
    net.add(gluon.nn.Dense(8), gluon.nn.LayerNorm(), gluon.nn.Dense(3))
    net.initialize(mx.init.Xavier(), contexts)
    net.hybridize(hybrid)
    x = nd.random.normal(shape=(8, 2, 6, 6))
    net(x)
    return net, x, nd.arange(8) % 3


def train(net, trainer, x, y, steps):
    losses = []
    for _ in range(steps):
        with autograd.record():
            loss = gluon.loss.SoftmaxCELoss()(net(x), y)
            with amp.scale_loss(loss, trainer) as scaled:
                autograd.backward(scaled)
        trainer.step(len(x))
        losses.append(loss.mean().asscalar())
    return losses


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_training_is_narrow_and_converges(dtype, hybrid):
    net, x, y = network(hybrid)
    exact = net(x)
    amp.init(dtype)
    assert net(x).handle.dtype == getattr(torch, dtype) and nd.softmax(net(x)).dtype == np.float32
    np.testing.assert_allclose(net(x).astype("float32").asnumpy(), exact.asnumpy(), atol=0.1)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
    amp.init_trainer(trainer)
    losses = train(net, trainer, x, y, 40)
    assert losses[-1] < losses[0] / 5
    assert {p.data().dtype for p in net.collect_params().values()} == {np.float32}


@pytest.mark.parametrize("contexts", [[mx.cpu()], [mx.cpu(0), mx.cpu(1)]])
def test_an_overflow_skips_the_step_and_halves_the_scale(contexts):
    net = gluon.nn.Dense(1, in_units=1, use_bias=False)
    net.initialize("ones", contexts)
    amp.init("bfloat16")
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1})
    amp.init_trainer(trainer)
    for value, unscales, weight, scale in (
        (np.inf, False, 1, 2**15),
        (np.nan, True, 1, 2**14),
        (2, True, -1, 2**14),
    ):
        with (
            autograd.record(),
            amp.scale_loss([net(nd.full((1, 1), value, c)) for c in contexts], trainer) as scaled,
        ):
            autograd.backward(scaled)
        if unscales:
            amp.unscale(trainer)
            np.testing.assert_equal(net.weight.list_grad()[0].asscalar(), value)
        trainer.step(len(contexts))
        assert (net.weight.list_data()[-1].asscalar(), trainer._amp_loss_scaler.loss_scale) == (weight, scale)


def test_the_rules_hold_in_threads_and_leave_indices_and_updates_alone():
    amp.init("float16", conditional_fp32_ops=[("Activation", "act_type", ["tanh"])], fp32_ops=["relu"])
    half, seen = nd.ones((2, 2), dtype="float16"), []
    thread = threading.Thread(target=lambda: seen.append((half + nd.ones((2, 2))).dtype))
    thread.start()
    thread.join()
    seen += [nd.Activation(half, "tanh").dtype, nd.relu(half).dtype, nd.Activation(half, "relu").dtype]
    seen += [
        nd.take(half, nd.zeros(1)).dtype,
        nd.mp_sgd_update(half, half, nd.ones((2, 2)), lr=1, out=half).dtype,
    ]
    assert seen == [np.float32] * 3 + [np.float16] * 3


@pytest.mark.parametrize("narrow_weights", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_converted_blocks_and_models_give_nearly_the_same(dtype, narrow_weights, tmp_path):
    net, x, _ = network(True)
    block = amp.convert_hybrid_block(net, dtype, cast_optional_params=narrow_weights)
    assert block(x).handle.dtype == getattr(torch, dtype)
    np.testing.assert_allclose(block(x).astype("float32").asnumpy(), net(x).asnumpy(), atol=0.1)
    narrow = [name for name, p in block.collect_params().items() if p.data().dtype != np.float32]
    assert len(narrow) == 6 * narrow_weights and not any("norm" in name for name in narrow)
    net.export(tmp_path / "net")
    loaded = mx.model.load_checkpoint(str(tmp_path / "net"), 0)
    symbol, arguments, states = amp.convert_model(*loaded, dtype, cast_optional_params=narrow_weights)
    result = symbol.bind(mx.cpu(), arguments | {"data": x}, aux_states=states).forward()[0]
    assert torch.equal(result.handle, block(x).handle)
    module = mx.mod.Module(symbol, label_names=None)
    module.bind([("data", x.shape)], for_training=False)
    module.set_params(arguments, states)
    module.forward(mx.io.DataBatch([x]))
    assert torch.equal(module.get_outputs()[0].handle, result.handle)


def test_a_bucketing_module_is_converted():
    def generate(key):
        return mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc"), ["data"], None

    module = mx.mod.BucketingModule(generate, 3)
    module.bind([("data", (1, 3))])
    module.init_params()
    converted = amp.convert_bucketing_module(module)
    converted.bind([("data", (1, 3))], for_training=False)
    converted.forward(mx.io.DataBatch([nd.ones((1, 3))], bucket_key=3, provide_data=[("data", (1, 3))]))
    assert converted.get_outputs()[0].dtype == np.float16


def test_mistakes_are_named():
    x, trainer = mx.sym.var("x"), gluon.Trainer([], "sgd", update_on_kvstore=True)
    for call, words in [
        (lambda: amp.init("int8"), "float16 or bfloat16"),
        (lambda: amp.init_trainer(trainer), r"amp\.init\(\)"),
        (lambda: amp.convert_symbol(x, fp32_ops=["nothing"]), "nothing"),
        (lambda: amp.convert_symbol(x, target_dtype_ops=["relu"], fp32_ops=["relu"]), "two lists"),
    ]:
        with pytest.raises(AssertionError, match=words):
            call()
    amp.init()
    with pytest.raises(ValueError, match="update_on_kvstore"):
        amp.init_trainer(trainer)
    assert "softmax" in amp.list_fp32_ops("float16") and "dot" in amp.list_widest_type_cast("float16")
