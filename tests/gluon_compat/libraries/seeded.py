"""Weights and inputs that are the same here and on real MXNet. This imports only numpy."""

import math
import zlib

import numpy as np


def noise(name, shape):
    """Uniform with a mean of 0 and a variance of 1, and fixed by the name and the shape."""
    random = np.random.RandomState(zlib.crc32(f"{name}{tuple(map(int, shape))}".encode()))
    steps = np.frombuffer(random.bytes(2 * math.prod(shape)), "<i2").reshape(shape)
    return steps.astype("float32") * np.float32(math.sqrt(3) / 2**15)


def seeded_input(mx, shape, name="input"):
    return mx.nd.array(noise(name, shape))


def seeded_values(name, shape, gain=1.0):
    """A weight multiplies the size of its input by about `gain`; a normalization about keeps it."""
    values = noise(name, shape)
    if name.endswith("index"):
        return values.argsort(kind="stable").astype("float32")
    if name.endswith("mask"):
        return (values > -1).astype("float32")
    if name.endswith(("gamma", "var")):
        return 1 + np.float32(0.1) * values
    if len(shape) < 2 or name.endswith(("beta", "bias", "mean")):
        return np.float32(0.1) * values
    return np.float32(gain / math.sqrt(math.prod(shape[1:]))) * values


def seed_weights(mx, net, *inputs, gain=1.0):
    """Initializes `net` by its parameters' attribute paths, which do not depend on what was built before.

    It runs `net` on `inputs` if some shapes are unknown. Constants, such as anchors, keep their values.
    """
    net.initialize(mx.init.Zero())
    parameters = net._collect_params_with_prefix()
    if any(not parameter.shape or 0 in parameter.shape for parameter in parameters.values()):
        net(*inputs)
    for name, parameter in parameters.items():
        is_used = parameter.shape and 0 not in parameter.shape
        if is_used and not isinstance(parameter, mx.gluon.Constant):
            values = seeded_values(name, parameter.shape, gain)
            parameter.set_data(mx.nd.array(values, dtype=parameter.dtype))
    return net


def sample(values, count=200):
    """A fixed choice from a numpy array, for a compact recording."""
    flat = values.ravel()
    if flat.size <= count:
        return flat
    return flat[np.sort(np.random.RandomState(0).choice(flat.size, count, replace=False))]


def error_share(got, want):
    """The largest difference, as a share of the largest value in `want`. Infinite if they do not compare."""
    got, want = np.asarray(got, "float64"), np.asarray(want, "float64")
    if got.shape != want.shape or not (np.isfinite(got).all() and np.isfinite(want).all()):
        return math.inf
    difference, scale = np.abs(got - want).max(initial=0), np.abs(want).max(initial=0)
    return float(difference / scale) if scale else math.inf if difference else 0.0
