"""MXNet's work that crosses between a GPU and the CPU, beside the same work on the CPU alone."""

import numpy as np
import pytest
import torch

import mxops.gluon_compat as mx
from mxops.gluon_compat import autograd, gluon, nd

from support import ROOT


def test_arrays_are_where_their_context_says(gpu, ctx):
    with ctx:
        x = nd.arange(6).reshape(2, 3)
    results = [
        x,
        x + 1,
        x[[1, 0]],
        x.T,
        nd.ones(2).copyto(ctx),
        x.tostype("csr").data,
        nd.random.normal(ctx=ctx),
    ]
    assert {(result.context, result._tensor.device) for result in results} == {(ctx, gpu)}
    assert x.as_in_context(mx.cpu())._tensor.is_cpu


def test_mixing_contexts_is_an_error(gpu, ctx):
    if gpu.type == "cpu":
        pytest.skip("needs a GPU")
    with pytest.raises(mx.MXNetError, match="device"):
        nd.ones(3, ctx) + nd.ones(3)


def test_augmenters_made_under_a_gpu_take_pictures_on_the_cpu(ctx):
    pytest.importorskip("PIL")
    options = dict.fromkeys(["brightness", "contrast", "saturation", "hue", "pca_noise"], 0.2)
    with ctx:
        batches = mx.image.ImageDetIter(
            batch_size=2,
            data_shape=(3, 8, 8),
            imglist=[[[2, 5, 0, 0.1, 0.1, 0.6, 0.7], name] for name in ("mode_RGB.png", "plain.bmp")],
            path_root=str(ROOT / "tests/gluon_compat/pictures"),
            rand_gray=1,
            mean=True,
            std=True,
            **options,
        )
        (batch,) = batches
    assert batch.pad == 0 and batch.data[0].context == ctx


def trained(ctx, make, hybridize, workers):
    """Batches come from the CPU, as they do in most programs."""
    random, contexts = np.random.RandomState(0), ctx if isinstance(ctx, list) else [ctx]
    data = gluon.data.ArrayDataset(random.randint(9, size=(16, 5)), random.rand(16, 3).astype("float32"))
    net = make()
    net.initialize(mx.init.Constant(0.1), contexts)
    net.hybridize(hybridize)
    trainer = gluon.Trainer(net.collect_params(), "adam")
    for x, y in gluon.data.DataLoader(data, 4, num_workers=workers, pin_memory=True):
        with autograd.record():
            pieces = zip(*(gluon.utils.split_and_load(array, contexts) for array in (x, y)))
            losses = [gluon.loss.L2Loss()(net(x), y) for x, y in pieces]
        autograd.backward(losses)
        trainer.step(4)
    return [parameter.data(contexts[0]).asnumpy().ravel() for parameter in net.collect_params().values()]


def embedding_net():
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Embedding(9, 4, sparse_grad=True), gluon.nn.Dense(3))
    return net


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("hybridize,workers", [(False, 0), (True, 1)])
def test_training_split_between_a_gpu_and_the_cpu(ctx, hybridize, workers):
    got, want = (trained(where, embedding_net, hybridize, workers) for where in ([ctx, mx.cpu(1)], mx.cpu()))
    np.testing.assert_allclose(np.concatenate(got), np.concatenate(want), 1e-4, 1e-6)


def fitted(contexts, kvstore, prefix):
    """An epoch, and one more from its checkpoint."""
    random = np.random.RandomState(0)
    batches = mx.io.NDArrayIter(random.rand(10, 4), np.arange(10) % 3, 4)
    hidden = mx.sym.FullyConnected(mx.sym.BatchNorm(mx.sym.var("data")), num_hidden=3)
    module = mx.mod.Module(mx.sym.SoftmaxOutput(hidden, name="softmax"), context=contexts)
    settings = {"kvstore": kvstore, "optimizer_params": {"learning_rate": 0.1, "momentum": 0.9}}
    module.fit(batches, batches, num_epoch=1, initializer=mx.init.Constant(0.1), **settings)
    module.save_checkpoint(prefix, 1, save_optimizer_states=True)
    module = mx.mod.Module.load(prefix, 1, load_optimizer_states=True, context=contexts)
    module.fit(batches, begin_epoch=1, num_epoch=2, **settings)
    assert {array.context for array in module.get_params()[0].values()} == {mx.cpu()}
    return module.predict(batches).asnumpy()


