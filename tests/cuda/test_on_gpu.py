"""What only a GPU can show: streams, graphs, autocast, large offsets and NCCL."""

import concurrent.futures
import os

import pytest
import torch
import torch.distributed as dist

import mxops

from ranks import given, hooked
from support import ROOT, assert_identical, output_of, run_python

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

CALLS = {
    "softmax": mxops.fast_softmax,
    "log_softmax": lambda x: mxops.fast_log_softmax(x, 0),
    "exp": mxops.fast_exp,
    "broadcast": lambda x: mxops.broadcast_mul(x, x[0]),
    "topk": lambda x: mxops.topk(x, 7).values,
    "two_bit": lambda x: mxops.dequantize_2bit(mxops.quantize_2bit(x, x * 0, 0.5), x.numel(), 0.5),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def test_the_kernels_were_built():
    assert torch._C._dispatch_has_kernel_for_dispatch_key("mxops::fast_softmax", "CUDA")


@each_call
def test_work_is_queued_on_the_current_stream_without_waiting(call):
    x = torch.randn(300, 1000)
    source, stream = x.cuda(), torch.cuda.Stream()
    late = torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)
        torch.cuda.set_sync_debug_mode("error")
        try:
            result = call(late.copy_(source))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    stream.synchronize()
    torch.testing.assert_close(result.cpu(), call(x))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@each_call
def test_a_device_that_is_not_the_current_one(call):
    x = torch.randn(300, 1000)
    torch.testing.assert_close(call(x.to("cuda:1")).cpu(), call(x))


@each_call
def test_graphs(call):
    x, graph = torch.zeros(300, 1000, device="cuda"), torch.cuda.CUDAGraph()
    call(x)
    with torch.cuda.graph(graph):
        result = call(x)
    x.normal_()
    graph.replay()
    assert_identical(result, call(x))


def test_dropout_follows_the_seed_and_draws_again_in_each_replay():
    x, graph = torch.ones(10_000, device="cuda"), torch.cuda.CUDAGraph()
    torch.manual_seed(3)
    first = mxops.dropout(x)
    torch.manual_seed(3)
    assert_identical(mxops.dropout(x), first)
    with torch.cuda.graph(graph):
        result = mxops.dropout(x)
    graph.replay()
    before = result.clone()
    graph.replay()
    assert 0.45 < (result != before).float().mean() < 0.55


def test_autocast_runs_softmax_in_float32():
    with torch.autocast("cuda"):
        assert mxops.fast_softmax(torch.ones(3, device="cuda").half()).dtype == torch.float32


@pytest.mark.slow
def test_offsets_past_2_to_the_31():
    if torch.cuda.mem_get_info()[0] < 20e9:
        pytest.skip("needs 20 GB on the GPU")
    x = torch.zeros(2**21 + 1, 1024, dtype=torch.bfloat16, device="cuda")
    x[-1, -2:] = torch.tensor([60.0, 59.0])
    assert mxops.topk(x.view(-1), 2).indices.tolist() == [x.numel() - 2, x.numel() - 1]
    torch.testing.assert_close(mxops.fast_softmax(x)[-1], x[-1].softmax(0))
    assert mxops.dropout(x, 1e-12)[-1, -3:].tolist() == [0, 60, 59]
    assert mxops.broadcast_add(x, x[-1])[-1, -3:].tolist() == [0, 120, 118]


def _train_on_nccl(rank, ranks, store, threshold):
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=ranks)
    module = given().cuda()
    model, state = hooked(module, mxops.ddp.CompressionState(threshold=threshold))
    torch.manual_seed(rank)
    unsent = [torch.zeros_like(weight) for weight in module.weights]
    for _ in range(4):
        gradients = [torch.randn_like(weight) for weight in module.weights]
        module.zero_grad()
        model(gradients).backward()
        for left, gradient, weight in zip(unsent, gradients, module.weights):
            left += gradient - weight.grad
    residuals = state.state_dict()["residuals"]
    for position, left in enumerate(unsent):
        left -= residuals.get(position, torch.zeros(())).cuda()
        dist.all_reduce(left)
        assert left.abs().max() < 1e-4
    dist.destroy_process_group()


@pytest.mark.slow
@pytest.mark.parametrize("threshold", [None, 0.5])
def test_the_hook_on_nccl_loses_nothing(threshold, tmp_path):
    ranks = min(2, torch.cuda.device_count())
    train = f"import runpy; runpy.run_path({__file__!r})['_train_on_nccl']"
    with concurrent.futures.ThreadPoolExecutor() as pool:
        calls = [f"{train}({rank}, {ranks}, '{tmp_path}/store', {threshold})" for rank in range(ranks)]
        for result in pool.map(lambda code: run_python(code, PYTHONPATH=f"{ROOT}:{ROOT}/tests"), calls):
            output_of(result)
