"""Runs that a careless code would spoil, beside exact ones. Functions without `test_` run on every rank."""

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

from mxops.ddp import compress

from ranks import assert_same_on_all_ranks, given, random_gradients, whole, wrapped

each_kind = pytest.mark.parametrize("kind", ["ddp", "fsdp"])
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


def fit_beside_a_large_feature(kind, dtype, outputs, is_coded):
    torch.manual_seed(0)
    network, truth = nn.Linear(128, outputs, bias=False), torch.randn(outputs, 128) / 11
    network.weight.data[:, 0] = 0
    if kind == "fsdp":
        model = fully_shard(network, mp_policy=MixedPrecisionPolicy(reduce_dtype=dtype))
    else:
        model = DistributedDataParallel(network)
    if is_coded:
        compress(model, exact_below=0)
    optimizer = torch.optim.Adam(model.parameters(), 2e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 150)
    torch.manual_seed(1 + dist.get_rank())
    for _ in range(150):
        x = torch.randn(64, 128)
        optimizer.zero_grad()
        (loss := F.mse_loss(model(x * torch.tensor([1000.0] + [1.0] * 127)), x @ truth.T)).backward()
        optimizer.step()
        schedule.step()
    return loss.item()


@pytest.mark.parametrize(
    "kind,dtype,outputs",
    [("ddp", torch.float32, 64), ("ddp", torch.float32, 1), ("fsdp", torch.bfloat16, 64)],
    ids=str,
)
def test_adam_learns_the_small_features_beside_a_large_one(three_ranks, kind, dtype, outputs):
    exact, coded = (
        three_ranks.run(fit_beside_a_large_feature, kind, dtype, outputs, c)[0] for c in (False, True)
    )
    assert coded == pytest.approx(exact, abs=2e-3)  # from 1.3


def train_pruned(kind, dtype):
    class Pruned(nn.Linear):
        def forward(self, x):
            return F.linear(x, self.weight * kept)

    kept, network = torch.rand(64, 128) > 0.5, Pruned(128, 64, bias=False, dtype=dtype)
    network.weight.data *= kept
    state = compress(model := wrapped(network, kind))
    optimizer = torch.optim.Adam(model.parameters())
    torch.manual_seed(dist.get_rank())
    for _ in range(5):
        optimizer.zero_grad()
        for _ in range(2):
            model(torch.randn(16, 128, dtype=dtype)).square().mean().backward()
        optimizer.step()
    assert not whole(network.weight)[~kept].any() and state.bytes_saved > state.bytes_sent


@each_kind
@each_dtype
def test_pruned_weights_do_not_grow_back(three_ranks, kind, dtype):
    three_ranks.run(train_pruned, kind, dtype)


def worst_error(plain, ours):
    assert_same_on_all_ranks([whole(p.grad) for p in ours.parameters()])
    pairs = [(whole(a.grad).double(), whole(b.grad)) for a, b in zip(plain.parameters(), ours.parameters())]
    return max(float((got - want).norm() / want.norm()) for want, got in pairs)


def twins(kind, dtype=torch.float32, bits=None, **options):
    def made():
        network = given([(100, 131), (7,), (40, 16, 3, 3)], dtype).to(memory_format=layout)
        return (
            DistributedDataParallel(network, bucket_cap_mb=0.02, **options)
            if kind == "ddp"
            else wrapped(network, kind)
        )

    layout = torch.contiguous_format if kind == "fsdp" else torch.channels_last
    plain, ours = made(), made()
    compress(ours, bits=bits)
    return plain, ours


def accumulate(kind, dtype, bits=None, options=None):
    plain, ours = twins(kind, dtype, bits, **options or {})
    errors = []
    for set_to_none, passes in (True, 1), (True, 24), (False, 24), (False, 1):
        for model in plain, ours:
            model.zero_grad(set_to_none)
            for step in range(passes):
                gradients = random_gradients(model, 100 * len(errors) + step)
                if options and "find_unused_parameters" in options and step % 3 == 1:
                    gradients[0] = None if dist.get_rank() or step % 2 else gradients[0]
                model(gradients).backward()
        errors.append(worst_error(plain, ours))
    assert errors[0] > 0.05 and max(errors) < 1.15 * errors[0], errors


