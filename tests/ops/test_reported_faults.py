"""Faults that users met in other libraries' versions of these operators.

Expected values come from float64 torch, numpy, scipy or plain maths. Cases
that could hang or kill the interpreter run this file again as a child process.
"""

import math
import os
import struct
import sys
import threading
import time

import numpy as np
import pytest
import torch

import mxops  # noqa: F401  (registers the operators)

from support import ROOT, run

ops = torch.ops.mxops
INF, NAN = math.inf, math.nan
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
RTOL = {torch.float32: 4e-6, torch.float64: 1e-12, torch.float16: 1.5e-3, torch.bfloat16: 1.2e-2}
each_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)
each_index = pytest.mark.parametrize("itype", [torch.int32, torch.int64], ids=str)
pytestmark = pytest.mark.kernel


@pytest.fixture(autouse=True)
def seeded_and_restored():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # cases about work splitting raise this themselves
    torch.manual_seed(20171204)
    yield
    torch.set_num_threads(threads)


def close(got, want, rtol=0.0, atol=0.0):
    want = torch.as_tensor(want, dtype=torch.float64)
    torch.testing.assert_close(got.detach().double(), want.detach(), rtol=rtol, atol=atol, equal_nan=True)


def csr(crow, col, values, shape, itype=torch.int64):
    return torch.sparse_csr_tensor(
        torch.as_tensor(crow, dtype=itype),
        torch.as_tensor(col, dtype=itype),
        torch.as_tensor(values, dtype=torch.float32),
        shape,
        check_invariants=False,
    )


def in_child(function, timeout=40, **env):
    child = run([sys.executable, __file__, function.__name__], timeout, PYTHONPATH=ROOT / "tests", **env)
    return child.returncode, child.stdout


# ---------------------------------------------------------------- topk


@pytest.mark.parametrize("rows", [1, 4])
def test_topk_indices_stay_exact_past_2_to_24(rows):
    torch.set_num_threads(2)
    width = 2**24 // rows + 1002
    x = torch.zeros(rows, width)
    spots = [width - 1, width - 3, 7, width - 2]
    x[:, spots] = torch.tensor([9.0, 8.0, 7.0, 6.0])
    values, indices = ops.topk(x, 4)
    assert indices.dtype == torch.int64
    assert indices.tolist() == [spots] * rows
    assert values.tolist() == [[9.0, 8.0, 7.0, 6.0]] * rows


