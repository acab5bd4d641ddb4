"""Gluon blocks as torch modules."""

import copy
import io

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import mxops.gluon_compat as mx
from mxops.gluon_compat import autograd, gluon, nd, to_torch
from mxops.gluon_compat.gluon import nn

from ranks import Ranks, assert_same_on_all_ranks, hooked


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def array(tensor):
    return nd.NDArray(tensor.detach().clone())


def ready(block, *inputs):
    block.initialize(mx.init.Uniform(0.3))
    block(*map(array, inputs))
    return block


def stack(*layers, kind=nn.HybridSequential):
    net = kind()
    net.add(*layers)
    return net


def cnn(dropout=0.0):
    layers = nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Dropout(dropout)
    return ready(stack(*layers, nn.Dense(3), nn.HybridLambda("softmax")), images())


def images(count=4):
    return torch.randn(count, 2, 6, 6)


class Branching(gluon.Block):
    def __init__(self):
        super().__init__()
        self.norm, self.dense = nn.BatchNorm(), nn.Dense(3)

    def forward(self, x):
        y = self.dense(self.norm(x))
        return nd.tanh(y) if x.sum().asscalar() > 0 else y * 2


def branching():
    return ready(Branching(), images())


both_kinds = pytest.mark.parametrize("make", [cnn, branching])


@both_kinds
def test_results_gradients_and_statistics_are_those_of_the_block(make):
    net, x, weights = make(), images().requires_grad_(), torch.randn(4, 3)
    twin, given = copy.deepcopy(net), array(x)
    module = to_torch(net)
    given.attach_grad()
    with autograd.record():
        expected = twin(given)
    expected.backward(array(weights))
    result = module(x)
    result.backward(weights)
    assert_close(result, expected.handle)
    assert_close(x.grad, given.grad.handle)
    theirs = twin._collect_params_with_prefix()
    assert_close(dict(module.state_dict()), {name: p.data().handle for name, p in theirs.items()})
    assert_close(
        {name: p.grad for name, p in module.named_parameters()},
        {name: p.grad().handle for name, p in theirs.items() if p.grad_req != "null"},
    )
    assert_close(module.eval()(x), twin(given).handle)
    assert not autograd.is_training() and not autograd.is_recording()


@both_kinds
def test_either_side_trains_both(make):
    net, x = make(), images()
    module = to_torch(net).eval()
    start = module(x).detach()
    module(x)[:, 0].sum().backward()
    torch.optim.Adam(module.parameters(), 0.01).step()
    middle = net(array(x)).handle
    assert_close(module(x), middle)
    with autograd.record():
        loss = net(array(x))[:, 0]
    loss.backward()
    gluon.Trainer(net.collect_params(), "sgd").step(1)
    assert_close(module(x), net(array(x)).handle)
    assert not torch.equal(start, middle) and not torch.equal(middle, module(x))


def test_dropout_follows_the_mode_of_the_module():
    module, x = to_torch(cnn(0.5)), images()
    assert not torch.equal(module(x), module(x))
    with autograd.train_mode():
        assert torch.equal(module.eval()(x), module(x))


def test_tied_frozen_and_constant_parameters():
    class Net(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.train = nn.Dense(2, in_units=2)
            self.again = nn.Dense(2, in_units=2, params=self.train.params)
            self.offset = self.params.get_constant("offset", np.ones((1, 2), "float32"))

        def hybrid_forward(self, F, x, offset):
            return self.again(self.train(x)) + offset

    x = torch.randn(3, 2)
    net = ready(Net(), x)
    net.train.bias.grad_req = "null"
    module = to_torch(net)
    trains = {name: p.requires_grad for name, p in module.named_parameters()}
    assert trains == {"train_.weight": True, "train_.bias": False}
    assert [name for name, _ in module.named_buffers()] == ["offset"]
    assert module.double().again.weight is module.train_.weight
    compiled = torch.compile(module, backend="aot_eager", fullgraph=True)
    assert_close(compiled(x.double()), net(array(x.double())).handle)


@both_kinds
@pytest.mark.parametrize("assign", [False, True])
def test_loading_a_state_reaches_the_block(make, assign):
    source, target, x = make(), make(), images()
    to_torch(target).load_state_dict(to_torch(source).state_dict(), assign=assign)
    assert_close(target(array(x)).handle, source(array(x)).handle)


def saved_and_loaded(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@both_kinds
@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded])
def test_a_copy_has_its_own_weights(make, duplicate):
    module, x = to_torch(make()).eval(), images()
    before = module(x)
    twin = duplicate(module)
    assert_close(twin(x), before)
    for parameter in twin.parameters():
        parameter.detach().zero_()
    assert_close(module(x), before)
    assert not torch.equal(twin(x), before)
    assert_close(twin._block(array(x)).handle, twin(x))


