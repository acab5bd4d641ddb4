"""The codes, in one process, against their definitions."""

import contextlib
import itertools
from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mxops
from mxops._loader import native
from mxops.ddp._codes import Code, Kind, Round, Status
from mxops.ddp._layout import Entry, row_length, shard, table

from support import assert_identical, at_each_thread_count, each_float, floats, on_other_device

ADAPTIVE, THRESHOLD, SCALED = Code(Kind.ADAPTIVE), Code(Kind.THRESHOLD, 0.5), Code(Kind.SCALED)
each_two_bit_code = pytest.mark.parametrize("code", [ADAPTIVE, THRESHOLD], ids=["adaptive", "threshold"])
each_code = pytest.mark.parametrize("code", [ADAPTIVE, THRESHOLD, SCALED], ids=lambda code: code.kind.name)


@contextlib.contextmanager
def through_host_copies():
    staged = {
        name: partial(on_other_device, getattr(torch.ops.mxops, name))
        for name in ("_exchange_encode", "_exchange_decode")
    }
    with mock.patch("mxops.ddp._codes.ops", SimpleNamespace(**staged)):
        yield


def new_round(code, bucket, residual, **settings):
    return Round(code, bucket, [residual], Status(bucket.device), **settings)


def round_trip(gradient, residual=None, code=ADAPTIVE, row_length=0, **settings):
    """Returns the message, what it decodes to, the count of values sent, and whether all were finite."""
    whole = shard([Entry(0, gradient.numel(), False, row_length)], code, gradient.element_size(), 0, 1)
    rows, message = table([whole], [0]), torch.zeros(whole.nbytes, dtype=torch.uint8)
    residual = torch.zeros(gradient.shape) if residual is None else residual
    round, decoded = new_round(code, gradient, residual, **settings), torch.empty_like(gradient)
    round.encode(rows, message)
    round.decode(rows, message[None], decoded)
    return message, decoded, int(round.status.values_sent), not round.status.overflowed


def adaptive(x):
    def block(values):
        size = values.abs()
        is_high = size >= values.square().mean().sqrt() * 15 / 16
        low = size[~is_high].mean().nan_to_num()
        high = ((values.square().sum() - (~is_high).sum() * low**2) / is_high.sum()).sqrt()
        return torch.where(is_high, high, low / 2).bfloat16().double().copysign(values)

    return torch.cat([block(values) for values in x.double().split(256)])