@each_float
@pytest.mark.parametrize("width", [9, 700, 40_001])
def test_topk_ranks_nan_above_infinity(dtype, width):
    x = torch.rand(width).to(dtype)
    last, mid = width - 1, width // 2
    x[0], x[last], x[2], x[mid], x[1] = NAN, NAN, INF, -INF, -3.0
    values, indices = ops.topk(x, 3)
    assert indices.tolist() == [0, last, 2]
    close(values, [NAN, NAN, INF])
    assert ops.topk(x, 1)[1].tolist() == [0]
    assert ops.topk(x, 1, -1, False)[1].tolist() == [mid]
    assert ops.topk(x, 2, -1, False)[1].tolist() == [mid, 1]
    assert ops.topk(x, width, -1, False)[1][-3:].tolist() == [2, 0, last]


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("shape,dim", [((6, 50), 1), ((3000, 5), 0), ((150_000,), 0)])
def test_topk_ties_go_to_the_lower_index(shape, dim, largest):
    torch.set_num_threads(3)
    x = torch.randint(0, 4, shape).float()
    order = np.argsort(-x.numpy() if largest else x.numpy(), axis=dim, kind="stable")
    for k in (1, 5, shape[dim] // 3, shape[dim]):
        want = order.take(np.arange(k), axis=dim)
        values, indices = ops.topk(x, k, dim, largest)
        assert np.array_equal(indices.numpy(), want)
        assert torch.equal(values, x.gather(dim, indices))
        loose = ops.topk(x, k, dim, largest, False)[1]
        assert np.array_equal(np.sort(loose.numpy(), dim), np.sort(want, dim))


@pytest.mark.parametrize(
    "shape,k,out", [((4, 6), 0, (4, 0)), ((0,), 0, (0,)), ((3, 0), 0, (3, 0)), ((0, 6), 2, (0, 2))]
)
def test_topk_with_nothing_to_select(shape, k, out):
    x = torch.randn(shape, requires_grad=True)
    values, indices = ops.topk(x, k)
    assert values.shape == out and indices.shape == out and indices.dtype == torch.int64
    values.sum().backward()
    assert torch.equal(x.grad, torch.zeros(shape))
    for bad in (-1, shape[-1] + 1):
        with pytest.raises((RuntimeError, ValueError, IndexError)):
            ops.topk(x, bad)


# ---------------------------------------------------------------- softmax and exp


@pytest.mark.parametrize("dim", [0, 1])
def test_softmax_of_rows_far_below_zero(dim):
    base = torch.tensor([-200.0, -3e4, -1e9, -1e30, torch.finfo(torch.float32).min])
    x = base[:, None] - torch.arange(21.0) / 4
    x = x if dim == 1 else x.t().contiguous()
    close(ops.fast_softmax(x, dim), torch.softmax(x.double(), dim), RTOL[torch.float32])


@each_float
def test_softmax_special_rows_do_not_depend_on_width(dtype):
    for width in (2, 7, 8, 15, 16, 17, 63, 64, 127, 128, 129, 1025):
        x = torch.rand(5, width).to(dtype)
        x[0] = -INF
        x[1, -1] = NAN
        x[2, 0] = INF
        x[3, ::2] = -INF
        got = ops.fast_softmax(x)
        assert got[:3].isnan().all(), width
        assert (got[3, ::2] == 0).all(), width
        close(got, torch.softmax(x.double(), -1), RTOL[dtype])
        close(ops.fast_log_softmax(x), torch.log_softmax(x.double(), -1), RTOL[dtype], RTOL[dtype])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("dim", [0, 1])
def test_softmax_over_long_half_precision_rows(dtype, dim):
    torch.set_num_threads(2)
    for width in (5000, 131_072):  # the second normaliser exceeds float16's range
        x = (torch.rand(3, width) / 8).to(dtype)
        x = x if dim == 1 else x.t().contiguous()
        got = ops.fast_softmax(x, dim)
        assert got.dtype == dtype
        close(got, torch.softmax(x.double(), dim), RTOL[dtype], 2.0**-24)
        close(ops.fast_log_softmax(x, dim), torch.log_softmax(x.double(), dim), RTOL[dtype])


@each_index
def test_softmax_length_zero_and_garbage_padding(itype):
    lengths = [0, 1, 17, 33, 40]
    x = torch.randn(5, 40)
    for row, filler in enumerate([1.0, NAN, INF, 1e30]):
        x[row, lengths[row] :] = filler
    x.requires_grad_()
    head = torch.randn(5, 40)
    got = ops.fast_softmax(x, -1, 2.0, torch.tensor(lengths, dtype=itype))
    got.backward(head)
    for row, n in enumerate(lengths):
        assert (got[row, n:] == 0).all() and (x.grad[row, n:] == 0).all()
        live = x[row, :n].detach().double().requires_grad_()
        want = torch.softmax(live / 2, 0)
        want.backward(head[row, :n].double())
        close(got[row, :n], want, RTOL[torch.float32])
        close(x.grad[row, :n], live.grad, 1e-5, 1e-6)


def test_exp_at_and_beyond_the_ends_of_its_range():
    inside = torch.cat([torch.linspace(-87.3, 88.72, 20_001), torch.linspace(88.3, 88.72, 99)])
    close(ops.fast_exp(inside), inside.double().exp(), 2e-6)
    # Subnormal results may be flushed, but not be large or negative.
    faint = torch.linspace(-104.0, -87.4, 99)
    got = ops.fast_exp(faint)
    assert ((got >= 0) & (got <= torch.finfo(torch.float32).tiny)).all()
    for dtype in FLOATS:
        top = torch.finfo(dtype).max
        edge = math.log(top) + 1
        x = torch.tensor([edge, 2000.0, top, INF, -2000.0, -top, -INF, NAN, 0.0], dtype=dtype)
        close(ops.fast_exp(x.repeat(9)), [INF, INF, INF, INF, 0.0, 0.0, 0.0, NAN, 1.0] * 9)


# ---------------------------------------------------------------- dropout


def test_dropout_follows_the_seed_at_any_thread_count():
    x = torch.ones(2**18 + 5)

    def draw(seed, threads):
        torch.set_num_threads(threads)
        torch.manual_seed(seed)
        return ops.dropout(x, 0.5) != 0, ops.dropout(x, 0.5) != 0

    first, second = draw(11, 1)
    for threads in (2, 3):
        again = draw(11, threads)
        assert torch.equal(again[0], first) and torch.equal(again[1], second)
    state = torch.get_rng_state()
    third = ops.dropout(x, 0.5)
    torch.set_rng_state(state)
    assert torch.equal(ops.dropout(x, 0.5), third)

    # No shifted copy of a mask may appear inside itself, the next call, or the next seed's mask.
    def spectrum(mask):
        return np.fft.rfft(mask.numpy() * 2.0 - 1.0, 2**20)

    for other in (first, second, draw(12, 2)[0]):
        overlap = np.fft.irfft(spectrum(first) * spectrum(other).conj())
        assert np.abs(overlap[1 if other is first else 0 :]).max() < 7 * math.sqrt(x.numel())


def test_dropout_at_the_ends_of_the_probability_range():
    x = torch.ones(2**23)
    for _ in range(3):  # enough draws that a 24-bit sample is likely to be exactly zero
        assert torch.equal(ops.dropout(x, 0.0), x)
    assert ops.dropout(x[: 2**20], 1e-12).count_nonzero() == 2**20
    dropped = x.numel() - ops.dropout(x, 5e-6).count_nonzero()
    kept = ops.dropout(x, 1 - 5e-6).count_nonzero()
    assert 12 <= dropped <= 80 and 12 <= kept <= 80  # each has mean 42, deviation 6.5
    small = torch.randn(1000, requires_grad=True)
    out = ops.dropout(small, 1.0)
    out.sum().backward()
    assert (out == 0).all() and (small.grad == 0).all()
    for bad in (-0.1, 1.1, NAN):
        with pytest.raises((RuntimeError, ValueError)):
            ops.dropout(small, bad)


@each_float
@pytest.mark.parametrize("axes", [[], [0], [0, 2]], ids=str)
def test_dropout_scales_once_each_way(dtype, axes):
    x = (torch.rand(4, 2000, 6) + 1).to(dtype).requires_grad_()
    head = (torch.rand(4, 2000, 6) + 1).to(dtype)
    out = ops.dropout(x, 0.3, True, axes)
    out.backward(head)
    kept = out != 0
    close(out, x.double() * kept / 0.7, RTOL[dtype])
    close(x.grad, head.double() * kept / 0.7, RTOL[dtype])
    assert abs(kept.double().mean() - 0.7) < 0.06
    for axis in range(3):
        assert bool((kept == kept.narrow(axis, 0, 1)).all()) == (axis in axes)
    x.grad = None
    resting = ops.dropout(x, 0.3, False, axes)
    resting.backward(head)
    assert torch.equal(resting, x) and torch.equal(x.grad, head)


def test_dropout_calls_are_not_merged_by_the_compiler():
    def twice(x):
        return ops.dropout(x, 0.5) + 10 * ops.dropout(x, 0.5)

    compiled = torch.compile(twice, backend="aot_eager", fullgraph=True)
    x = torch.ones(4000, requires_grad=True)
    out = compiled(x)
    assert set(out.tolist()) == {0.0, 2.0, 20.0, 22.0}  # one shared mask would give only 0 and 22
    out.sum().backward()
    assert torch.equal(x.grad, out)
    assert not torch.equal(compiled(x), out)


# ---------------------------------------------------------------- CSR


@each_index
def test_sparse_unsorted_and_repeated_columns_add_up(itype):
    crow = [0, 0, 4, 4, 9, 10, 10]
    col = [3, 0, 3, 1, 2, 2, 2, 2, 0, 1]
    values = [1.0, -2.0, 4.0, 0.5, 1.0, 2.0, 3.0, 4.0, -8.0, 6.0]
    dense = np.zeros((6, 4))
    np.add.at(dense, (np.repeat(np.arange(6), np.diff(crow)), col), values)
    a = csr(crow, col, values, (6, 4), itype)
    for transpose in (False, True):
        left = dense.T if transpose else dense
        b = torch.randint(-9, 9, (left.shape[1], 19)).float()
        close(ops.sparse_dot(a, b, transpose), left @ b.numpy())
    for dim in (0, 1):
        close(ops.sparse_sum(a, dim), dense.sum(dim))
        close(ops.sparse_mean(a, dim), dense.mean(dim), 1e-6)


@each_index
@pytest.mark.parametrize("shape", [(30, 20), (0, 20), (30, 0)], ids=str)
def test_sparse_without_stored_entries(shape, itype):
    a = csr([0] * (shape[0] + 1), [], [], shape, itype)
    for transpose in (False, True):
        outer, inner = shape[::-1] if transpose else shape
        b = torch.randn(inner, 7, requires_grad=True)
        torch.full((outer, 7), NAN)  # freed at once, so an unwritten output is likely to show
        out = ops.sparse_dot(a, b, transpose)
        assert out.layout == torch.strided and torch.equal(out, torch.zeros(outer, 7))
        out.sum().backward()
        assert torch.equal(b.grad, torch.zeros(inner, 7))
    for dim in (0, 1):
        assert torch.equal(ops.sparse_sum(a, dim), torch.zeros(shape[1 - dim]))
        if shape[dim]:
            assert torch.equal(ops.sparse_mean(a, dim), torch.zeros(shape[1 - dim]))


def child_mistaken_csr():
    mistakes = {
        "columns counted from one": ([0, 1, 2, 3], [1, 2, 3]),
        "padding id left in": ([0, 1, 2, 3], [0, -1, 2]),
        "ids from a larger vocabulary": ([0, 1, 2, 3], [0, 1, 5_000_000]),
        "offsets counted from one": ([1, 2, 3, 4], [0, 1, 2]),
        "row lengths given as offsets": ([0, 2, 0, 1], [0, 1, 2]),
        "offsets out of order": ([0, 2, 1, 3], [0, 1, 2]),
        "offsets past the entries": ([0, 1, 2, 900], [0, 1, 2]),
    }
    calls = {
        "dot": lambda a: ops.sparse_dot(a, torch.ones(3, 4)),
        "transposed dot": lambda a: ops.sparse_dot(a, torch.ones(3, 4), True),
        "column sum": lambda a: ops.sparse_sum(a, 0),
        "column mean": lambda a: ops.sparse_mean(a, 0),
    }
    for itype in (torch.int32, torch.int64):
        for mistake, (crow, col) in mistakes.items():
            a = csr(crow, col, [1.0, 2.0, 3.0], (3, 3), itype)
            for name, call in calls.items():
                print(itype, mistake, name, flush=True)
                with pytest.raises((RuntimeError, ValueError, IndexError)):
                    call(a)
        good = csr([0, 1, 2, 3], [0, 1, 2], [1.0, 2.0, 3.0], (3, 3), itype)
        close(ops.sparse_dot(good, torch.ones(3, 1)), [[1.0], [2.0], [3.0]])
        with pytest.raises((RuntimeError, ValueError, IndexError)):
            ops.sparse_dot(good, torch.ones(4, 1))


def test_sparse_mistaken_indices_raise():
    code, output = in_child(child_mistaken_csr)
    assert code == 0, output[-1500:]


# ---------------------------------------------------------------- broadcasting


@each_float
@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_broadcast_extremes_keep_nan_from_either_side(name, dtype):
    a = torch.randn(3, 37).to(dtype)
    a[0, ::5], a[1, -1] = NAN, NAN
    for b in (torch.tensor([[0.0], [INF], [NAN]]), torch.randn(37), torch.tensor(NAN)):
        b = b.to(dtype)
        want = getattr(np, name)(a.double().numpy(), b.double().numpy())
        op = getattr(ops, "broadcast_" + name)
        close(op(a, b), want)
        close(op(b, a), want)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "maximum", "minimum", "power", "hypot"])
