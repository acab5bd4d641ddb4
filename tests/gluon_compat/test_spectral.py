"""The operators that MXNet has only on GPUs, against numpy."""

import numpy as np
import pytest

import mxops.gluon_compat as mx
from mxops.gluon_compat import autograd, nd


def with_gradient(function, values, weights):
    x = nd.array(values, dtype="float64")
    x.attach_grad()
    with autograd.record():
        y = function(x)
    y.backward(nd.array(weights, dtype="float64"))
    return y.asnumpy(), x.grad.asnumpy()


@pytest.mark.parametrize("shape", [(3, 5), (2, 1, 2, 4)])
def test_fft_and_ifft_are_each_others_gradient(shape):
    random = np.random.RandomState(0)
    signal, pairs = random.randn(*shape), random.randn(*shape[:-1], 2 * shape[-1])
    spectrum = np.fft.fft(signal).view("float64")
    inverse = np.fft.ifft(pairs.view("complex128")).real * shape[-1]
    got = *with_gradient(nd.contrib.fft, signal, pairs), *with_gradient(nd.contrib.ifft, pairs, signal)
    for ours, expected in zip(got, (spectrum, inverse, inverse, spectrum), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-12)


def test_fft_keeps_half_precision():
    assert nd.contrib.fft(nd.ones((1, 3), dtype="float16")).dtype is np.float16


def test_count_sketch():
    h, s = nd.array([[2, 0, 2]]), nd.array([[1, -1, -1]])
    y, gradient = with_gradient(
        lambda x: nd.contrib.count_sketch(x, h, s, out_dim=4), [[1, 2, 4]], [[1, 2, 3, 4]]
    )
    assert y.tolist() == [[-2, 0, -3, 0]]
    assert gradient.tolist() == [[3, -1, -3]]


def test_inputs_that_do_not_fit():
    with pytest.raises(mx.MXNetError, match="pairs"):
        nd.contrib.ifft(nd.ones((1, 3)))
    with pytest.raises(mx.MXNetError, match="3 items"):
        nd.contrib.count_sketch(nd.ones((1, 3)), nd.ones((1, 2)), nd.ones((1, 3)), out_dim=4)
