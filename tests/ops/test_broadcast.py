import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mxops

from support import (
    FLOATS,
    RTOL,
    assert_identical,
    assert_near,
    assert_same_layout,
    at_each_thread_count,
    each_float,
    floats,
    on_other_device,
    output_of,
    run_python,
    shapes,
    special_values,
    tensors,
)

pytestmark = pytest.mark.kernel
NAMES = ["add", "sub", "mul", "div", "maximum", "minimum", "power", "hypot"]
DTYPES = [*FLOATS, torch.int32, torch.int64, torch.int8, torch.uint8, torch.bool, torch.complex64]
each_op = pytest.mark.parametrize("name", NAMES)


def ours(name):
    return getattr(mxops, "broadcast_" + name)


def theirs(name):
    return getattr(torch, "pow" if name == "power" else name)


@st.composite
def shape_pairs(draw):
    shape = draw(shapes(max_rank=5))
    return [
        [draw(st.sampled_from([n, n, 1])) for n in shape][draw(st.sampled_from([0, 0, 1, 2])) :] for _ in "ab"
    ]


def assert_like_torch(name, a, b):
    got, want = ours(name)(a, b), theirs(name)(a, b)
    assert got.dtype == want.dtype
    assert_same_layout(got, want)
    if name in ("power", "hypot") and got.is_floating_point():
        assert_near(
            got, theirs(name)(a.double(), b.double()), slack=0.04 if got.dtype == torch.float32 else 1
        )
    else:
        assert_identical(got, want)


@each_op
@given(data=st.data(), pair=shape_pairs(), dtype=st.sampled_from(DTYPES[:6]))
def test_values_and_layout(data, pair, dtype, name):
    if name == "hypot" and not dtype.is_floating_point:
        dtype = torch.float32
    scale = 3 if dtype.is_floating_point or name == "power" else torch.iinfo(dtype).max / 8
    assert_like_torch(name, *(data.draw(tensors(shape, dtype, scale=scale)) for shape in pair))


@each_op
@each_float
def test_every_pair_of_special_values(name, dtype):
    values = [
        *special_values(dtype),
        0.5,
        -0.5,
        3,
        -3,
        -2,
        1e-4,
        2**23 + 1,
        -(2**24),
        1e-25,
        1e25,
        1 + 2**-20,
    ]
    x = torch.tensor(values, dtype=torch.float64).to(dtype)
    assert_like_torch(name, x[:, None], x)
    if name == "power":
        want = x[:, None].double() ** x.double()
        assert torch.equal(
            ours(name)(x[:, None], x).signbit() & ~want.isnan(), want.signbit() & ~want.isnan()
        )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_types_round_as_torch_does(dtype):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    for name, other in itertools.product(["mul", "add"], [1.0, 1.5, 0.3, 2.0**-9, 8.0]):
        assert_like_torch(name, every, torch.full((2, 1), other, dtype=dtype))


@each_op
def test_type_promotion(name):
    for first, second, a_shape, b_shape in itertools.product(DTYPES, DTYPES, [(), (2, 3)], [(), (3,)]):
        a, b = (torch.rand(a_shape) * 3 + 1).to(first), (torch.rand(b_shape) * 3 + 1).to(second)
        try:
            want = theirs(name)(a, b)
        except RuntimeError:
            with pytest.raises(RuntimeError, match="broadcast_" + name):
                ours(name)(a, b)
        else:
            torch.testing.assert_close(ours(name)(a, b), want)
            assert_identical(on_other_device(getattr(torch.ops.mxops, "broadcast_" + name), a, b), want)


def assert_gradients(name, a, b, head, gradients):
    full = [x.detach().double().expand(head.shape).requires_grad_() for x in (a, b)]
    for got, terms in zip(gradients, torch.autograd.grad(theirs(name)(*full), full, head.double())):
        size = terms.abs().sum_to_size(got.shape)
        assert_near(
            got, terms.sum_to_size(got.shape), 4 * RTOL[got.dtype] * size.max() if size.numel() else 0
        )


@each_op
@given(data=st.data(), pair=shape_pairs(), dtype=floats)
def test_gradients(data, pair, dtype, name):
    a, b = (
        data.draw(tensors(shape, dtype, special=False, scale=0.3)).exp().requires_grad_() for shape in pair
    )
    out = ours(name)(a, b)
    head = data.draw(tensors(out.shape, dtype, special=False, scale=0.2))
    assert_gradients(name, a, b, head, torch.autograd.grad(out, (a, b), head))


@each_op
def test_gradients_at_ties_zeros_and_nan(name):
    x = torch.tensor([0.0, 1.0, -1.0, 2.0, 0.5, torch.nan, torch.inf])
    a, b = (t.clone().requires_grad_() for t in torch.broadcast_tensors(x[:, None], x))
    got, want = (torch.autograd.grad(f(a, b).sum(), (a, b)) for f in (ours(name), theirs(name)))
    torch.testing.assert_close(got, want, equal_nan=True)