def test_broadcast_with_ten_alternating_axes(name):
    a = (torch.rand([2, 1] * 5, dtype=torch.float64) + 0.5).requires_grad_()
    b = (torch.rand([1, 3] * 5, dtype=torch.float64) + 0.5).requires_grad_()
    got = getattr(ops, "broadcast_" + name)(a, b)
    want = getattr(torch, "pow" if name == "power" else name)(a, b)
    close(got, want, 1e-12)
    head = torch.randn_like(want)
    for mine, theirs in zip(torch.autograd.grad(got, (a, b), head), torch.autograd.grad(want, (a, b), head)):
        close(mine, theirs, 1e-10, 1e-10)


def test_broadcast_zero_dim_operand_promotion():
    half = torch.full((35,), 2.0**-7, dtype=torch.float16)
    scale = torch.tensor(2.0**17)  # a loss scale too large for float16; the results fit
    scaled = ops.broadcast_mul(half, scale)
    assert scaled.dtype == torch.float16
    close(scaled, [1024.0] * 35)
    close(ops.broadcast_div(scaled, scale), half)
    assert ops.broadcast_mul(half, scale.reshape(1)).dtype == torch.float32
    ints = torch.tensor([4, 9], dtype=torch.int32)
    roots = ops.broadcast_power(ints, torch.tensor(0.5))
    assert roots.dtype == torch.float32
    close(roots, [2.0, 3.0], 1e-6)
    assert ops.broadcast_add(ints, torch.tensor(1)).dtype == torch.int32
    close(ops.broadcast_div(ints, torch.tensor([[2], [0]])), [[2.0, 4.5], [INF, INF]])
    assert ops.broadcast_power(torch.tensor([3, 7]), torch.tensor(21)).tolist() == [3**21, 7**21]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_broadcast_gradient_sums_in_higher_precision(dtype):
    x = (torch.rand(30_000, 3) + 0.5).to(dtype)
    head = torch.full((30_000, 3), 2.0**-6, dtype=dtype)
    for op, terms in ((ops.broadcast_add, head.double()), (ops.broadcast_mul, head.double() * x.double())):
        bias = torch.ones(3, dtype=dtype, requires_grad=True)
        op(x, bias).backward(head)
        close(bias.grad, terms.sum(0), RTOL[dtype])