@pytest.mark.parametrize("kind", ["ddp", "replicate", "fsdp"])
@each_dtype
def test_accumulating_without_no_sync_is_as_accurate_as_one_exchange(three_ranks, kind, dtype):
    three_ranks.run(accumulate, kind, dtype)


@pytest.mark.parametrize("option", ["gradient_as_bucket_view", "static_graph", "find_unused_parameters"])
def test_accumulating_with_ddps_options(three_ranks, option):
    three_ranks.run(accumulate, "ddp", torch.float32, None, {option: True})


def test_accumulating_with_two_bits_and_between_two_ranks(three_ranks, own_ranks):
    three_ranks.run(accumulate, "ddp", torch.float32, 2)
    own_ranks(2).run(accumulate, "ddp", torch.float32)


def meddle(how):
    plain, ours = twins("ddp")
    for model in plain, ours:
        first = next(model.parameters())
        for step in range(12 if how in ("no_sync", "decay") else 3):
            if how == "no_sync":
                with model.no_sync():
                    model(random_gradients(model, 50 + step)).backward()
            elif step and how == "decay":
                first.grad.mul_(0.95)
            elif step and how == "one rank clears" and dist.get_rank() == 1:
                model.zero_grad()
            elif step == 2 and how == "each its own place":
                first.grad.data.zero_()[dist.get_rank(), 0] = 5
            model(random_gradients(model, step)).backward()
    return worst_error(plain, ours)


@pytest.mark.parametrize(
    "how,most", [("no_sync", 0.22), ("decay", 0.22), ("one rank clears", 0.3), ("each its own place", 0.22)]
)
def test_gradients_that_a_program_changes_between_passes_are_still_averaged(three_ranks, how, most):
    assert max(three_ranks.run(meddle, how)) < most


def gradient_of_a_copy(dtype, gather_bits):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    model = nn.Sequential(nn.Linear(128, 128), nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 128)).to(dtype)
    parallelize_module(model, mesh["tensor"], {"1": ColwiseParallel(), "3": RowwiseParallel()})
    state = compress(fully_shard(model, mesh=mesh["data"]), gather_bits=gather_bits)
    torch.manual_seed(1 + mesh["data"].get_local_rank())
    model(torch.randn(32, 128, dtype=dtype)).square().mean().backward()
    assert_same_on_all_ranks([model[0].weight.grad.to_local()], mesh["tensor"].get_group())
    assert state.bytes_saved > state.bytes_sent


def in_a_pipeline(kind):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("stage", "data"))
    stage, network = mesh["stage"].get_local_rank(), nn.Sequential(nn.Linear(96, 96), nn.Linear(96, 96))
    if kind == "fsdp":
        fully_shard([network[0]], mesh=mesh["data"])
        model = fully_shard(network, mesh=mesh["data"])
    else:
        # With or without a hook, torch fails to rebuild the buckets here. This keeps it from trying.
        model = DistributedDataParallel(
            network, process_group=mesh["data"].get_group(), find_unused_parameters=True
        )
    state, x = compress(model, warmup_steps=2), torch.randn(8, 96)
    part = PipelineStage(model, stage, 2, torch.device("cpu"), group=mesh["stage"].get_group())
    schedule, saved = ScheduleGPipe(part, 2, F.mse_loss), []
    for _ in range(5):
        model.zero_grad()
        schedule.step(x) if stage == 0 else schedule.step(target=x)
        saved.append((state.steps, state.bytes_saved > 1000))
    return saved


def test_tensor_and_pipeline_parallelism(own_ranks):
    four = own_ranks(4)
    four.run(gradient_of_a_copy, torch.float32, None)
    four.run(gradient_of_a_copy, torch.bfloat16, 8)
    for kind, first in ("ddp", 2), ("fsdp", 1):  # DDP also exchanges in the pass that finds the shapes
        assert four.run(in_a_pipeline, kind) == [[(step, step > 2) for step in range(first, first + 5)]] * 4