@pytest.mark.filterwarnings("ignore:the module already has parameters")
@pytest.mark.parametrize("kvstore", ["local", "device"])
def test_a_module_split_between_a_gpu_and_the_cpu(ctx, kvstore, tmp_path):
    got, want = (fitted([first, mx.cpu(1)], kvstore, str(tmp_path / "m")) for first in (ctx, mx.cpu()))
    np.testing.assert_allclose(got, want, 1e-4, 1e-6)


def rows_after_training(contexts, optimizer):
    net = gluon.contrib.nn.SparseEmbedding(9, 4)
    net.initialize(mx.init.One(), contexts)
    trainer = gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 0.1})
    for step in range(2):
        with autograd.record():
            results = [net(nd.array([step, 2, 2 + at], ctx)) ** 2 for at, ctx in enumerate(contexts)]
        autograd.backward(results)
        trainer.step(1)
    return net(nd.arange(9, ctx=contexts[0])).asnumpy()


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adagrad", "ftrl"])
def test_row_sparse_weights_split_between_a_gpu_and_the_cpu(ctx, optimizer):
    got, want = (rows_after_training([first, mx.cpu(1)], optimizer) for first in (ctx, mx.cpu()))
    np.testing.assert_allclose(got, want, 1e-5)
    assert (want[:4] != 1).all() and (want[4:] == 1).all()


@pytest.mark.parametrize("name", ["resnet18_v2", "mobilenetv2_0.25"])
def test_a_model_of_the_zoo_trains_on_a_gpu_and_runs_on_the_cpu(ctx, name, tmp_path):
    net, x = gluon.model_zoo.vision.get_model(name, classes=3), nd.random.normal(shape=(4, 3, 32, 32))
    net.initialize(mx.init.Xavier(), ctx)
    net.hybridize()
    before = net(x.as_in_context(ctx)).asnumpy()
    with autograd.record():
        loss = gluon.loss.SoftmaxCELoss()(net(x.as_in_context(ctx)), nd.zeros(4, ctx))
    loss.backward()
    gluon.Trainer(net.collect_params(), "nag", {"momentum": 0.9, "learning_rate": 1e-4}).step(4)
    after = net(x.as_in_context(ctx)).asnumpy()
    net.export(str(tmp_path / "net"))
    files = str(tmp_path / "net-symbol.json"), ["data"], str(tmp_path / "net-0000.params")
    np.testing.assert_allclose(
        gluon.SymbolBlock.imports(*files, ctx=mx.cpu())(x).asnumpy(), after, 1e-3, 1e-4
    )
    assert (after != before).any()


def test_what_falls_back_to_numpy_returns_to_the_gpu(gpu, ctx):
    values = np.random.RandomState(0).rand(2, 5).astype("float32")
    result = mx.np.cov(mx.np.array(values, ctx=ctx))
    assert (result.ctx, result._tensor.device) == (ctx, gpu)
    np.testing.assert_allclose(result.asnumpy(), np.cov(values), 1e-5)


def test_a_block_goes_to_torch_and_follows_it_between_devices(gpu, ctx):
    net = gluon.nn.Dense(3, in_units=2)
    net.initialize(ctx=ctx)
    want, module = net(nd.ones((1, 2), ctx)).asnumpy(), mx.to_torch(net)
    for device in gpu, "cpu", gpu:
        got = module.to(device)(torch.ones(1, 2, device=device))
        np.testing.assert_allclose(got.numpy(force=True), want, 1e-5, 1e-7)


def test_a_torch_module_follows_its_block_to_a_gpu(gpu, ctx):
    if gpu.type == "pretend":
        pytest.skip("a plain parameter cannot take a subclass as its data")
    module = torch.nn.Linear(2, 3)
    want, block = module(torch.ones(1, 2)).detach(), mx.from_torch(module)
    block.initialize(ctx=ctx)
    np.testing.assert_allclose(block(nd.ones((1, 2), ctx)).asnumpy(), want, 1e-5, 1e-7)
    assert module.weight.device == gpu
