import contextlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mxops

from support import (
    assert_identical,
    at_each_thread_count,
    floats,
    on_other_device,
    shapes,
    tensors,
    with_layout,
)

pytestmark = pytest.mark.kernel


def reference(grad, residual, threshold):
    """The packed bytes, the new residual, and the values sent."""
    wide = torch.promote_types(grad.dtype, torch.float32)
    owed = residual.to(wide) + grad.to(wide)
    sign = (owed >= threshold).to(wide) - (owed <= -threshold).to(wide)
    bits = torch.stack([sign != 0, sign > 0], -1).flatten().numpy()
    packed = np.packbits(np.pad(bits, (0, -len(bits) % 32)))
    return (
        torch.from_numpy(packed),
        (owed - sign * threshold).to(grad.dtype),
        sign.flatten().float() * threshold,
    )


@pytest.mark.parametrize("call", [lambda op, *args: op(*args), on_other_device], ids=["kernel", "composite"])
@given(data=st.data(), shape=shapes(), dtype=floats, threshold=st.sampled_from([0.3, 1.0, 2.0]))
def test_round_trip(call, data, shape, dtype, threshold):
    grad = data.draw(tensors(shape, dtype))
    layout = data.draw(st.sampled_from(["contiguous", "permuted", "gapped"]))
    residual = with_layout(data.draw(tensors(shape, dtype, scale=0.3)).clone(), layout)
    packed, left, sent = reference(grad, residual, threshold)
    assert_identical(call(torch.ops.mxops.quantize_2bit, grad, residual, threshold), packed)
    assert_identical(residual, left)
    assert_identical(call(torch.ops.mxops.dequantize_2bit, packed, grad.numel(), threshold), sent)


def test_bytes_and_values_exactly_at_the_threshold():
    residual = torch.zeros(5)
    packed = mxops.quantize_2bit(torch.tensor([0.5, -0.5, 0.25, 2.0, -1.0]), residual, 0.5)
    assert packed.tolist() == [0b11_10_00_11, 0b10_00_00_00, 0, 0]
    assert residual.tolist() == [0, 0, 0.25, 1.5, -0.5]


def test_threads():
    grad = torch.randn(300_007)

    def round_trip():
        residual = torch.zeros_like(grad)
        packed = mxops.quantize_2bit(grad, residual, 0.5)
        return packed, residual, mxops.dequantize_2bit(packed, len(grad), 0.5)

    assert_identical(at_each_thread_count(round_trip), reference(grad, torch.zeros_like(grad), 0.5))


def test_autograd_sees_the_residual_change():
    weight, residual = torch.ones(4, requires_grad=True), torch.zeros(4)
    out = weight * residual
    assert not mxops.quantize_2bit(weight, residual, 0.5).requires_grad and not residual.requires_grad
    with pytest.raises(RuntimeError, match="inplace"):
        out.sum().backward()


@pytest.mark.parametrize(
    "strides,overlaps", [((1, 1), True), ((4, 2), True), ((0, 1), True), ((2, 3), False)]
)
def test_a_residual_that_overlaps_itself_is_refused(strides, overlaps):
    memory = torch.zeros(40)
    grad, residual = torch.full((3, 3), 0.25), memory.as_strided((3, 3), strides)
    with pytest.raises(RuntimeError, match="overlaps itself") if overlaps else contextlib.nullcontext():
        mxops.quantize_2bit(grad, residual, 0.5)
    assert memory.sum() == (0 if overlaps else 9 * 0.25)


def test_a_negative_view_is_read_but_not_written():
    negative = torch.complex(torch.zeros(4), torch.tensor([1.0, -1, 0, 1])).conj().imag
    assert mxops.quantize_2bit(negative, torch.zeros(4), 0.5)[0] == 0b10_11_00_10
    with pytest.raises(RuntimeError, match="mxops.quantize_2bit: .*negative view"):
        mxops.quantize_2bit(torch.ones(4), negative, 0.5)
