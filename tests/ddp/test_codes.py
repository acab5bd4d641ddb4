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
from mxops.ddp._layout import Entry, shard, table

from support import assert_identical, at_each_thread_count, each_float, floats, on_other_device

ADAPTIVE, THRESHOLD, ROTATED = Code(Kind.ADAPTIVE), Code(Kind.THRESHOLD, 0.5), Code(Kind.ROTATED)
each_code = pytest.mark.parametrize("code", [ADAPTIVE, THRESHOLD, ROTATED], ids=lambda code: code.kind.name)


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
@each_code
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
@pytest.mark.parametrize("code", [ADAPTIVE, ROTATED], ids=["2 bits", "4 bits"])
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
    assert owner.status.overflowed == other.status.overflowed == (last != 1)
    assert_identical(bucket, decoded)
    assert decoded[:210].view(3, 70).any(1).tolist() == [True, False, True]


@pytest.mark.kernel
@given(
    numel=st.sampled_from([1, 17, 255, 256, 257, 1000]),
    dtype=floats,
    seed=st.integers(0, 999),
    size=st.sampled_from([1e-35, 1e-14, 1.0, 1e16, 1e37]),
    tails=st.sampled_from([1, 3]),
)
def test_four_bits_are_within_a_quarter_and_leave_the_residual_alone(numel, dtype, seed, size, tails):
    torch.manual_seed(seed)
    gradient = ((torch.randn(numel) ** tails).clamp(-20, 20) * (1.0 if dtype == torch.float16 else size)).to(
        dtype
    )
    message, decoded, _, finite = round_trip(gradient, residual := torch.ones(numel), ROTATED, salt=seed)
    assert finite and len(message) == 136 * -(-numel // 256) and (residual == 1).all()
    assert (decoded.double() - gradient).norm() <= gradient.double().norm() / 4


@pytest.mark.kernel
@pytest.mark.parametrize("shape", ["normal", "constant", "heavy tails"])
def test_four_bits_are_unbiased(shape):
    gradient = {
        "normal": torch.randn(512),
        "constant": torch.ones(512),
        "heavy tails": torch.randn(512) ** 5,
    }[shape]
    draws = torch.stack([round_trip(gradient, code=ROTATED, salt=salt)[1] for salt in range(900)])
    each, mean = (draws - gradient).norm(dim=1).mean(), (draws.mean(0) - gradient).norm()
    assert each < 0.115 * gradient.norm() and mean < 1.5 * each / 30


@pytest.mark.kernel
def test_four_bits_keep_the_noise_of_large_gradients_from_small_neighbours():
    gradient = torch.randn(64, 8, 32) * torch.tensor([1, 1e-3, 0, 1e-1, 1, 1e-4, 1e-2, 0])[:, None]
    error = round_trip(gradient.flatten(), code=ROTATED)[1].view_as(gradient) - gradient
    assert (error.norm(dim=(0, 2)) <= 0.14 * gradient.norm(dim=(0, 2))).all()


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
        assert (decoded - gradient).norm() < 0.13 * gradient.norm()


@pytest.mark.kernel
@pytest.mark.parametrize("code", [ADAPTIVE, THRESHOLD], ids=["adaptive", "threshold"])
def test_a_residual_beyond_the_reach_of_the_new_gradient_is_dropped(code):
    gradient, residual = torch.full((512,), 8.0), torch.tensor([31.0, 33.0]).repeat_interleave(256)
    _, decoded, _, _ = round_trip(gradient, residual, code._replace(reach=16), loss_scale=torch.tensor(4.0))
    torch.testing.assert_close(decoded / 4 + residual, torch.tensor([33.0, 2.0]).repeat_interleave(256))


@given(sizes=st.lists(st.tuples(st.integers(0, 9000), st.booleans()), max_size=6), ranks=st.integers(1, 40))
def test_every_value_has_one_owner(sizes, ranks):
    entries = [Entry(position, *size) for position, size in enumerate(sizes)]
    owners = torch.zeros(sum(entry.numel for entry in entries))
    for segment in itertools.chain(
        *(shard(entries, ADAPTIVE, 2, rank, ranks).segments for rank in range(ranks))
    ):
        owners[segment.first_in_bucket : segment.first_in_bucket + segment.numel] += 1
        assert segment.first_byte % 4 == 0
    assert (owners == 1).all()


@pytest.mark.parametrize(
    "column,value", [(0, 1), (1, 1), (1, -1), (2, 1), (2, -1), (3, 257), (4, 4), (5, 16), (5, -1)]
)
def test_a_segment_out_of_bounds_is_refused(column, value):
    row = torch.tensor([[0, 0, 0, 256, 0, 0, 0]])
    row[0, column] = value
    with pytest.raises(RuntimeError, match="outside in row 0"):
        new_round(ADAPTIVE, torch.ones(256), torch.ones(256)).encode(row, torch.zeros(68, dtype=torch.uint8))
