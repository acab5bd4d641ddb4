"""The kernels behind mxops.quantize."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from mxops._loader import native
from mxops.ops._formulas import FORMULAS

from support import assert_identical, at_each_thread_count, floats, on_other_device, relative_error, tensors

ops = torch.ops.mxops
each_width = pytest.mark.parametrize("bits", [8, 4])
sizes = st.sampled_from([1, 5, 16, 17, 31, 32, 33, 48, 130, 300])


def matrix(weight, bits):
    return *ops._quantize_weight(weight, bits), *weight.shape


def values(matrix):
    return FORMULAS["quantized_rows"](torch.arange(matrix[3]), *matrix, torch.float64)


def plain_profile(columns):
    return torch.arange(2.0)[:, None].repeat(1, -(-columns // 32) * 32)


@pytest.mark.byte_kernel
@given(data=st.data(), bits=st.sampled_from([8, 4]), dtype=floats, rows=sizes, columns=sizes)
def test_products_err_by_no_more_than_half_a_step_of_each_input(data, bits, dtype, rows, columns):
    leading = data.draw(st.sampled_from([(), (0,), (1,), (2, 3), (7,), (61,), (610,)]))
    x, bias = (data.draw(tensors(shape, dtype, special=False)) for shape in [(*leading, columns), (rows,)])
    weights = matrix(data.draw(tensors((rows, columns), dtype, special=False, scale=0.1)), bits)
    got, want = ops.quantized_linear(x, *weights, bias), F.linear(x.double(), values(weights), bias.double())
    peaks = (F.pad(x.double().abs(), (0, -columns % 32)) * weights[2][1]).unflatten(-1, (-1, 32)).amax(-1)
    half_steps = (peaks / (62 if bits == 8 else 254)).repeat_interleave(32, -1)[..., :columns]
    rounding = max(torch.finfo(dtype).eps, 1e-6) * (want.abs() + 3)
    assert got.dtype == dtype and got.is_contiguous()
    scaled = values((*weights[:2], plain_profile(columns), rows, columns))
    assert ((got - want).abs() <= half_steps @ scaled.abs().t() + rounding).all()


@pytest.mark.byte_kernel
@each_width
@pytest.mark.parametrize("rows", [1, 5, 70])
def test_the_largest_codes_do_not_saturate(bits, rows):
    """The inputs are as many steps as their scale allows, and the weights have each end's code."""
    codes, scales, _, *shape = matrix(torch.ones(48, 64), bits)
    codes[0], codes[1], codes[2], scales[:] = 255, 0, torch.randint(256, codes[2].shape), 1
    weights = codes, scales, plain_profile(64), *shape
    x = torch.tensor([[1.0, 1], [-1, -1], [1, 0], [1, -1], [0, -1]]).repeat(14, 32)[:rows]
    assert_close(
        ops.quantized_linear(x, *weights).double(), x.double() @ values(weights).t(), atol=1e-2, rtol=0
    )
    rounded_up = torch.tensor([30.51, 30.51] * 8 + [30.51, 32.47] * 8).repeat(rows, 2)
    assert (
        relative_error(ops.quantized_linear(rounded_up, *weights), rounded_up.double() @ values(weights).t())
        < 0.01
    )


@pytest.mark.byte_kernel
@each_width
def test_a_row_depends_on_neither_its_batch_nor_the_threads(bits):
    weights, x = matrix(torch.randn(1000, 200), bits), torch.randn(700, 200)
    x[::3, 40], x[1], x[2, 7], x[5, 199], x[8] = 300, 0, torch.nan, torch.inf, x[8] * 1e30
    whole = at_each_thread_count(lambda: ops.quantized_linear(x, *weights, None, "gelu"))
    for part in (slice(1), slice(1, 4), slice(3, 50), slice(690, None)):
        assert_identical(
            at_each_thread_count(lambda p=part: ops.quantized_linear(x[p], *weights, None, "gelu")),
            whole[part],
        )
    assert (whole[1] == 0).all() and whole.isnan().any(1).nonzero().flatten().tolist() == [2, 5]


@pytest.mark.byte_kernel
def test_a_huge_channel_does_not_drown_its_block():
    weight, x = torch.randn(64, 768), torch.randn(9, 768)
    x[:, [36, 430, 496]] = torch.tensor([150.0, -450, 600])
    weight[0, [36, 430, 496]] = 0
    weights = matrix(weight, 8)
    assert relative_error(ops.quantized_linear(x, *weights)[:, 0], x.double() @ values(weights)[0]) < 0.01


@pytest.mark.byte_kernel
def test_a_huge_channel_does_not_magnify_the_error_of_a_nearly_constant_column():
    """As in GPT-2's head, where only the differences between outputs count."""
    weight, x = torch.randn(500, 768) / 8, torch.randn(9, 768) / 2
    weight[:, [36, 496]], x[:, [36, 496]] = torch.randn(500, 2) / 1000 - 0.25, torch.tensor([70.0, 200])
    got, want = ops.quantized_linear(x, *matrix(weight, 8)), x.double() @ weight.double().t()
    assert relative_error(got - got.mean(1, True), want - want.mean(1, True)) < 0.02


