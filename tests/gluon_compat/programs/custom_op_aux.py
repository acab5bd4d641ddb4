"""A Python operator that keeps a running centre and a call counter in auxiliary states."""

import json

import mxnet as mx
import numpy as np
from mxnet import autograd, nd


class Centre(mx.operator.CustomOp):
    def __init__(self, decay):
        super().__init__()
        self.decay = decay

    def forward(self, is_train, req, in_data, out_data, aux):
        x, scale = in_data
        if is_train:
            aux[0][:] = self.decay * aux[0] + (1 - self.decay) * x.mean(axis=0)
            aux[1][:] += 1
        self.assign(out_data[0], req[0], (x - aux[0]) * scale)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        x, scale, g = in_data[0].asnumpy(), in_data[1].asnumpy(), out_grad[0].asnumpy()
        self.assign(in_grad[0], req[0], nd.array(g * scale))
        self.assign(in_grad[1], req[1], nd.array((g * (x - aux[0].asnumpy())).sum(0)))


@mx.operator.register("centre")
class CentreProp(mx.operator.CustomOpProp):
    def __init__(self, decay="0.9"):
        super().__init__(need_top_grad=True)
        result["kwarg_type"] = type(decay).__name__
        self.decay = float(decay)

    def list_arguments(self):
        return ["data", "scale"]

    def list_auxiliary_states(self):
        return ["centre", "calls"]

    def infer_shape(self, in_shape):
        data = in_shape[0]
        return [data, [data[1]]], [data], [[data[1]], [1]]

    def create_operator(self, ctx, shapes, dtypes):
        return Centre(self.decay)


result = {"losses": []}
rs = np.random.RandomState(5)
scale, centre, calls = nd.array([1.0, 2.0, -1.0]), nd.zeros(3), nd.zeros(1)
scale.attach_grad()
for _step in range(4):
    x = nd.array(rs.randn(5, 3) + 2)
    x.attach_grad()
    with autograd.record():
        loss = nd.Custom(x, scale, centre, calls, decay=0.5, op_type="centre").square().mean()
    loss.backward()
    scale[:] = scale - 0.1 * scale.grad
    result["losses"].append(float(loss.asscalar()))
result["predict"] = nd.Custom(x, scale, centre, calls, decay=0.5, op_type="centre").asnumpy().tolist()
for name, value in [("scale", scale), ("centre", centre), ("calls", calls), ("x_grad", x.grad)]:
    result[name] = value.asnumpy().tolist()
print(json.dumps(result))
