"""The operators at the sizes for which a GPU's launch changes."""

import pytest
import torch

import mxops

from support import assert_identical, assert_near, each_float

# The launch depends on the length of a row, its alignment, and whether the rows fill the device.
LENGTHS = [3, 10, 31, 64, 197, 1000, 2048, 4099, 12_000, 32_000, 50_257, 151_936, 600_001, 3_000_000]


@pytest.fixture
def filling(gpu, n):
    """How many elements keep all of the device busy."""
    if gpu.type != "cuda" and n > 1000:
        pytest.skip("short rows are enough to try the test itself")
    return 20_000_000 if gpu.type == "cuda" else 10_000


@each_float
@pytest.mark.parametrize("n,inner", [(n, inner) for n in LENGTHS for inner in (1, 7, 256) if n * inner < 5e7])
def test_softmax_at_sizes_that_fill_the_device(gpu, filling, n, inner, dtype):
    for elements in 1, filling:
        x = 3 * torch.randn(-(-elements // (n * inner)), n, inner, device=gpu, dtype=dtype)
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
def test_topk_at_sizes_that_fill_the_device(gpu, filling, n, values, dtype):
    for rows in (1, -(-filling // (3 * n))):
        x = torch.randn(rows, n, device=gpu).to(dtype)
        x = {"random": x, "ascending": x.sort().values, "few": x.round()}[values]
        want = x.sort(descending=True, stable=True)
        for k in {min(n, k) for k in (1, 5, 50, 300, 2000, n // 2)}:
            assert_identical(tuple(mxops.topk(x, k)), (want.values[:, :k], want.indices[:, :k]))


@pytest.mark.parametrize("width", [1, 3, 16, 64, 100, 512])
@pytest.mark.parametrize("transpose", [False, True])
def test_sparse_products_with_a_few_very_long_rows(real_gpu, width, transpose):
    """The bound rests on CUDA's tree of short sums, whose pieces are shorter than the CPU's."""
    size, entries = 50_000, 1_000_000
    places = (torch.rand(2, entries, device=real_gpu) ** 6 * size).long()
    a = torch.sparse_coo_tensor(places, torch.randn(entries, device=real_gpu), (size, size)).coalesce()
    b = torch.randn(size, width, device=real_gpu)
    want = (a.t() if transpose else a).double() @ b.double()
    got = mxops.sparse_dot(a.to_sparse_csr(), b, transpose)
    assert_near(got, want, atol=1e-6 * want.abs().max())
    assert_identical(mxops.sparse_dot(a.to_sparse_csr(), b, transpose), got)