# ---------------------------------------------------------------- 2-bit gradients


@each_float
@pytest.mark.parametrize("numel", [1, 7, 16, 1003])
def test_two_bit_round_trip_in_every_dtype(dtype, numel):
    threshold = 0.5  # with gradients in eighths, every sum below is exact
    storage = torch.zeros(numel, 2, dtype=dtype)
    residual = storage[:, 0]
    for _ in range(3):
        grad = (torch.randint(-10, 11, (numel,)) / 8).to(dtype)
        before = grad.clone()
        owed = residual.double() + grad.double()
        packed = ops.quantize_2bit(grad, residual, threshold)
        assert packed.dtype == torch.uint8 and packed.numel() <= 4 * math.ceil(numel / 16)
        sent = ops.dequantize_2bit(packed, numel, threshold)
        assert sent.dtype == torch.float32
        clear = owed.abs() != threshold
        close(sent[clear], (owed.sign() * threshold * (owed.abs() > threshold))[clear])
        close(sent.double() + residual.double(), owed)
        assert torch.equal(grad, before) and (storage[:, 1] == 0).all()


# ---------------------------------------------------------------- the process around the operators


def heavy_calls():
    x = torch.rand(256, 1024)
    a = (x * (x < 0.05)).to_sparse_csr()
    return [
        lambda: ops.fast_softmax(x),
        lambda: ops.fast_log_softmax(x, 0),
        lambda: ops.fast_exp(x),
        lambda: ops.dropout(x),
        lambda: ops.broadcast_add(x, x[0]),
        lambda: ops.topk(x, 8),
        lambda: ops.sparse_dot(a, x.t()[:, :64]),
        lambda: ops.sparse_dot(a, x[:, :64], True),
        lambda: ops.sparse_sum(a, 0),
        lambda: ops.dequantize_2bit(ops.quantize_2bit(x, torch.zeros_like(x), 0.5), x.numel(), 0.5),
    ]


