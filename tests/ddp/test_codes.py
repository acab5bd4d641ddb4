"""The two codes, in one process, against their definitions."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mxops
from mxops._loader import native
from mxops.ddp._layout import Entry, shard, table

from support import assert_identical, at_each_thread_count, each_float, floats, on_other_device

ops = torch.ops.mxops


def new_status():
    return torch.zeros(2, dtype=torch.int64)


def round_trip(gradient, residual, threshold=0.0, scale=1.0, call=lambda op, *args: op(*args)):
    """Returns the message, what it decodes to, the count of values sent, and whether all were finite."""
    whole = shard([Entry(0, gradient.numel(), False)], gradient.element_size(), 0, 1)
    rows, message = table([whole], [0]), torch.zeros(whole.nbytes, dtype=torch.uint8)
    status, decoded = new_status(), torch.empty_like(gradient)
    call(ops._exchange_encode, gradient, [residual], rows, message, threshold, scale, status)
    call(ops._exchange_decode, decoded, rows, message[None], threshold == 0, 1, status)
    return message, decoded, int(status[0]), not status[1]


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
        _, decoded, count, _ = round_trip(gradient, ours, 0.5)
        assert_identical((decoded.float(), ours, count), (want, theirs, int(want.count_nonzero())))


@pytest.mark.kernel
@pytest.mark.parametrize("threshold", [0.0, 0.5])
@pytest.mark.parametrize("bad", [torch.inf, -torch.inf, torch.nan])
def test_a_non_finite_value_spoils_its_block_and_stays_out_of_the_residual(bad, threshold):
    gradient, residual = torch.randn(600), torch.ones(600)
    gradient[599] = bad
    _, decoded, _, finite = round_trip(gradient, residual, threshold)
    assert not finite and decoded[512:].isnan().all() and decoded[:512].isfinite().all()
    assert (residual[512:] == 1).all()


@pytest.mark.kernel
def test_zero_constant_and_huge_blocks():
    gradient = torch.tensor([0.0, -0.0, 0.375, torch.finfo().max]).repeat_interleave(256)
    residual = torch.tensor([7.0, 7.0, 0.0, 0.0]).repeat_interleave(256)
    _, decoded, _, finite = round_trip(gradient, residual)
    assert finite and decoded[::256].tolist() == [0, 0, 0.375, torch.finfo(torch.bfloat16).max]
    assert residual[::256][:3].tolist() == [7, 7, 0]


@pytest.mark.parametrize("threshold", [0.0, 0.5])
def test_bytes_are_the_same_for_any_threads_instruction_set_and_device(threshold):
    gradient = torch.randn(100_003)

    def result(**options):
        residual = gradient.flip(0)
        return *round_trip(gradient, residual, threshold, 4.0, **options), residual

    want = at_each_thread_count(result)
    assert_identical(result(call=on_other_device), want)
    for isa in native.supported_isas():
        native.select_isa(isa)
        assert_identical(result(), want)


@pytest.mark.kernel
@each_float
@pytest.mark.parametrize("call", [lambda op, *args: op(*args), on_other_device], ids=["cpu", "staged"])
@pytest.mark.parametrize("last", [1.0, torch.inf])
def test_merging_leaves_in_the_bucket_what_other_ranks_decode(dtype, call, last):
    whole = shard([Entry(0, 700, False), Entry(1, 300, True)], dtype.itemsize, 0, 1)
    rows, (theirs, ours) = table([whole], [0]), torch.zeros(2, whole.nbytes, dtype=torch.uint8)
    their_bucket, bucket, decoded = torch.randn(3, 1000).to(dtype)
    bucket[699] = last
    ops._exchange_encode(their_bucket, [torch.zeros(700)], rows, theirs, 0.0, 1.0, new_status())
    merging, decoding = new_status(), new_status()
    call(ops._exchange_merge, bucket, [torch.zeros(700)], rows, ours, theirs[None], 1.0, 3, merging)
    ops._exchange_decode(decoded, rows, ours[None], True, 3, decoding)
    assert merging[1] == decoding[1] == (last != 1)
    assert_identical(bucket, decoded)


@given(sizes=st.lists(st.tuples(st.integers(0, 9000), st.booleans()), max_size=6), ranks=st.integers(1, 40))
def test_every_value_has_one_owner(sizes, ranks):
    entries = [Entry(position, *size) for position, size in enumerate(sizes)]
    owners = torch.zeros(sum(entry.numel for entry in entries))
    for segment in itertools.chain(*(shard(entries, 2, rank, ranks).segments for rank in range(ranks))):
        owners[segment.first_in_bucket : segment.first_in_bucket + segment.numel] += 1
        assert segment.first_byte % 4 == 0
    assert (owners == 1).all()


@pytest.mark.parametrize(
    "row", [[0, 1, 0, 256, 0], [0, 0, 1, 256, 0], [0, 0, 0, 256, 4], [1, 0, 0, 256, 0], [0, 0, -1, 1, 0]]
)
def test_a_segment_out_of_bounds_is_refused(row):
    message = torch.zeros(68, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match="outside in row 0"):
        ops._exchange_encode(
            torch.ones(256), [torch.ones(256)], torch.tensor([row]), message, 0.0, 1.0, new_status()
        )
