"""Where mx.np follows numpy, and where it does not."""

import json
import os
import tempfile

import mxnet as mx
import numpy as onp
from mxnet import autograd, np, npx

npx.set_np()
x = np.arange(12).reshape(3, 4)
whole = np.array([[3, 1], [2, 7]], dtype="int32")
cases = {
    "arange": x,
    "from_ints": np.array([1, 2]),
    "from_float64": np.array(onp.ones(2)),
    "element": x[1, 2],
    "empty": x[3:],
    "mask": x[x > 8],
    "compare": x >= 5,
    "divide": whole / 2,
    "mean": x.mean(axis=0, keepdims=True),
    "argsort": np.argsort(-x[0]),
    "einsum": np.einsum("ij,kj->ik", x, x),
    "norm": np.linalg.norm(x),
    "where": np.where(x > 5, x, -x),
    "tile": np.tile(whole, (1, 2)),
    "cumsum": x.cumsum(axis=1),
    "fancy": x[[0, 2], [1, 3]],
    "unique": np.unique(x % 3),
    "one_hot": npx.one_hot(np.array([0, 2]), 3),
    "pick": npx.pick(x, np.array([0, 3, 1])),
    "top": npx.topk(x, k=2),
    "protocol": onp.sum(x, axis=1),
    "inverse": np.linalg.inv(whole.astype("float32")),
    "classic": x.as_nd_ndarray().sum().as_np_ndarray(),
}
result = {name: [str(a.dtype), list(a.shape), a.asnumpy().tolist()] for name, a in cases.items()}
result["text"] = [repr(x[:2, :2]), str(x[0]), repr(x.sum()), repr(whole)]
row = x[1]
row += 100
x[x < 2] = -1
result["written"] = x.tolist()
v = np.array([0.5, -2.0, 3.0])
v.attach_grad()
with autograd.record():
    y = np.dot(v, v) * np.tanh(v).max() + (v * v).detach().sum()
y.backward()
result["gradient"] = v.grad.tolist()
with tempfile.TemporaryDirectory() as folder:
    npx.save(os.path.join(folder, "arrays"), {"scalar": y, "none": x[3:]})
    result["loaded"] = {
        k: [type(a) is np.ndarray, list(a.shape)] for k, a in npx.load(os.path.join(folder, "arrays")).items()
    }
npx.reset_np()
result["classic_again"] = list(mx.nd.ones(3).sum().shape)
print(json.dumps(result))