def child_forked_workers():
    torch.set_num_threads(2)
    calls = heavy_calls()

    class Masks(torch.utils.data.Dataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            for call in calls:
                call()
            return ops.dropout(torch.ones(256))

    Masks()[0]  # the parent's thread pool is live before the fork
    loader = torch.utils.data.DataLoader(
        Masks(), batch_size=None, num_workers=2, multiprocessing_context="fork"
    )
    masks = [tuple(mask.tolist()) for _ in range(2) for mask in loader]
    assert len(set(masks)) == 4, "workers or epochs repeated a dropout mask"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_loader_workers_neither_hang_nor_share_masks():
    code, output = in_child(child_forked_workers)
    assert code == 0, output[-1500:]


def child_one_thread():
    torch.set_num_threads(1)
    calls = heavy_calls()
    seen = []

    def measure():
        tasks = len(os.listdir("/proc/self/task"))
        everyone, mine = time.process_time(), time.thread_time()
        for call in calls * 2:
            call()
        mine = time.thread_time() - mine
        others = time.process_time() - everyone - mine
        seen.append((len(os.listdir("/proc/self/task")) - tasks, others, mine))

    measure()
    caller = threading.Thread(target=measure)  # OpenMP keeps its limit per calling thread
    caller.start()
    caller.join()
    assert len(seen) == 2
    for new_threads, others, mine in seen:
        assert new_threads <= 0 and others < 0.005 + 0.2 * mine, seen


@pytest.mark.skipif(not sys.platform.startswith("linux"), reason="reads /proc")
def test_thread_limit_is_obeyed():
    code, output = in_child(child_one_thread, OMP_NUM_THREADS="8", OPENBLAS_NUM_THREADS="1")
    assert code == 0, output[-1500:]


def test_loading_and_calling_leave_subnormals_alone():
    torch.set_num_threads(2)
    for call in heavy_calls():
        call()
    smallest_normal = sys.float_info.min
    assert struct.unpack("<q", struct.pack("<d", smallest_normal / 4))[0] == 2**50
    bits = torch.full((200_000,), 3, dtype=torch.int32)  # large enough to reach the pool's threads
    assert ((bits.view(torch.float32) * 2).view(torch.int32) == 6).all()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