@both_kinds
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_a_new_dtype_reaches_the_block(make, dtype):
    net, x = make(), images()
    module = to_torch(net).eval()
    before, parameters = module(x), list(map(id, module.parameters()))
    before.sum().backward()
    result = module.to(dtype)(x.to(dtype))
    assert result.dtype == dtype and list(map(id, module.parameters())) == parameters
    assert_close(result.float(), before, atol=0.05, rtol=0.05)
    assert all(p.grad.dtype == p.dtype for p in module.parameters())
    state = module.state_dict()
    for name, parameter in net._collect_params_with_prefix().items():
        assert parameter.data().handle.data_ptr() == state[name].data_ptr()


def test_new_memory_on_either_side_is_shared_again():
    net, x = cnn(), images()
    module = to_torch(net).eval()
    net.initialize(force_reinit=True)
    assert_close(module(x), net(array(x)).handle)
    count = sum(p.numel() for p in module.parameters())
    torch.nn.utils.vector_to_parameters(torch.randn(count), module.parameters())
    assert_close(module(x), net(array(x)).handle)
    module.to(memory_format=torch.channels_last)
    net.cast("float64")
    assert_close(module(x.double()), net(array(x.double())).handle)


@both_kinds
def test_functional_call(make):
    module, other, x = to_torch(make()).eval(), to_torch(make()).eval(), images()
    before = module(x)
    result = torch.func.functional_call(module, other.state_dict(keep_vars=True), x)
    result[:, 0].sum().backward()
    assert_close(result, other(x))
    assert all(p.grad is not None for p in other.parameters())
    assert all(p.grad is None for p in module.parameters())
    assert_close(module(x), before)


@both_kinds
def test_autocast_narrows_the_products_and_leaves_the_weights(make):
    module, x = to_torch(make()).eval(), images()
    exact = module(x)
    for given in x, x.bfloat16():
        with torch.autocast("cpu"):
            result = module(given)
        assert not torch.equal(result.float(), exact)
        assert_close(result.float(), exact, atol=0.05, rtol=0.05)
    result.sum().backward()
    assert {p.grad.dtype for p in module.parameters() if p.requires_grad} == {torch.float32}
    assert torch.equal(module(x), exact)


def test_gradients_for_each_sample():
    module, x = to_torch(ready(stack(nn.Dense(4, "tanh"), nn.Dense(1)), images())), images()

    def loss(weights, sample):
        return torch.func.functional_call(module, weights, sample[None]).sum()

    each = torch.vmap(torch.func.grad(loss), (None, 0))(dict(module.named_parameters()), x)
    module(x).sum().backward()
    assert_close({n: g.sum(0) for n, g in each.items()}, {n: p.grad for n, p in module.named_parameters()})


def test_nested_inputs_and_results():
    x, states = torch.randn(5, 3, 2), [torch.randn(1, 3, 4), torch.randn(1, 3, 4)]
    layer = ready(gluon.rnn.LSTM(4), x)
    module = to_torch(layer)
    output, last = layer(array(x), list(map(array, states)))
    for run in (module, torch.export.export(module, (x, states)).module()):
        assert_close(run(x, states), (output.handle, [state.handle for state in last]))
    assert_close(module(x), layer(array(x)).handle)


@pytest.mark.parametrize("function", [lambda F, x: x[0], lambda F, x: x.reshape((x.shape[0], -1))])
def test_a_hybrid_block_that_is_for_arrays_only_runs_on_arrays(function):
    net, x = ready(stack(nn.BatchNorm(), nn.HybridLambda(function)), images()), images()
    module = to_torch(net).eval()
    assert_close(module(x), net(array(x)).handle)
    with pytest.raises(NotImplementedError, match="cannot be exported"):
        torch.export.export(module, (x,))


def test_blocks_that_cannot_be_shared_are_refused():
    with pytest.raises(TypeError, match="expected a Gluon Block"):
        to_torch(torch.nn.ReLU())
    layer = nn.Dense(2)
    with pytest.raises(RuntimeError, match="Call initialize"):
        to_torch(layer)
    layer.initialize(ctx=[mx.cpu(0), mx.cpu(1)])
    with pytest.raises(gluon.parameter.DeferredInitializationError, match="first forward pass"):
        to_torch(layer)
    layer(nd.ones((1, 2)))
    with pytest.raises(ValueError, match="one context"):
        to_torch(layer)