def test_a_large_column_does_not_take_the_codes_of_its_block():
    weight = torch.randn(200, 64)
    weight[:, 0] *= 30
    assert relative_error(values(matrix(weight, 4))[:, 1:], weight[:, 1:].double()) < 0.13


@pytest.mark.cpu_kernel
@pytest.mark.parametrize("bits,most", [(8, 0.0053), (4, 0.084)])
@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_codes_beat_plain_rounding_and_are_the_same_everywhere(bits, most, scale, isa):
    """Rounding against each block's largest weight errs by 0.0054 and 0.086."""
    weight = torch.randn(203, 1000) * scale
    weight[3], weight[5, 40:] = 0, 0
    weights = matrix(weight, bits)
    assert (
        relative_error(values(weights), weight.double()) < most and (values(weights)[weight == 0] == 0).all()
    )
    native.select_isa("baseline")
    assert_identical(matrix(weight, bits), weights)


@each_width
def test_the_stored_format(bits):
    codes, scales = (
        torch.randint(256, (2, 3, bits, 16, 4), dtype=torch.uint8),
        torch.randn(2, 3, 16).bfloat16(),
    )
    centres, spreads = profile = torch.randn(2, 96)
    got = ops.quantized_rows(torch.arange(20), codes, scales, profile, 20, 90, torch.float32)
    for row, column in [(0, 0), (3, 17), (19, 38), (17, 89)]:
        quad = column % 32 // 4
        byte = codes[row // 16, column // 32, quad % bits, row % 16, column % 4].item()
        code = byte - 128 if bits == 8 else (byte >> 4 * (quad // 4) & 15) - 8
        scaled = code * scales[row // 16, column // 32, row % 16].item()
        assert got[row, column] == centres[column] + spreads[column] * scaled


@pytest.mark.cpu_kernel
@given(
    bits=st.sampled_from([8, 4]),
    dtype=floats,
    rows=sizes,
    columns=sizes,
    shape=st.sampled_from([(), (0,), (3, 7)]),
)
def test_rows_are_the_formulas(bits, dtype, rows, columns, shape):
    arguments = (
        torch.randint(rows, shape, dtype=torch.int32),
        *matrix(torch.randn(rows, columns), bits),
        dtype,
    )
    assert_identical(ops.quantized_rows(*arguments), on_other_device(ops.quantized_rows, *arguments))


@pytest.mark.parametrize("activation", ["identity", "gelu"])
def test_derivatives_and_transforms_are_the_formulas(activation):
    weights, x, bias = matrix(torch.randn(20, 40) / 6, 8), torch.randn(2, 3, 40), torch.randn(20)

    def derivatives(linear):
        def call(x, bias):
            return linear(x, *weights, bias, activation)

        def loss(x, bias):
            return call(x, bias).square().sum()

        return (
            torch.func.grad(loss, (0, 1))(x, bias),
            torch.func.jvp(call, (x, bias), (x, bias)),
            torch.func.vmap(call, (1, None))(x, bias),
            torch.func.hessian(loss)(x[0, 0], bias),
        )

    assert_close(
        derivatives(ops.quantized_linear), derivatives(FORMULAS["quantized_linear"]), atol=0.15, rtol=0.02
    )


def test_opcheck_and_autocast():
    weights, x = matrix(torch.randn(20, 40), 4), torch.randn(3, 40, requires_grad=True)
    torch.library.opcheck(ops.quantized_linear, (x, *weights, torch.randn(20, requires_grad=True)))
    torch.library.opcheck(ops.quantized_rows, (torch.tensor([[3, 19]]), *weights, torch.float16))
    with torch.autocast("cpu", torch.float16):
        got = ops.quantized_linear(x, *weights, torch.zeros(20))
    assert_identical(got, ops.quantized_linear(x.half(), *weights))


@pytest.mark.parametrize(
    "call,kind,message",
    [
        (lambda w: ops.quantized_linear(torch.ones(39), *w), RuntimeError, "x to have 40 features"),
        (lambda w: ops.quantized_linear(torch.ones(40).long(), *w), RuntimeError, "got int64"),
        (lambda w: ops.quantized_linear(torch.ones(40), *w, torch.ones(3)), RuntimeError, "bias of shape"),
        (
            lambda w: ops.quantized_linear(torch.ones(40), *w[:3], 33, 40),
            RuntimeError,
            "of a 33 by 40 matrix",
        ),
        (lambda w: ops.quantized_rows(torch.tensor([20]), *w, torch.float32), IndexError, "out of range"),
        (lambda w: ops.quantized_rows(torch.tensor([-1]), *w, torch.float32), IndexError, "out of range"),
        (lambda w: ops._quantize_weight(torch.ones(2, 2), 3), RuntimeError, "8 or 4, got 3"),
    ],
)
def test_bad_arguments_are_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call(matrix(torch.randn(20, 40), 8))
