"""What arrays do beyond MXNet, or where MXNet is at fault, so that it cannot be the reference."""

import copy
import pickle

import numpy as np
import pytest
import torch

import mxops.gluon_compat as mx
from mxops.gluon_compat import autograd, nd

SHAPE = (3, 4, 2, 5)


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def random_key(random):
    """Valid for SHAPE. Its index arrays have two elements, so that they broadcast."""
    key = []
    for size in SHAPE[: random.randint(1, 5)]:
        bounds = [None if random.rand() < 0.4 else random.randint(-6, 6) for _ in range(2)]
        pair = random.choice(size, 2, replace=False)
        choices = [
            random.randint(-size, size),
            slice(*bounds, [None, 2, -1, -2][random.randint(4)]),
            slice(None),
            (pair - size * random.randint(2)).tolist(),
            pair.reshape(2, 1),
            np.isin(np.arange(size), pair),
        ]
        key += [None] * (random.rand() < 0.15) + [choices[random.randint(len(choices))]]
    return tuple(key)


@pytest.mark.parametrize("seed", range(4))
def test_random_keys_read_write_and_differentiate_as_in_numpy(seed):
    random = np.random.RandomState(seed)
    for _ in range(100):
        key, values = random_key(random), counting(*SHAPE)
        x = nd.array(values)
        x.attach_grad()
        with autograd.record():
            part = x[key]
        part.backward()
        np.testing.assert_array_equal(part.asnumpy(), np.atleast_1d(values[key]), str(key), strict=True)
        gradient = np.zeros(SHAPE)
        np.add.at(gradient, key, 1)
        np.testing.assert_array_equal(x.grad.asnumpy(), gradient, str(key))
        x[key] = -part
        values[key] = -values[key]
        np.testing.assert_array_equal(x.asnumpy(), values, str(key))


@pytest.mark.parametrize("convert", [np.ndarray.tolist, np.array, lambda mask: nd.array(mask, dtype="bool")])
def test_masks_of_several_axes(convert):
    values = counting(2, 3, 4)
    x, mask = nd.array(values), values[0] % 3 == 0
    np.testing.assert_array_equal(x[..., convert(mask)].asnumpy(), values[..., mask])
    x[1, convert(mask)] = values[1, mask] = -1
    np.testing.assert_array_equal(x.asnumpy(), values)
    with pytest.raises(IndexError, match="mask of shape"):
        x[convert(mask)]


def test_a_write_out_of_range_changes_nothing():
    x = nd.zeros((2, 3))
    with pytest.raises(IndexError, match="index 2"):
        x[[0, 2]] = 1
    assert not x.asnumpy().any()


def test_overlapping_writes_read_the_old_values():
    x, values = nd.arange(6).reshape(3, 2), counting(3, 2)
    for target in (x, values):
        target[1:] = target[:-1]
        target += target[0]
        target[[2, 1, 0]] = target
        target[::-1] = target
    np.testing.assert_array_equal(x.asnumpy(), values)


def test_writing_a_recorded_value_into_a_constant_keeps_its_gradient():
    x, row, total = nd.array([1, 2]), nd.ones((2, 2)), nd.ones(2)
    x.attach_grad()
    with autograd.record():
        row[1, ::-1] = x * x
        total += x
        head = row * nd.array([1, 10]) + total
    head.backward()
    assert row.asnumpy().tolist() == [[1, 1], [4, 1]]
    assert x.grad.asnumpy().tolist() == [22, 6]


def test_an_index_array_may_change_before_backward():
    x, index = nd.ones(3), nd.array([1], dtype="int64")
    x.attach_grad()
    with autograd.record():
        part = x[index]
    index[:] = 1
    part.backward()
    assert x.grad.asnumpy().tolist() == [0, 1, 0]


@pytest.mark.parametrize("shape", [(2, 2), (5, -1), (-1, -1), ()])
def test_the_reshape_operator_does_not_truncate(shape):
    with pytest.raises(mx.MXNetError, match="Reshape"):
        nd.reshape(nd.ones((2, 3, 4)), shape)


def test_a_size_is_inferred_after_a_split():
    assert nd.ones((4, 3, 2)).reshape(-4, 2, 2, -1).shape == (2, 2, 6)


def test_negative_axes_that_mxnet_refuses():
    values = counting(2, 1, 4)
    x = nd.array(values)
    np.testing.assert_array_equal(x.transpose((0, -1, 1)).asnumpy(), values.transpose(0, -1, 1))
    np.testing.assert_array_equal(x.flip(-1).asnumpy(), values[..., ::-1])
    assert x.broadcast_axes(-2, 3).shape == (2, 3, 4)


def test_operators_on_more_axes_than_mxnet_handles():
    positions = np.array([[22, 41], [37, 0]])
    coordinates = nd.unravel_index(nd.array(positions), (7, 6))
    np.testing.assert_array_equal(coordinates.asnumpy(), np.unravel_index(positions, (7, 6)))
    taken = nd.batch_take(nd.array(counting(2, 2, 3)), nd.array([[0, 1], [2, 0]], dtype="int32"))
    assert taken.asnumpy().tolist() == [[0, 4], [8, 9]]


def test_arange_keeps_fractions_in_float16():
    assert nd.arange(0.5, 2, 0.5, dtype="float16").asnumpy().tolist() == [0.5, 1, 1.5]


def test_numpy_reads_the_values():
    x = nd.arange(3)
    np.testing.assert_array_equal(np.array(x), counting(3), strict=True)
    assert np.asarray([x, x], dtype=np.int32).tolist() == [[0, 1, 2]] * 2


def test_asscalar_is_a_scalar_for_any_rank():
    assert type(nd.ones((1, 1)).asscalar()) is np.float32


def test_bfloat16():
    x = nd.array([1.5, 257], dtype="bfloat16")
    x += 1
    x[0] = -2
    assert x.dtype == np.dtype([("bfloat16", np.uint16)]) == x.asnumpy().dtype
    assert repr(x) == "\n[ -2. 256.]\n<NDArray 2 @cpu(0)>"
    assert x[0].asscalar() == -2
    for twin in (nd.array(x.asnumpy(), dtype=x.dtype), nd.from_numpy(x.asnumpy()), copy.deepcopy(x)):
        assert twin.dtype == x.dtype and twin.astype("float32").asnumpy().tolist() == [-2, 256]


def test_dlpack_shares_memory_with_torch_and_numpy():
    x, tensor = nd.zeros(2), torch.zeros(2, 3)
    torch.from_dlpack(x.to_dlpack_for_write())[0] = 1
    torch.from_dlpack(x)[1] = 2
    nd.from_dlpack(torch.to_dlpack(tensor))[:] = 3
    assert np.from_dlpack(x).tolist() == [1, 2] and (tensor == 3).all()
    with pytest.raises(mx.MXNetError, match="contiguous"):
        nd.from_dlpack(tensor.T)


def test_a_handle_shares_memory():
    x = nd.zeros(2)
    nd.NDArray(x.handle)[0] = 1
    assert x.asnumpy().tolist() == [1, 0]
    with pytest.raises(TypeError, match="nd.array"):
        nd.NDArray([1, 2])


def test_an_array_without_axes_survives_pickling():
    twin = pickle.loads(pickle.dumps(nd.array(3.0)))
    assert twin.shape == () and twin.asscalar() == 3