def assert_compiles(module, x, **options):
    twin = copy.deepcopy(module)
    compiled = torch.compile(module, **options)
    for count in (len(x), len(x) - 1):
        results = compiled(x[:count]), twin(x[:count])
        for result in results:
            result[:, 0].sum().backward()
        assert_close(*results)
    assert_close(module.state_dict(), twin.state_dict())
    assert_close([p.grad for p in module.parameters()], [p.grad for p in twin.parameters()])
    assert_close(compiled.eval()(x), twin.eval()(x))


def test_compile_as_one_graph():
    assert_compiles(to_torch(cnn()), images(), backend="aot_eager", fullgraph=True)


def test_compile_an_lstm():
    x = torch.randn(2, 3, 2)
    module = to_torch(ready(gluon.rnn.LSTM(2), x))
    results = torch.compile(module, backend="aot_eager", fullgraph=True)(x), module(x)
    assert_close(*results)
    assert_close(*(torch.autograd.grad(result.sum(), list(module.parameters())) for result in results))


def test_compile_leaves_a_plain_block_to_python():
    assert_compiles(to_torch(branching()), images(), backend="aot_eager")


@pytest.mark.slow
def test_inductor():
    x = torch.randn(4, 3)
    module = to_torch(ready(stack(nn.Dense(2, "relu")), x)).eval()
    with torch.no_grad():
        assert_close(torch.compile(module, fullgraph=True)(x), module(x))


def with_open_size():
    """A graph with a constant whose batch size is left to inference, as MXNet writes first states."""
    data = mx.sym.var("data")
    joined = mx.sym.concat(data.flatten(), mx.sym.ones((0, 2)))
    return ready(gluon.SymbolBlock(mx.sym.FullyConnected(joined, num_hidden=3), data), images())


def sequence_model():
    layers = nn.HybridLambda(lambda F, x: x.reshape((0, 0, -1))), gluon.rnn.GRU(3, layout="NTC")
    return ready(stack(*layers, kind=nn.Sequential), images())


def test_compile_with_an_open_size():
    assert_compiles(to_torch(with_open_size()), images(), backend="aot_eager", fullgraph=True)


@pytest.mark.parametrize("make", [cnn, with_open_size, sequence_model])
@pytest.mark.parametrize("strict", [False, True])
def test_export_with_any_batch(make, strict):
    net, batch = make(), {0: torch.export.Dim("batch")}
    module = to_torch(net).eval()
    program = torch.export.export(module, (images(),), dynamic_shapes=((batch,),), strict=strict)
    for x in (images(1), images(7)):
        assert_close(program.module()(x), net(array(x)).handle)
        assert_close(module(x), net(array(x)).handle)


def test_an_exported_program_in_train_mode_moves_its_statistics():
    module, x = to_torch(cnn()), images()
    twin = copy.deepcopy(module)
    exported = torch.export.export(module, (x,)).module()
    assert_close(exported(x), twin(x))
    assert_close(dict(exported.state_dict()), dict(twin.state_dict()))


def test_a_symbol_block_has_buffers_and_safe_names():
    data, weight = mx.sym.var("data"), mx.sym.var('a"), print("b')
    output = mx.sym.BatchNorm(mx.sym.FullyConnected(data, weight, num_hidden=2, no_bias=True), name="bn")
    module = to_torch(ready(gluon.SymbolBlock(output, data), images()))
    assert [name for name, _ in module.named_buffers()] == ["bn_moving_mean", "bn_moving_var"]
    assert [name for name, p in module.named_parameters() if p.requires_grad] == ["a____print__b", "bn_beta"]


def train_on_ranks(hybrid):
    rank = torch.distributed.get_rank()
    x = torch.randn(32, 64, generator=torch.Generator().manual_seed(rank))
    mx.random.seed(rank)
    last = nn.Dense(1) if hybrid else stack(nn.Lambda("tanh"), nn.Dense(1), kind=nn.Sequential)
    net = ready(stack(nn.Dense(128), nn.BatchNorm(), last, kind=nn.Sequential), x)
    model, state = hooked(to_torch(net))
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.02), []
    for _ in range(20):
        optimizer.zero_grad()
        loss = (model(x) - x[:, :1]).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert_same_on_all_ranks([p.data().handle for p in net.collect_params(".*weight").values()])
    assert state.bytes_saved > state.bytes_sent
    return losses[-1] / losses[0]


def test_ddp_with_the_compressing_hook():
    ranks = Ranks(2)
    try:
        assert max(ranks.run(train_on_ranks, True) + ranks.run(train_on_ranks, False)) < 0.5
    finally:
        ranks.close()
