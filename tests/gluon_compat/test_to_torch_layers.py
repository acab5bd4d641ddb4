"""The submodules of `to_torch` behave as torch's own."""

import copy
import io

import pytest
import torch
from torch.nn.utils import prune
from torch.testing import assert_close

import mxops.gluon_compat as mx
from mxops.gluon_compat import to_torch
from mxops.gluon_compat.gluon import nn


class Net(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.HybridSequential(), nn.Dense(2)
        self.body.add(nn.Dense(4), nn.BatchNorm(), nn.Activation("tanh"), nn.Dropout(0.5))

    def hybrid_forward(self, F, x):
        return 2 * self.head(self.body(x))


X = torch.linspace(-2, 3, 18).view(6, 3)


@pytest.fixture(params=["plain", "hybridized", "pickled"])
def module(request):
    net = Net()
    net.initialize(mx.init.Uniform(1))
    net.hybridize(request.param == "hybridized")
    net(mx.nd.NDArray(X))
    module = to_torch(net).eval()
    if request.param == "pickled":
        torch.save(module, file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    return module


def test_a_layer_has_its_own_mode(module):
    norm, dropout, before = module.get_submodule("body.1"), module.get_submodule("body.3"), module(X)
    module.train(), norm.eval(), dropout.eval()
    assert_close(module(X), before)
    assert not norm.running_mean.any()
    module.eval(), norm.train()
    assert not torch.allclose(module(X), before) and norm.running_mean.all()


def test_hooks_fire_and_change_results_and_gradients(module):
    before, seen = module(X), []
    gradients = torch.autograd.grad(before.sum(), list(module.parameters()))
    handles = [
        module.body.register_forward_hook(lambda layer, inputs, output: seen.append((*inputs, output))),
        module.head.register_forward_hook(lambda layer, inputs, output: 3 * output),
        module.head.register_full_backward_hook(lambda layer, inward, outward: seen.append(outward[0])),
    ]
    assert_close(after := module(X), 3 * before)
    assert_close(torch.autograd.grad(after.sum(), list(module.parameters())), [3 * g for g in gradients])
    (x, features), gradient = seen
    assert torch.equal(x, X) and features.shape == (6, 4) and gradient.shape == (6, 2)
    for handle in handles:
        handle.remove()
    assert_close(module(X), before)


def test_a_layer_can_be_called_by_itself(module):
    features = module.body(X)
    assert_close(2 * module.head(features), module(X))
    features.sum().backward()
    assert module.get_submodule("body.0").weight.grad.any() and module.head.weight.grad is None


def test_a_module_that_is_swapped_in_runs_and_trains(module):
    features = module.body(X)
    module.head = torch.nn.Sequential(torch.nn.Linear(4, 7), torch.nn.ReLU())
    assert_close(result := module(X), 2 * module.head(features))
    result.sum().backward()
    assert all(p.grad is not None for p in module.parameters()) and "head.weight" not in module.state_dict()
    assert_close(copy.deepcopy(module).double()(X.double()).float(), result)


def test_pruning_a_layer(module):
    prune.l1_unstructured(module.head, "weight", 1.0)
    for _ in range(2):
        (result := module(X)).sum().backward()
        assert_close(result, 2 * module.head.bias.expand(6, 2))


def test_what_cannot_be_followed_is_refused(module):
    module.head.register_forward_hook(lambda *_: None)
    with pytest.raises(NotImplementedError, match="cannot be exported while"):
        torch.export.export(module, (X,))
    with pytest.raises(NotImplementedError, match="copy of one layer"):
        copy.deepcopy(module.head)(torch.ones(1, 4))
    del module.head
    with pytest.raises(NotImplementedError, match="'head' has been removed"):
        module(X)


@pytest.mark.parametrize(
    "kind,predict",
    [
        ("SoftmaxOutput", lambda x: x.softmax(1)),
        ("LogisticRegressionOutput", torch.sigmoid),
        *((kind, lambda x: x) for kind in ("LinearRegressionOutput", "MAERegressionOutput", "SVMOutput")),
    ],
)
@pytest.mark.parametrize("block_kind", [nn.HybridLambda, nn.Lambda])
def test_output_layers_follow_torchs_loss(kind, predict, block_kind):
    def with_label(F, x, label):
        return getattr(F, kind)(x, label)

    block = block_kind(
        with_label if block_kind is nn.HybridLambda else lambda *args: with_label(mx.nd, *args)
    )
    x, label = X.clone().requires_grad_(), torch.zeros(6 if kind.startswith("S") else (6, 3))
    results = to_torch(block)(x, label), predict(x)
    assert_close(*(torch.autograd.grad(result[:, 1].square().sum(), x) for result in results))


def test_an_export_has_only_torchs_operators():
    block = nn.HybridLambda(lambda F, x: F.broadcast_add(F.softmax(F.Dropout(x, p=0.5)), x))
    program = torch.export.export(to_torch(block).train(), (torch.ones(4, 3000),))
    assert [node.target for node in program.graph.nodes if "mxops" in str(node.target)] == []
    assert_close(program.module()(torch.ones(4, 3000)).sum(1), torch.full((4,), 3001.0))
