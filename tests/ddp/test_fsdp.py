"""FSDP2's features, against its own reduce-scatter. Functions without `test_` run on every rank."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed._composable.replicate_with_fsdp import replicate
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.fsdp._fully_shard._fsdp_common import FSDPMeshInfo, ShardPlacementResult
from torch.distributed.tensor import Shard
from torch.utils.checkpoint import checkpoint

from mxops.ddp import compress

from ranks import Given, assert_same_on_all_ranks, given, random_gradients, sharded, summed, whole


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(72, 101), nn.Linear(101, 101), nn.Linear(101, 60)
        self.spare = nn.Parameter(torch.randn(60, 72))

    def forward(self, x, feature):
        hidden = self.first(x).tanh()
        if feature == "shared":
            hidden = self.middle(hidden).tanh()
        hidden = (
            checkpoint(self.middle, hidden, use_reentrant=True)
            if feature == "reentrant"
            else self.middle(hidden)
        )
        out = self.last(hidden)
        return (out if feature == "unused" else out + x.to(out.dtype) @ self.spare.T).square().mean()


def set_up(network, feature):
    options = {}
    if feature in ("bfloat16", "float16"):
        options["mp_policy"] = MixedPrecisionPolicy(getattr(torch, feature))
    elif feature == "hybrid":
        options["mesh"] = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    elif feature == "resharded":
        options["reshard_after_forward"] = 2
    elif feature == "by columns":
        options["shard_placement_fn"] = lambda p: Shard(1) if p.shape[-1] == 72 else None
    elif feature == "a mesh for each":
        mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("experts", "data"))["data"]
        own = ShardPlacementResult(Shard(0), FSDPMeshInfo(mesh, shard_mesh_dim=0))
        options["shard_placement_fn"] = lambda p: own if p.dim() == 2 else None
    elif feature == "frozen":
        network.first.weight.requires_grad_(False)
    elif feature == "unused":
        network.extra = nn.Parameter(torch.randn(60, 72))
        network.register_forward_hook(lambda module, _, loss: loss + module.extra.square().mean())
    if feature == "grouped":
        fully_shard([network.first, network.middle, network.last])
        return fully_shard(network)
    sharded(network, **options)
    for module in [network, *network.children()]:
        if feature == "summed":
            module.set_force_sum_reduction_for_comms(True)
            module.set_gradient_divide_factor(5.0)
    return network


def against_fsdp_itself(feature):
    network = Network()
    plain, ours = set_up(copy.deepcopy(network), feature), set_up(network, feature)
    state = compress(ours)
    torch.manual_seed(dist.get_rank())
    for _ in range(3):
        batches = torch.randn(2 if feature == "accumulated" else 1, 16, 72)
        for model in plain, ours:
            model.zero_grad()
            for left, x in zip(reversed(range(len(batches))), batches):
                model.set_requires_gradient_sync(left == 0)
                model(x, feature).backward()
    for (name, got), want in zip(ours.named_parameters(), plain.parameters()):
        assert (got.grad is None) == (want.grad is None)
        if got.grad is not None:
            error = (whole(got.grad) - whole(want.grad)).norm() / whole(want.grad).norm()
            exact = 0.01 if "float16" in feature else 1e-5
            assert (error < exact if got.dim() == 1 else exact < error < 0.17) or name == "extra", (
                name,
                error,
            )
    assert state.bytes_saved > state.bytes_sent
    return state.steps


@pytest.mark.parametrize(
    "feature",
    [
        "plain",
        "bfloat16",
        "float16",
        "by columns",
        "frozen",
        "unused",
        "grouped",
        "summed",
        "accumulated",
        "shared",
        "reentrant",
    ],
)
def test_features(three_ranks, feature):
    assert three_ranks.run(against_fsdp_itself, feature) == [3] * 3


def test_several_meshes(own_ranks):
    four = own_ranks(4)
    for feature in "hybrid", "a mesh for each":
        assert four.run(against_fsdp_itself, feature) == [3] * 4
        four.run(gathered_in_eight_bits, feature)
    four.run(gathered_in_eight_bits, "resharded")


def gathered_in_eight_bits(feature):
    network = Network()
    plain, ours = set_up(copy.deepcopy(network), feature), set_up(network, feature)
    state, seen = compress(ours, gather_bits=8, exact="last", warmup_steps=1), {}
    for name in "first", "middle", "last":
        getattr(ours, name).register_forward_hook(
            lambda layer, *_, name=name: seen.update({name: layer.weight.detach().clone()}), prepend=True
        )
    torch.manual_seed(dist.get_rank())
    for step in range(3):
        x = torch.randn(16, 72)
        for model in plain, ours:
            model.zero_grad()
            model(x, feature).backward()
        assert_same_on_all_ranks(list(seen.values()))
        for name, got in seen.items():
            want = whole(getattr(plain, name).weight).to(got.dtype).float()
            error = (got - want).norm() / want.norm()
            assert error == 0 if name == "last" or step == 0 else 0 < error < 0.007, (name, error)
    for got, want in zip(ours.parameters(), plain.parameters()):
        assert torch.equal(got.to_local(), want.to_local())
        if want.grad is not None:
            assert (whole(got.grad) - whole(want.grad)).norm() < 0.17 * whole(want.grad).norm()
    assert state.steps == 3


@pytest.mark.parametrize("feature", ["plain", "by columns", "frozen", "grouped", "reentrant"])
def test_weights_are_gathered_in_eight_bits_and_their_shards_stay_exact(three_ranks, feature):
    three_ranks.run(gathered_in_eight_bits, feature)


def gather_odd_weights():
    network = Given(
        [torch.randn(33, 65, 3), torch.randn(3, dtype=torch.half), torch.randn(150, 96), torch.randn(3000, 2)]
    )
    network.weights[1].requires_grad_(False)
    network.weights[2].data[7, 5] = torch.inf
    before, seen = [p.detach().clone() for p in network.parameters()], []
    compress(model := sharded(network), gather_bits=8)
    model.register_forward_hook(
        lambda *_: seen.extend(p.detach().clone() for p in model.parameters()), prepend=True
    )
    model([1.0] * 4)
    assert 0 < (seen[0] - before[0]).norm() < 0.007 * before[0].norm()
    assert torch.equal(seen[1], before[1]) and torch.equal(seen[3], before[3])
    assert not seen[2][7, 5].isfinite()


def gather_in_bfloat16():
    network, seen = Given([torch.randn(144, 96)]), []
    before = network.weights[0].detach().clone()
    compress(model := sharded(network, mp_policy=MixedPrecisionPolicy(torch.bfloat16)), gather_bits=8)
    model.register_forward_hook(lambda *_: seen.append(model.weights[0].detach().clone()), prepend=True)
    model([1.0]).backward()
    assert seen[0].dtype is torch.bfloat16 and 0.003 < (seen[0] - before).norm() / before.norm() < 0.007


def test_gathering_mixed_dtypes_narrow_matrices_and_an_infinity(three_ranks):
    three_ranks.run(gather_odd_weights)
    three_ranks.run(gather_in_bfloat16)


def conserve(threshold):
    model = sharded(given())
    state = compress(model, threshold=threshold, bits=2)
    owed = [torch.zeros(p.shape, dtype=torch.float64) for p in model.parameters()]
    for step in range(4):
        model(gradients := random_gradients(model, step)).backward()
        owed = [total + summed(gradient) for total, gradient in zip(owed, gradients)]
    residuals = state.state_dict()["residuals"]
    assert residuals
    for position, (p, total) in enumerate(zip(model.parameters(), owed)):
        held = summed(residuals[position])[: len(p)] if position in residuals else 0
        torch.testing.assert_close(
            whole(p.grad).double() * dist.get_world_size() + held, total, rtol=0, atol=2e-5
        )


@pytest.mark.parametrize("threshold", [None, 0.75])
def test_what_is_not_applied_is_in_the_residuals(three_ranks, threshold):
    three_ranks.run(conserve, threshold)


def refusals():
    with pytest.raises(ValueError, match="no reduce-scatter"):
        compress(replicate(Network()))
    compress(model := sharded(Network()), bits=2 + 2 * (dist.get_rank() == 1))
    with pytest.raises(RuntimeError, match="compressed already"):
        compress(model, warmup_steps=1)
    with pytest.raises(RuntimeError, match="disagree on the bits"):
        model(torch.randn(2, 72), "plain").backward()


def test_what_cannot_work_is_refused(three_ranks):
    three_ranks.run(refusals)
