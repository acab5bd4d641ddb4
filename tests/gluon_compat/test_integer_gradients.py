"""An operator that only moves values gives integers the gradient that it gives floats."""

import numpy as np
import pytest

import mxops.gluon_compat as mx
from mxops.gluon_compat._graph.nodes import in_order
from mxops.gluon_compat._operators.table import OPERATORS

from convertible import has_numpy_operators, samples

MOVING = [op for op in dict.fromkeys(OPERATORS.values()) if op.only_moves]


def gradient(function, values, dtype):
    x = mx.nd.array(values, dtype=dtype)
    x.attach_grad()
    with mx.autograd.record():
        y = function(x)
    y.backward(mx.nd.arange(y.size, dtype=dtype).reshape(y.shape))
    return x.grad.asnumpy().tolist()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[1],
        lambda x: x[:, ::-1],
        lambda x: x.reshape(3, 2).T.copy(),
        lambda x: mx.nd.concat(x, mx.nd.ones_like(x), x.split(3)[1]),
        lambda x: x.astype("float32").astype(x.dtype).tile(2),
        lambda x: mx.nd.take(x, mx.nd.array([1, 1, 0], dtype="int32")),
    ],
)
def test_arrays(function):
    values = np.arange(6).reshape(2, 3)
    assert gradient(function, values, "int32") == gradient(function, values, "float64") != [[0] * 3] * 2


@pytest.mark.parametrize("op", MOVING, ids=lambda op: op.name)
def test_graphs(op):
    _, symbol, arrays = sample = samples()[op][0]
    nodes = [node for node in in_order(symbol._heads) if node.op]
    if not all(node.op.only_moves for node in nodes):
        pytest.skip("its sample also computes")
    indices = {
        source.name
        for node in nodes
        for role, (source, _) in node.named_inputs()
        if role in node.op.free_inputs
    }
    found = []
    for dtype in "int32", "float64":
        with mx.np_shape(has_numpy_operators(sample)):
            inputs = {name: x if name in indices else x.astype(dtype) for name, x in arrays.items()}
            grads = {name: mx.nd.zeros_like(x) for name, x in inputs.items() if name not in indices}
            executor = symbol.bind(mx.cpu(), inputs, grads)
            outputs = executor.forward(True)
            executor.backward([mx.nd.ones_like(y) * 3 for y in outputs])
            found.append([grad.asnumpy().tolist() for grad in grads.values()])
    assert found[0] == found[1]
