"""torch modules as Gluon blocks."""

import copy
import warnings

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import mxops.gluon_compat as mx
from mxops.gluon_compat import autograd, from_torch, gluon, nd, to_torch
from mxops.gluon_compat.gluon import nn


def array(tensor):
    return nd.NDArray(tensor.detach().clone())


def middle():
    return torch.nn.Sequential(torch.nn.ReLU(inplace=True), torch.nn.Linear(4, 5), torch.nn.BatchNorm1d(5))


def mixed(module, kind="hybridized"):
    net = nn.Sequential() if kind == "plain" else nn.HybridSequential()
    net.add(nn.Dense(4), from_torch(module), nn.Dense(2))
    net.initialize(mx.init.Xavier())
    if kind == "hybridized":
        net.hybridize()
    return net


def linear_like(dense):
    layer = torch.nn.Linear(*dense.weight.shape[::-1])
    layer.load_state_dict({"weight": dense.weight.data().handle, "bias": dense.bias.data().handle})
    return layer


@pytest.mark.parametrize("kind", ["plain", "hybrid", "hybridized"])
def test_training_matches_torch(kind):
    module, x, target = middle(), torch.randn(6, 3), torch.randn(6, 2)
    twin = copy.deepcopy(module)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        net = mixed(module, kind)
        net(array(x))
    assert_close(module.state_dict(), twin.state_dict())
    reference = torch.nn.Sequential(linear_like(net[0]), twin, linear_like(net[2]))
    optimizer = torch.optim.SGD(reference.parameters(), 0.01)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.01})
    for _ in range(3):
        with autograd.record():
            loss = (net(array(x)) - array(target)).square()
        loss.backward()
        trainer.step(1)
        optimizer.zero_grad()
        (reference(x) - target).square().sum().backward()
        optimizer.step()
    assert_close(module.state_dict(), twin.state_dict())
    assert_close(net(array(x)).handle, reference.eval()(x))
    assert module.training and module[2].num_batches_tracked == 3


def test_grad_req():
    module = torch.nn.Linear(3, 2)
    module.bias.requires_grad_(False)
    block = from_torch(module)
    weight, bias = block.collect_params().values()
    assert (weight.grad_req, bias.grad_req) == ("write", "null")
    weight.grad_req, bias.grad_req = "add", "write"
    for _ in range(2):
        with autograd.record():
            result = block(nd.ones((1, 3)))
        result.backward()
    assert_close(weight.grad().handle, torch.full((2, 3), 2.0))
    assert_close(bias.grad().handle, torch.ones(2))


def test_the_mode_is_that_of_autograd_and_inputs_stay_as_they_are():
    block, x = from_torch(torch.nn.Dropout(0.5, inplace=True)), nd.ones((100,))
    assert block(x).min() == 1
    with autograd.train_mode():
        assert block(x).min() == 0
    assert x.min() == 1


def test_a_buffer_that_the_module_assigns_to_is_kept():
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(()))

        def forward(self, x, factor):
            self.total = self.total + factor * x.sum()
            return self.total

    block = from_torch(module := Counter())
    assert [block(nd.ones((2,)), 3).asscalar() for _ in range(2)] == [6, 12]
    assert module.total == 12


def test_save_and_load(tmp_path):
    source, target, x = middle(), middle(), nd.random.normal(shape=(4, 3))
    net, other = mixed(source), mixed(target)
    with autograd.train_mode():
        net(x)
    net.save_parameters(path := str(tmp_path / "net.params"))
    assert {f"1.{name}" for name in source.state_dict()} < nd.load(path).keys()
    other.load_parameters(path)
    assert_close(target.state_dict(), source.state_dict())
    assert_close(other(x).handle, net(x).handle)


@pytest.mark.parametrize("side", ["gluon", "torch"])
def test_a_cast_on_either_side(side):
    module, x = middle().eval(), torch.randn(3, 4, dtype=torch.float64)
    block = from_torch(module)
    block.cast("float64") if side == "gluon" else module.double()
    assert_close(block(array(x)).handle, module(x))
    assert module[2].num_batches_tracked.dtype == torch.int64
    for name, parameter in block._collect_params_with_prefix().items():
        assert parameter.data().handle.data_ptr() == module.state_dict()[name].data_ptr()