@pytest.mark.kernel
@given(
    numel=st.sampled_from([1, 17, 255, 256, 257, 1000]),
    dtype=floats,
    seed=st.integers(0, 999),
    size=st.sampled_from([1e-37, 1e-25, 1e-14, 1e-3, 1.0, 1e16, 1e37]),
)
def test_adaptive_code(numel, dtype, seed, size):
    torch.manual_seed(seed)
    size = 1.0 if dtype == torch.float16 else size
    gradient, residual = (torch.randn(numel) * size).to(dtype), torch.randn(numel) * size / 2
    x, owed = gradient.float() + residual / 4, gradient.float() + residual
    message, decoded, _, finite = round_trip(gradient, residual)
    assert finite and len(message) == 68 * -(-numel // 256)
    # A mean that lies near a tie may round either way.
    torch.testing.assert_close(decoded.double(), adaptive(x), rtol=2**-7, atol=1e-39 + 1e-7 * size)
    torch.testing.assert_close(decoded.float() + residual, owed, rtol=0, atol=1e-6 * size)


@pytest.mark.kernel
@each_float
def test_threshold_code_is_the_2_bit_operator(dtype):
    ours, theirs = torch.zeros(1003), torch.zeros(1003)
    for _ in range(4):
        gradient = (torch.randint(-10, 11, (1003,)) / 8).to(dtype)
        gradient[256:600] = 0  # residuals go on draining there
        want = mxops.dequantize_2bit(mxops.quantize_2bit(gradient.float(), theirs, 0.5), 1003, 0.5)
        _, decoded, count, _ = round_trip(gradient, ours, THRESHOLD)
        assert_identical((decoded.float(), ours, count), (want, theirs, int(want.count_nonzero())))


@pytest.mark.kernel
@each_two_bit_code
@pytest.mark.parametrize("bad", [torch.inf, -torch.inf, torch.nan])
def test_a_non_finite_value_spoils_its_block_and_stays_out_of_the_residual(bad, code):
    gradient, residual = torch.randn(600), torch.ones(600)
    gradient[599] = bad
    _, decoded, _, finite = round_trip(gradient, residual, code)
    assert not finite and decoded[512:].isnan().all() and decoded[:512].isfinite().all()
    assert (residual[512:] == 1).all()


@pytest.mark.kernel
def test_zero_constant_and_huge_blocks():
    gradient = torch.tensor([0.0, -0.0, 0.375, torch.finfo().max]).repeat_interleave(256)
    residual = torch.tensor([7.0, 7.0, 0.0, 0.0]).repeat_interleave(256)
    _, decoded, _, finite = round_trip(gradient, residual)
    assert finite and decoded[::256].tolist() == [0, 0, 0.375, torch.finfo(torch.bfloat16).max]
    assert residual[::256][:3].tolist() == [7, 7, 0]


@each_code
def test_bytes_are_the_same_for_any_threads_instruction_set_and_device(code):
    gradient = (torch.randn(1031, 97) * torch.randn(1031, 1).relu()).flatten()

    def result():
        residual = gradient.flip(0)
        return *round_trip(
            gradient, residual, code._replace(reach=4), 97, loss_scale=torch.tensor(4.0)
        ), residual

    want = at_each_thread_count(result)
    with through_host_copies():
        assert_identical(result(), want)
    for isa in native.supported_isas():
        native.select_isa(isa)
        assert_identical(result(), want)


@pytest.mark.kernel
@each_float
@pytest.mark.parametrize("code", [ADAPTIVE, SCALED], ids=["2 bits", "4 bits"])
@pytest.mark.parametrize("context", [contextlib.nullcontext, through_host_copies], ids=["cpu", "staged"])
@pytest.mark.parametrize("last", [1.0, torch.inf])
def test_merging_leaves_in_the_bucket_what_other_ranks_decode(dtype, code, context, last):
    whole = shard([Entry(0, 700, False, 70), Entry(1, 300, True)], code, dtype.itemsize, 0, 1)
    rows, (theirs, ours) = table([whole], [0]), torch.zeros(2, whole.nbytes, dtype=torch.uint8)
    their_bucket, bucket, decoded = torch.randn(3, 1000).to(dtype)
    bucket[:140], their_bucket[70:210], bucket[699] = 0, 0, last
    other, owner = (new_round(code, own, torch.zeros(700), divisor=3) for own in (their_bucket, bucket))
    other.encode(rows, theirs)
    with context():
        owner.encode(rows, ours, theirs[None])
    other.decode(rows, ours[None], decoded)
    assert owner.status.overflowed == other.status.overflowed == (last != 1 and code.has_residuals)
    assert decoded[699].isfinite() == (last == 1)
    assert_identical(bucket, decoded)
    assert decoded[:210].view(3, 70).any(1).tolist() == [True, False, True]


def in_four_bits(matrix, salt=0):
    return round_trip(matrix.flatten(), None, SCALED, matrix.size(1), salt=salt)[1].view_as(matrix)


@pytest.mark.kernel
@given(
    rows=st.sampled_from([1, 65, 300]),
    columns=st.sampled_from([1, 3, 31, 32, 96, 257]),
    dtype=floats,
    seed=st.integers(0, 999),
    size=st.sampled_from([1e-35, 1e-14, 1.0, 1e16, 1e37]),
    tails=st.sampled_from([1, 3]),
)
def test_four_bits_are_near_and_keep_zeros(rows, columns, dtype, seed, size, tails):
    torch.manual_seed(seed)
    values = (torch.randn(rows, columns) ** tails).clamp(-20, 20) * (torch.rand(rows, columns) < 0.8)
    gradient = (values * (1.0 if dtype == torch.float16 else size)).to(dtype)
    decoded = in_four_bits(gradient, seed).double()
    assert (decoded - gradient).norm() <= 0.3 * gradient.double().norm()
    assert not decoded[gradient == 0].any() and (decoded.sign() * gradient.sign() >= 0).all()


@pytest.mark.kernel
@pytest.mark.parametrize("shape", ["normal", "constant", "heavy tails"])
def test_four_bits_are_unbiased(shape):
    gradient = torch.randn(16, 48) ** {"normal": 1, "constant": 0, "heavy tails": 5}[shape]
    draws = torch.stack([in_four_bits(gradient, salt) for salt in range(900)])
    each, mean = (draws - gradient).flatten(1).norm(dim=1).mean(), (draws.mean(0) - gradient).norm()
    assert 0 < each < 0.17 * gradient.norm() and mean < 1.5 * each / 30


@pytest.mark.kernel
@pytest.mark.parametrize("shape", [(128, 128), (200, 50), (300, 9)], ids=str)
@pytest.mark.parametrize("by_row", ["even", "one large", "spread"])
@pytest.mark.parametrize("by_column", ["even", "one large", "spread"])
def test_the_error_of_four_bits_follows_each_values_own_row_and_column(shape, by_row, by_column):
    def sizes(kind, count):
        powers = {"even": torch.zeros(count), "one large": 3.0 * (torch.arange(count) == 2)}
        return 10 ** powers.get(kind, 8 * torch.rand(count) - 4)

    values, size = torch.randn(shape), sizes(by_row, shape[0])[:, None] * sizes(by_column, shape[1])
    errors = torch.stack([in_four_bits(values * size, salt) / size - values for salt in range(8)]).square()
    in_all, worst_column, worst_row = (
        float(errors.mean(axes).max()) ** 0.5 for axes in ((0, 1, 2), (0, 1), (0, 2))
    )
    assert in_all < 0.2 and worst_column < 0.3 and worst_row < (0.6 if shape[1] < 32 else 0.35)


@pytest.mark.kernel
@pytest.mark.parametrize("bad", [torch.inf, -torch.inf, torch.nan])
@pytest.mark.parametrize("columns", [1, 50])
def test_a_non_finite_value_spoils_only_its_row_in_four_bits(bad, columns):
    gradient = torch.randn(40, columns)
    gradient[7, -1] = bad
    decoded, is_clean = in_four_bits(gradient), torch.arange(40) != 7
    assert (
        decoded[7].isnan().all() and (decoded - gradient)[is_clean].norm() < 0.2 * gradient[is_clean].norm()
    )


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_four_bits_round_no_finite_value_up_to_infinity(dtype):
    gradient = (torch.randn(64, 64).clamp(-1, 1) * torch.finfo(dtype).max).to(dtype)
    assert (in_four_bits(gradient).double() - gradient).norm() < 0.2 * gradient.double().norm()


@pytest.mark.parametrize(
    "like,owners,length",
    [
        (torch.empty(512, 300), 8, 300),
        (torch.empty(300, 512).T, 8, 512),
        (torch.empty(5000), 2, 1),
        (torch.empty(2, 9000), 16, 1),
        (torch.empty(8, 256, 100), 8, 100),
        (torch.empty(1, 197, 768), 2, 768),
    ],
)
def test_a_parameter_is_split_into_the_rows_that_cost_least(like, owners, length):
    assert row_length(like, SCALED, owners) == length


@pytest.mark.kernel
@each_code
@pytest.mark.parametrize("row_length", [1, 5, 96, 256, 384, 1000])
def test_rows_without_a_gradient_arrive_as_zero_and_keep_their_residual(code, row_length):
    is_live = torch.rand(70) < 0.5
    gradient, residual = torch.randn(70, row_length) * is_live[:, None], torch.ones(70, row_length)
    decoded = round_trip(gradient.flatten(), residual, code, row_length)[1].view_as(gradient)
    assert not decoded[~is_live].any() and (residual[~is_live] == 1).all()
    if code.has_residuals:
        torch.testing.assert_close(decoded + residual, gradient + 1)
    else:
        assert (decoded - gradient).norm() < 0.18 * gradient.norm()


@pytest.mark.kernel
@each_two_bit_code
def test_a_residual_beyond_the_reach_of_the_new_gradient_is_dropped(code):
    gradient, residual = torch.full((512,), 8.0), torch.tensor([31.0, 33.0]).repeat_interleave(256)
    _, decoded, _, _ = round_trip(gradient, residual, code._replace(reach=16), loss_scale=torch.tensor(4.0))
    torch.testing.assert_close(decoded / 4 + residual, torch.tensor([33.0, 2.0]).repeat_interleave(256))


@each_code
@given(sizes=st.lists(st.tuples(st.integers(0, 9000), st.booleans()), max_size=6), ranks=st.integers(1, 40))
def test_every_value_has_one_owner(code, sizes, ranks):
    entries = [Entry(position, 3 * rows, exact, 3) for position, (rows, exact) in enumerate(sizes)]
    owners = torch.zeros(sum(entry.numel for entry in entries))
    for segment in itertools.chain(*(shard(entries, code, 2, rank, ranks).segments for rank in range(ranks))):
        owners[segment.first_in_bucket : segment.first_in_bucket + segment.numel] += 1
        assert segment.first_byte % 4 == 0
    assert (owners == 1).all()


@pytest.mark.parametrize(
    "column,value", [(0, 1), (1, 1), (1, -1), (2, 1), (2, -1), (3, 257), (4, 4), (5, 16), (5, -1)]
)
def test_a_segment_out_of_bounds_is_refused(column, value):
    row = torch.tensor([[0, 0, 0, 256, 0, 0]])
    row[0, column] = value
    with pytest.raises(RuntimeError, match="outside in row 0"):
        new_round(ADAPTIVE, torch.ones(256), torch.ones(256)).encode(row, torch.zeros(68, dtype=torch.uint8))
