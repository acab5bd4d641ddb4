"""What only a GPU can show of the operators: streams, graphs, autocast and 64-bit offsets."""

import pytest
import torch

import mxops

from support import assert_identical

pytestmark = pytest.mark.usefixtures("real_gpu")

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


def random_csr(rows, columns, density=0.05):
    return (torch.randn(rows, columns) * (torch.rand(rows, columns) < density)).cuda().to_sparse_csr()


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc], ids=str)
@pytest.mark.parametrize("transpose", [False, True])
def test_compressed_matrices_can_be_captured(layout, transpose):
    a, b = random_csr(300, 300).to_sparse(layout=layout), torch.zeros(300, 8, device="cuda")
    graph = torch.cuda.CUDAGraph()
    mxops.sparse_dot(a, b, transpose)
    with torch.cuda.graph(graph):
        result = mxops.sparse_dot(a, b, transpose)
    b.normal_()
    graph.replay()
    assert_identical(result, mxops.sparse_dot(a, b, transpose))
    (a.col_indices() if layout == torch.sparse_csr else a.row_indices())[5] = 10**6
    graph.replay()
    assert result.isnan().all()


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_capturing_coo_is_refused_by_name():
    a, b = random_csr(30, 30).to_sparse_coo(), torch.ones(30, 8, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(RuntimeError, match="COO.*to_sparse_csr"):
        mxops.sparse_dot(a, b)


def test_a_captured_training_step_matches_an_eager_one():
    weight, x = torch.randn(500, device="cuda", requires_grad=True), torch.randn(64, 500, device="cuda")

    def gradient():
        scores = mxops.fast_log_softmax(mxops.broadcast_mul(x, weight))
        return torch.autograd.grad(mxops.topk(scores, 3).values.sum(), weight)[0]

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        gradient()
    with torch.cuda.graph(graph, stream=stream):
        result = gradient()
    x.normal_()
    graph.replay()
    assert_identical(result, gradient())