@each_op
def test_gradients_with_mixed_dtypes(name):
    x = torch.rand(4, 3) + 0.5
    others = [torch.tensor([1, 2, 3]), x[0].double() + 1, x[0].bfloat16() + 1, torch.tensor(1.5).double()]
    for other in others + [x[0] * 1j] * (name in NAMES[:4]):
        pair = [t.clone().requires_grad_(t.dtype != torch.int64) for t in (x, other)]
        leaves = [t for t in pair if t.requires_grad]
        for a, b in (pair, pair[::-1]):
            got, want = (torch.autograd.grad(f(a, b).abs().sum(), leaves) for f in (ours(name), theirs(name)))
            torch.testing.assert_close(got, want)


@pytest.mark.parametrize("name", ["sub", "mul", "power"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "left,right",
    [
        ((7, 33, 29, 31), (33, 1, 1)),
        ((70_001, 3), (3,)),
        ((301, 1, 2), (1, 515, 2)),
        ((1, 341, 3), (2100, 1, 3)),
        ((50_001, 5), (50_001, 1)),
        ((300_007,), ()),
        ((5, 70_001), (70_001,)),
        ((9, 70, 3, 130), (9, 1, 3, 1)),
    ],
    ids=str,
)
def test_each_way_of_splitting_the_work(left, right, dtype, name):
    a, b = ((torch.rand(shape) + 0.5).to(dtype).requires_grad_() for shape in (left, right))
    out = at_each_thread_count(lambda: ours(name)(a, b))
    assert_like_torch(name, a, b)
    head = torch.randn_like(out)
    assert_gradients(
        name, a, b, head, at_each_thread_count(lambda: torch.autograd.grad(out, (a, b), head, True))
    )


def test_large_results_in_memory_that_is_in_use_again():
    code = """
        import torch, mxops
        a, b = torch.randn(2999, 3001), torch.randn(3001)
        print([torch.equal(mxops.broadcast_sub(a, b), a - b) for _ in range(4)])
    """
    keep_freed_memory = {"MALLOC_MMAP_MAX_": 0, "MALLOC_TRIM_THRESHOLD_": 2**30}
    assert "[True, True, True, True]" in output_of(run_python(code, **keep_freed_memory))


def test_channels_last_in_both_directions():
    x = torch.randn(3, 5, 6, 7).contiguous(memory_format=torch.channels_last).requires_grad_()
    scale = torch.randn(5, 1, 7, requires_grad=True)
    out = mxops.broadcast_mul(x, scale)
    assert out.is_contiguous(memory_format=torch.channels_last)
    head = torch.randn_like(out)
    assert_gradients("mul", x, scale, head, torch.autograd.grad(out, (x, scale), head))


def test_operands_that_backward_does_not_need_may_change():
    a, b = torch.ones(3, requires_grad=True).clone(), torch.full((3,), 2.0)
    outputs = [mxops.broadcast_add(a, b), mxops.broadcast_mul(a, b)]
    a.detach().zero_()
    assert torch.autograd.grad(sum(outputs).sum(), a, retain_graph=True)[0].tolist() == [3, 3, 3]
    b.zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        outputs[1].sum().backward()


def test_powers_are_within_six_tenths_of_a_digit():
    a = torch.cat(
        [torch.rand(100_000) * 4, torch.rand(100_000) * 0.1 + 0.95, (torch.rand(100_000) * 170 - 85).exp()]
    )
    b = torch.cat([torch.randn(100_000), torch.randn(100_000) * 200, torch.rand(100_000) * 2 - 1])
    want = a.double() ** b.double()
    last_digit = torch.ldexp(torch.ones_like(want), want.frexp().exponent - 24)
    assert ((mxops.broadcast_power(a, b) - want).abs() / last_digit).max() < 0.6


def test_powers_that_a_float_can_hold_are_exact():
    whole, exponents = torch.arange(-4096.0, 4097)[:, None], torch.tensor([-2.0, -1, 0, 1, 2, 3, 4, 5, 9])
    for a, b in [(whole, exponents), (whole.square(), exponents / 2)]:
        want = a.double() ** b.double()
        fits = want.float() == want
        assert torch.equal(mxops.broadcast_power(a, b)[fits], want[fits].float())


def test_a_power_does_not_depend_on_its_neighbours():
    a, b = torch.rand(2, 4096) * 3
    alone = mxops.broadcast_power(a, b)
    for stranger in [0.0, -2.0, 1e-42, torch.nan]:
        a[::2] = stranger
        assert torch.equal(mxops.broadcast_power(a, b)[1::2], alone[1::2])
