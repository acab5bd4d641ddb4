"""Compression between two ranks that share one device. Functions without `test_` run on every rank."""

import itertools

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel

from mxops.ddp import CompressionState, compress

from ranks import SHAPES, Ranks, given, hooked, random_gradients, sharded
from support import assert_identical

CODES = [{}, {"bits": 2}, {"threshold": 0.5}]
each_code = pytest.mark.parametrize("code", CODES, ids=str)


@pytest.fixture(scope="module", params=["gloo", "cpu:gloo,cuda:nccl"], ids=["gloo", "nccl"])
def ranks(request, gpu):
    if "nccl" in request.param and gpu.type != "cuda":
        pytest.skip("needs a real GPU")
    pool = Ranks(2, 40, request.param)
    yield pool
    pool.close()


def beside_the_cpu(device, code, dtype):
    # Large enough that a kernel on the wrong stream would be overtaken.
    shapes = [*SHAPES, (1500, 1000), (700, 1001)]
    modules = given(shapes, dtype), given(shapes, dtype).to(device)
    models, states = zip(*(hooked(module, CompressionState(**code)) for module in modules))
    for step in range(4):
        gradients = random_gradients(modules[0], step)
        for model, place in zip(models, ["cpu", device]):
            model.zero_grad()
            model([gradient.to(place) for gradient in gradients]).backward()
        assert_identical([p.grad.cpu() for p in modules[1].weights], [p.grad for p in modules[0].weights])
    assert_identical(*({k: v.cpu() for k, v in s.state_dict().get("residuals", {}).items()} for s in states))
    return states[1].bytes_saved / states[1].bytes_sent


@each_code
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_the_hook_saves_bytes_and_gives_the_cpus_bits(ranks, gpu, code, dtype):
    least = 8 * dtype.itemsize / code.get("bits", 2 if code else 4) * 0.85 - 1
    assert all(saved > least for saved in ranks.run(beside_the_cpu, gpu, code, dtype))


def network(device):
    return nn.Sequential(nn.Linear(64, 512), nn.Tanh(), nn.Linear(512, 512), nn.Linear(512, 64)).to(device)


def train(device, kind, code):
    if kind == "fsdp":
        model = sharded(network(device), mesh=init_device_mesh(device.type, (2,)))
    else:
        model = DistributedDataParallel(network(device), bucket_cap_mb=0.2)
    scaler = torch.amp.GradScaler(
        device.type, enabled=kind == "scaled", growth_interval=4, init_scale=2.0**20
    )
    state, optimizer = compress(model, **code), torch.optim.Adam(model.parameters(), 1e-3)
    torch.manual_seed(dist.get_rank())
    losses = []
    for _ in range(40):
        x = torch.randn(64, 64, device=device)
        with torch.autocast(device.type, torch.float16, enabled=kind == "scaled"):
            losses.append((model(x) - x).float().square().mean())
        optimizer.zero_grad()
        scaler.scale(losses[-1]).backward()
        scaler.step(optimizer)
        scaler.update()
    return (losses[-1] / losses[0]).item(), state.bytes_saved


@pytest.mark.parametrize(
    "kind,code",
    [*itertools.product(["ddp", "scaled", "fsdp"], CODES[:2]), ("fsdp", {"gather_bits": 8})],
    ids=str,
)
def test_training_converges(ranks, gpu, kind, code):
    assert all(left < 0.2 and saved > 0 for left, saved in ranks.run(train, gpu, kind, code))


def steps_without_waiting(device, code):
    model = DistributedDataParallel(network(device), bucket_cap_mb=0.2)
    state, x = compress(model, **code), torch.randn(8, 64, device=device)
    try:
        for step in range(8):
            torch.cuda.set_sync_debug_mode("error" if step > 3 else "default")  # buckets settle first
            model.zero_grad()
            model(x).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return state.steps


@pytest.mark.parametrize("code", CODES[:2], ids=str)
def test_a_usual_step_does_not_wait_for_the_device(ranks, real_gpu, code):
    if "nccl" not in ranks.backend:
        pytest.skip("gloo itself waits")
    assert ranks.run(steps_without_waiting, real_gpu, code) == [8, 8]
