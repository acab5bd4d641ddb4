"""Dense products."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mxops

from support import assert_identical, assert_near, at_each_thread_count, tensors, with_layout

pytestmark = pytest.mark.usefixtures("always")
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
sizes = st.sampled_from([1, 2, 5, 16, 17, 33, 97, 200, 385, 530])


@pytest.mark.cpu_kernel
@given(
    data=st.data(),
    dtype=st.sampled_from(DTYPES),
    batch=st.sampled_from([(), (), (1,), (3,)]),
    shape=st.tuples(sizes, sizes, sizes),
    scalars=st.sampled_from([None, (1, 1), (0, -2), (0.5, 0.25)]),
)
def test_products_are_rounded_once(data, dtype, batch, shape, scalars):
    rows, depth, columns = shape
    a, b = (data.draw(tensors((*batch, *s), dtype, False, 1)) for s in [(rows, depth), (depth, columns)])
    bias_shape = data.draw(st.sampled_from([(), (columns,), (rows, 1), (*batch, rows, columns)]))
    bias = data.draw(tensors(bias_shape, dtype, False))

    def product(bias, a, b):
        if scalars is None:
            return a @ b
        return (torch.baddbmm if batch else torch.addmm)(bias, a, b, beta=scalars[0], alpha=scalars[1])

    with mxops.accelerate() as acceleration:
        got = product(bias, a, b)
    assert sum(acceleration.report().values()) == 1
    assert_near(got, product(bias.double(), a.double(), b.double()), atol=3e-7 * (depth + 30))
    assert got.is_contiguous()


@pytest.mark.cpu_kernel
@each_dtype
@pytest.mark.parametrize(
    "shape", [(3, 700, 1000), (500, 900, 3), (700, 400, 90), (40, 5000, 50), (470, 4500, 33)]
)
@pytest.mark.parametrize("layout", ["contiguous", "permuted"])
def test_any_thread_count_gives_the_same_exact_sums(dtype, shape, layout):
    a, b = (with_layout(torch.randn(shape[i : i + 2]).to(dtype), layout) for i in (0, 1))
    with mxops.accelerate() as acceleration:
        got = a @ b
        assert acceleration.report() == {"mm": 1}
        assert_identical(at_each_thread_count(lambda: a @ b), got)
    assert_near(got, a.double() @ b.double(), atol=2e-7 * shape[1])


@each_dtype
@pytest.mark.parametrize("rows", [2, 200])
def test_nan_counts_unless_its_factor_is_zero_and_weights_are_read_afresh(dtype, rows):
    a, b, bias = (
        torch.ones(rows, 256, dtype=dtype),
        torch.ones(256, 300, dtype=dtype),
        torch.ones(300).to(dtype),
    )
    with mxops.accelerate():
        assert (torch.addmm(bias * torch.nan, a, b, beta=0) == 256).all()
        b.data[3, 7] = torch.nan
        assert (a @ b).isnan().nonzero()[:, 1].tolist() == [7] * rows


@pytest.mark.parametrize("rows", [4, 256])
def test_out_may_be_the_bias_or_have_any_layout(rows):
    a, b, bias = (torch.randint(-3, 4, shape).half() for shape in [(rows, 256), (256, 256), (rows, 256)])
    want = torch.addmm(bias.float(), a.float(), b.float()).half()
    with mxops.accelerate():
        for out in (torch.empty_like(bias), with_layout(bias, "permuted"), bias.new_empty(0), bias):
            assert torch.addmm(bias, a, b, out=out) is out
            assert_identical(out, want)


@each_dtype
@pytest.mark.parametrize("batch", [(), (2,)])
def test_the_operator_behind_the_mxnet_interface_has_torchs_derivatives(dtype, batch):
    shapes = [(*batch, 140, 200), (*batch, 160, 200), (160,)]
    inputs = [torch.randint(-1, 2, shape).to(dtype).requires_grad_() for shape in shapes]

    def derivatives(product):
        a, weight, bias = inputs
        result = product(a, weight.mT, bias)
        first = torch.autograd.grad(result, inputs, result.detach().sign(), create_graph=True)
        return result, *first, *torch.autograd.grad(first[0], weight, a.detach())

    got = derivatives(torch.ops.mxops._product)
    assert_identical(got, derivatives(lambda a, b, bias: a @ b + bias))
    assert got[2].is_contiguous()


def padded(rows, width, dtype):
    x = torch.randint(-2, 3, (rows, width)).to(dtype)
    x[torch.arange(rows) % 64 >= 20] *= 0  # of both signs
    x[30, -1] = 1
    return x


@pytest.mark.parametrize("dtype", [*DTYPES, torch.float64], ids=str)
@pytest.mark.parametrize("spoiler", [1, torch.inf, torch.nan])
def test_rows_of_zeros_are_skipped_unless_they_meet_what_is_not_finite(dtype, spoiler):
    grad = padded(512, 300, dtype)
    x, weight = (torch.randint(-2, 3, (rows, 260)).to(dtype) for rows in (512, 300))
    x[63, 5] = weight[7, 5] = spoiler
    for a, b in [(grad, weight), (grad.T, x), (x.T, grad), (grad * 0, weight), (grad.T * 0, x)]:
        with mxops.accelerate(only="mm") as acceleration, torch.profiler.profile() as profile:
            got = a @ b
        assert_identical(got, (a.double() @ b.double()).to(dtype))
        assert got.is_contiguous()
        assert any(event.name == "aten::index_select" for event in profile.events()) == (spoiler == 1)
        assert spoiler != 1 or acceleration.report() == {"mm": 1}
