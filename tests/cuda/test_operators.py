"""What only a GPU can show of the operators: streams, graphs, autocast and large sizes."""

import pytest
import torch

import mxops

from support import assert_identical, assert_near, each_float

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


# The launch depends on the length of a row, its alignment, and whether the rows fill the device.
LENGTHS = [3, 10, 31, 64, 197, 1000, 2048, 4099, 12_000, 32_000, 50_257, 151_936, 600_001, 3_000_000]


@each_float
@pytest.mark.parametrize("n,inner", [(n, inner) for n in LENGTHS for inner in (1, 7, 256) if n * inner < 5e7])
def test_softmax_at_sizes_that_fill_the_device(n, inner, dtype):
    for elements in 1, 20_000_000:
        x = 3 * torch.randn(-(-elements // (n * inner)), n, inner, device="cuda", dtype=dtype)
        grad = torch.randn_like(x)
        for ours, name in (mxops.fast_softmax, "softmax"), (mxops.fast_log_softmax, "log_softmax"):
            y = ours(x.requires_grad_(), 1)
            # Along the last axis torch's kernel is quicker, and sums more exactly.
            want = getattr(x.detach().double().transpose(1, 2), name)(2).transpose(1, 2)
            assert_near(y, want, atol=(name == "log_softmax") * 20 * torch.finfo(dtype).eps, slack=2)
            wide_y, wide_grad = y.detach().double(), grad.double()
            want = (
                wide_y * (wide_grad - (wide_grad * wide_y).sum(1, True))
                if name == "softmax"
                else wide_grad - wide_y.exp() * wide_grad.sum(1, True)
            )
            assert_near(torch.autograd.grad(y, x, grad)[0], want, atol=1e-5 * want.abs().max())


@each_float
@pytest.mark.parametrize("n", LENGTHS)
@pytest.mark.parametrize("values", ["random", "ascending", "few"])
def test_topk_at_sizes_that_fill_the_device(n, values, dtype):
    for rows in (1, -(-6_000_000 // n)):
        x = torch.randn(rows, n, device="cuda").to(dtype)
        x = {"random": x, "ascending": x.sort().values, "few": x.round()}[values]
        want = x.sort(descending=True, stable=True)
        for k in {min(n, k) for k in (1, 5, 50, 300, 2000, n // 2)}:
            assert_identical(tuple(mxops.topk(x, k)), (want.values[:, :k], want.indices[:, :k]))


@pytest.mark.parametrize("width", [1, 3, 16, 64, 100, 512])
@pytest.mark.parametrize("transpose", [False, True])
def test_sparse_products_with_a_few_very_long_rows(width, transpose):
    size, entries = 50_000, 1_000_000
    places = (torch.rand(2, entries, device="cuda") ** 6 * size).long()
    a = torch.sparse_coo_tensor(places, torch.randn(entries, device="cuda"), (size, size)).coalesce()
    b = torch.randn(size, width, device="cuda")
    want = (a.t() if transpose else a).double() @ b.double()
    got = mxops.sparse_dot(a.to_sparse_csr(), b, transpose)
    assert_near(got, want, atol=1e-6 * want.abs().max())
    assert_identical(mxops.sparse_dot(a.to_sparse_csr(), b, transpose), got)
