"""Logistic regression on CSR input with row_sparse gradients, lazy and standard updates."""

import json

import mxnet as mx
import numpy as np
import scipy.sparse as sp
from mxnet import nd

rs = np.random.RandomState(4)
dense = (rs.randn(24, 30) * (rs.rand(24, 30) < 0.08)).astype("float32")
dense[:, 25:] = 0
X = nd.sparse.csr_matrix(sp.csr_matrix(dense))
y = nd.array(dense.dot(rs.randn(30, 1)) > 0)
start = rs.randn(30, 1) * 0.5

result = {"x_stype": X.stype, "slice_stype": X[0:6].stype, "indptr": X[6:12].indptr.asnumpy().tolist()}
settings = {
    "sgd_lazy": mx.optimizer.SGD(learning_rate=0.5, momentum=0.9, wd=0.05, rescale_grad=1 / 6),
    "sgd_standard": mx.optimizer.SGD(
        learning_rate=0.5, momentum=0.9, wd=0.05, rescale_grad=1 / 6, lazy_update=False
    ),
    "adam_lazy": mx.optimizer.Adam(learning_rate=0.05, wd=0.05, rescale_grad=1 / 6),
}
for name, optimizer in settings.items():
    weight = nd.array(start).tostype("row_sparse")
    weight.attach_grad(stype="row_sparse")
    updater = mx.optimizer.get_updater(optimizer)
    losses = []
    for i in list(range(0, 24, 6)) * 2:
        label = y[i : i + 6]
        with mx.autograd.record():
            score = nd.sparse.dot(X[i : i + 6], weight)
            loss = nd.log(1 + nd.exp(score)) - label * score
        loss.backward()
        updater(0, weight.grad, weight)
        losses.append(float(loss.mean().asscalar()))
    result[name + "_losses"] = losses
    result[name + "_weight"] = weight.asnumpy().ravel().tolist()

grad = weight.grad
result["grad_stype"] = grad.stype
result["grad_rows"] = grad.indices.asnumpy().tolist()
result["grad_index_dtype"] = np.dtype(grad.indices.dtype).name
result["grad_values"] = grad.data.asnumpy().ravel().tolist()
result["transposed_dot_stype"] = nd.sparse.dot(X, y, transpose_a=True).stype
result["retained_rows"] = nd.sparse.retain(weight, nd.array([2, 27])).indices.asnumpy().tolist()
result["stypes"] = [(X * 2).stype, (X + X).stype, (X + 1).stype]
print(json.dumps(result))