def test_initializing_afresh_warns_and_keeps_the_weights():
    block = from_torch(module := torch.nn.Linear(2, 2))
    before = module.weight.detach().clone()
    with pytest.warns(UserWarning, match="keep their values"):
        block.initialize(force_reinit=True)
    assert_close(module.weight, before)


def test_several_contexts():
    module, contexts = torch.nn.Linear(3, 1, bias=False), [mx.cpu(0), mx.cpu(1)]
    block, before = from_torch(module), module.weight.detach().clone()
    block.initialize(ctx=contexts)
    trainer = gluon.Trainer(block.collect_params(), "sgd", {"learning_rate": 1})
    with autograd.record():
        results = [block(nd.ones((1, 3), ctx)) for ctx in contexts]
    autograd.backward(results)
    trainer.step(1)
    assert_close(module.weight, before - 2)


def test_tied_weights_are_one_parameter():
    module = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5, bias=False))
    module[1].weight = module[0].weight
    net, tokens = nn.HybridSequential(), torch.tensor([[1, 4]])
    net.add(from_torch(module), nn.Dense(1, weight_initializer="ones"))
    net.initialize()
    net.hybridize()
    with autograd.record():
        result = net(array(tokens))
    result.backward()
    module(tokens).sum().backward()
    (parameter,) = net[0].collect_params().values()
    assert_close(parameter.grad().handle, module[0].weight.grad)


def test_several_results_in_a_graph():
    module, x = torch.nn.LSTM(3, 2), torch.randn(4, 1, 3)
    net = nn.HybridSequential()
    net.add(from_torch(module))
    net.hybridize()
    with pytest.raises(mx.MXNetError, match="Run the block once before"):
        net(array(x))
    for active in (False, True):
        net.hybridize(active)
        output, (hidden, cell) = net(array(x))
        assert_close((output.handle, (hidden.handle, cell.handle)), module(x))


def test_a_copy_has_its_own_module():
    net, x = mixed(module := middle()), nd.ones((2, 3))
    before = net(x).asnumpy()
    twin = copy.deepcopy(net)
    twin[1].module[1].weight.detach().zero_()
    assert module[1].weight.any() and not twin[1]._reg_params["1.weight"].data().handle.any()
    np.testing.assert_array_equal(net(x).asnumpy(), before)
    assert not np.array_equal(twin(x).asnumpy(), before)


@pytest.mark.parametrize("way", ["eager", "arrays", "compile", "export"])
def test_a_mixed_model_goes_to_torch(way):
    net, x = mixed(module := middle(), "plain" if way == "arrays" else "hybrid"), torch.randn(6, 3)
    if way == "arrays":
        net.add(nn.Lambda("tanh"))
    net(array(x))
    whole, twin, before = to_torch(net), copy.deepcopy(net), module[1].weight.detach().clone()
    run = torch.compile(whole, backend="aot_eager", fullgraph=True) if way == "compile" else whole
    result = (torch.export.export(whole, (x,)).module() if way == "export" else run)(x)
    with autograd.train_mode():
        assert_close(result, twin(array(x)).handle)
    assert_close(module.state_dict(), twin[1].module.state_dict())
    result.square().sum().backward()
    torch.optim.SGD(whole.parameters(), 0.1).step()
    assert not torch.equal(module[1].weight, before)
    assert_close(whole.double().eval()(x.double()), net(array(x.double())).handle)
    assert module[1].weight.dtype == torch.float64


def test_export_is_refused(tmp_path):
    net = mixed(middle())
    net(nd.ones((2, 3)))
    with pytest.raises(NotImplementedError, match="torch module"):
        net.export(str(tmp_path / "net"))
    assert not list(tmp_path.iterdir())


def test_modules_that_cannot_be_shared_are_refused():
    with pytest.raises(TypeError, match="expected a torch.nn.Module"):
        from_torch(nn.Dense(1))
    with pytest.raises(ValueError, match="no values yet"):
        from_torch(torch.nn.LazyLinear(2))
    with pytest.raises(TypeError, match="complex64"):
        from_torch(torch.nn.Linear(1, 1, dtype=torch.complex64))
