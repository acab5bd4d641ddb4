"""accelerate() on CUDA tensors."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import mxops

from support import assert_identical, assert_same_layout, each_float


def with_gradient(call, x):
    x = x.detach().requires_grad_()
    torch.manual_seed(1)
    y = call(x)
    return y, torch.autograd.grad(y, x, torch.randn(y.shape, device=y.device, dtype=y.dtype))[0]


def replaced_in(call, x, cuda=True, **tolerances):
    want = with_gradient(call, x)
    with mxops.accelerate(cuda=cuda) as acceleration:
        got = with_gradient(call, x)
    torch.testing.assert_close(got, want, **tolerances)
    assert_same_layout(got[0], want[0])
    return acceleration.report()


@each_float
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_softmaxes(gpu, name, dim, dtype):
    x = torch.randn(50, 30, 70, device=gpu, dtype=dtype).transpose(0, 1)
    loose = {"rtol": 0.02, "atol": 0.1} if dtype.itemsize == 2 else {}
    assert replaced_in(lambda x: getattr(x, name)(dim), x, **loose) == {name: 1, f"{name} backward": 1}


def test_a_softmax_that_widens_stays_with_torch(real_gpu):
    x = torch.randn(50, 70, device=real_gpu).half()
    assert replaced_in(lambda x: x.softmax(1, torch.float32), x) == {}


def test_topk(gpu):
    assert replaced_in(lambda x: x.topk(9).values, torch.randn(50, 7000, device=gpu)) == {"topk": 1}


@pytest.mark.parametrize("product", [torch.mm, torch.sparse.mm, lambda a, b: torch.addmm(b, a, b, alpha=2)])
def test_sparse_products(gpu, product):
    a = torch.randn(90, 90, device=gpu).relu().to_sparse_csr()
    report = replaced_in(lambda b: product(a, b), torch.randn(90, 20, device=gpu), rtol=1e-4, atol=1e-4)
    assert report == {"sparse product": 2}


def test_mistakes_get_torchs_errors(real_gpu):
    x = torch.ones(3, 3, device=real_gpu)
    with mxops.accelerate(cuda=True):
        with pytest.raises(RuntimeError, match="out of range"):
            x.topk(4)
        with pytest.raises(IndexError):
            x.softmax(2)
        with pytest.raises(RuntimeError, match="device|CUDA"):
            x.to_sparse_csr() @ x.cpu()


def test_dropout(gpu):
    with mxops.accelerate(cuda=True) as acceleration:
        x = torch.ones(100_000, device=gpu, requires_grad=True)
        y = F.dropout(x, 0.25)
    assert acceleration.report() == {"dropout": 1} and 0.24 < (y == 0).float().mean() < 0.26
    assert_identical(torch.autograd.grad(y.sum(), x)[0], y.detach())


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("forward", [False, None, True])
@pytest.mark.parametrize("backward", [False, None, True])
def test_a_checkpoint_draws_the_same_wherever_the_switch_stands(gpu, reentrant, forward, backward):
    small, large = (torch.ones(size, device=gpu, requires_grad=True) for size in (1000, 2**24))
    with mxops.accelerate(cuda=forward):
        results = checkpoint(lambda x: F.dropout(x) * x, small, use_reentrant=reentrant)
        both = checkpoint(
            lambda *xs: tuple(F.dropout(x) * x for x in xs), small, large, use_reentrant=reentrant
        )
    with mxops.accelerate(cuda=backward):
        (results.sum() + both[0].sum() + both[1].sum()).backward()
    assert_identical((small.grad, large.grad), (2 * (results + both[0]).detach(), 2 * both[1].detach()))


def test_cuda_false_replaces_nothing(real_gpu):
    x = torch.randn(4096, 4096, device=real_gpu)
    assert replaced_in(lambda x: F.dropout(x.softmax(0)).topk(5).values, x, cuda=False) == {}


def test_a_captured_step_draws_anew_in_each_replay(real_gpu):
    x, graph = torch.randn(4096, 4096, device=real_gpu, requires_grad=True), torch.cuda.CUDAGraph()
    with mxops.accelerate(cuda=True) as acceleration, torch.cuda.graph(graph):
        y = checkpoint(lambda x: F.dropout(x) * x, x, use_reentrant=False, preserve_rng_state=False)
        weights = F.dropout(y.softmax(1))
    graph.replay()
    before = weights.clone()
    graph.replay()
    assert acceleration.report() == {"dropout": 2, "softmax": 1} and not torch.equal(weights, before)
