"""FSDP2's features, against its own reduce-scatter. Functions without `test_` run on every rank."""

import copy

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed._composable.replicate_with_fsdp import replicate
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Shard
from torch.utils.checkpoint import checkpoint

from mxops.ddp import compress

from ranks import given, random_gradients, sharded, summed, whole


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
    elif feature == "by columns":
        options["shard_placement_fn"] = lambda p: Shard(1) if p.shape[-1] == 72 else None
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
    state = compress(ours, bits=4)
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
            assert (error < exact if got.dim() == 1 else exact < error < 0.12) or name == "extra", (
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


def test_hybrid_sharding(own_ranks):
    assert own_ranks(4).run(against_fsdp_itself, "hybrid") == [3] * 4


def conserve(threshold):
    model = sharded(given())
    state = compress(model, threshold=threshold)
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
        compress(model)
    with pytest.raises(RuntimeError, match="disagree on the bits"):
        model(torch.randn(2, 72), "plain").backward()


def test_what_cannot_work_is_refused(three_ranks):
    three_ranks.run(refusals)
