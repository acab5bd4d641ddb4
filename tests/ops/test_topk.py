import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import mxops

from support import FLOATS, assert_identical, at_each_thread_count, on_other_device, shapes, tensors

pytestmark = pytest.mark.kernel
DTYPES = [*FLOATS, torch.int32, torch.int64, torch.int16, torch.int8, torch.uint8]


def best_indices(x, k, dim, largest):
    return x.sort(dim=dim, descending=largest, stable=True).indices.narrow(dim, 0, k)


def assert_selects(x, k, dim, largest, select=mxops.topk):
    want = best_indices(x, k, dim, largest)
    values, indices = select(x, k, dim, largest, True)
    assert_identical(indices, want)
    assert_identical(values, x.gather(dim, want))
    values, indices = select(x, k, dim, largest, False)
    assert_identical(indices.sort(dim).values, want.sort(dim).values)
    assert_identical(values, x.gather(dim, indices))


@given(data=st.data(), shape=shapes(min_rank=1), dtype=st.sampled_from(DTYPES), largest=st.booleans())
def test_against_a_stable_sort(data, shape, dtype, largest):
    x = data.draw(tensors(shape, dtype))
    dim = data.draw(st.integers(-len(shape), len(shape) - 1))
    k = data.draw(st.integers(0, min(shape[dim], data.draw(st.sampled_from([4, 40, 2000])))))
    assert_selects(x, k, dim, largest)
    assert_selects(x, k, dim, largest, lambda *args: on_other_device(torch.ops.mxops.topk, *args))


ORDERS = {
    "random": lambda x: x,
    "ascending": lambda x: x.sort().values,
    "descending": lambda x: x.sort(descending=True).values,
    "constant": torch.zeros_like,
    "few values": lambda x: (x / 100).round(),
    "steps": lambda x: (x / 30).round().sort().values,
    "every eighth": lambda x: x + 1000 * (torch.arange(x.shape[-1]) % 8 == 3),
    "mostly NaN": lambda x: x.where(x > 100, -torch.nan),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.int32], ids=str)
def test_long_rows_in_any_order(order, dtype):
    for rows, n, ks in [(1, 100_003, [1, 50, 3000, 60_000]), (5, 1000, [2, 33, 90]), (3, 40_000, [7, 400])]:
        x = ORDERS[order](torch.randn(rows, n, dtype=torch.float64) * 100).to(dtype)
        for k in ks:
            for largest in (True, False):
                assert_selects(
                    x, k, 1, largest, lambda *args: at_each_thread_count(lambda: mxops.topk(*args))
                )


@pytest.mark.parametrize(
    "shape,dim,k", [((3001, 64), 1, 8), ((9, 700, 37), 1, 3), ((2, 5000, 21), 1, 70)], ids=str
)
def test_short_rows_and_columns_with_threads(shape, dim, k):
    x = (torch.randn(shape) * 9).round()
    assert_selects(x, k, dim, True, lambda *args: at_each_thread_count(lambda: mxops.topk(*args)))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("shape", [(40, 9), (2, 5000)], ids=str)
def test_integers_at_the_ends_of_their_range(shape, dtype):
    info = torch.iinfo(dtype)
    for choices in ([info.min, info.min + 1, -1, 0, info.max - 1, info.max], [info.min], [info.max]):
        x = torch.tensor(choices, dtype=dtype)[torch.randint(len(choices), shape)]
        for k in (1, 5, shape[1]):
            assert_selects(x, k, 1, True)
            assert_selects(x, k, 1, False)


def test_zeros_tie_and_keep_their_sign():
    result = mxops.topk(torch.tensor([-0.0, 0.0, -1.0, -0.0]), 3)
    assert result.indices.tolist() == [0, 1, 3]
    assert result.values.signbit().tolist() == [True, False, True]


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64], ids=str)
def test_wide_unsigned_integers(dtype):
    x = torch.tensor([3, torch.iinfo(dtype).max, 0, 9], dtype=dtype)
    assert mxops.topk(x, 2).indices.tolist() == [1, 3]


def test_zero_dimensional():
    values, indices = mxops.topk(torch.tensor(4.0), 1)
    assert (values.shape, values.item(), indices.item()) == ((), 4.0, 0)
