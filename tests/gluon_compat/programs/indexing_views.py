"""Everyday array handling: indexing, top-k, reshape codes, and what aliases what."""

import json

import mxnet as mx
import numpy as np
from mxnet import nd

result = {}


def keep(name, a):
    result[name] = a.asnumpy().tolist()
    result[name + "_type"] = f"{np.dtype(a.dtype).name}{list(a.shape)}"


x = nd.array(np.random.RandomState(6).permutation(24).reshape(2, 3, 4))
keep("element", x[1, 2, 3])
keep("lists", x[[1, 0], [2, 1]])
keep("float_index", x[:, nd.array([2, 0])])
keep("split_index", x[[0, 1], :, [3, 0]])
keep("reversed", x[-1, ::-1, 1::2])
keep("new_axis", x[..., None, 0])
keep("comparison", x[0] > 11)
keep("mask_is_an_index", x[0, 0][x[0, 0] > 11])
keep("argmax", x.argmax(axis=2))
keep("sum", x.sum())
keep("sum_exclude", nd.sum(x, axis=1, exclude=True))
keep("take_clips", nd.take(x[0], nd.array([-1, 7])))
keep("pick", nd.pick(x[0], nd.array([3, 0, 1])))
keep("topk_default", nd.topk(x[0], k=2))
keep("topk_mask", nd.topk(x[0], k=2, ret_typ="mask"))
values, where = nd.topk(x[0], axis=0, k=2, ret_typ="both", is_ascend=True, dtype="int32")
keep("topk_values", values)
keep("topk_where", where)

codes = [(0, -1), (-2, 1), (-3, 0), (0, -3), (0, 0, -4, 2, -1), (-4, 1, 2, -2)]
result["reshapes"] = [list(x.reshape(c).shape) for c in codes]
result["reshape_reverse"] = list(nd.reshape(x, shape=(-1, 0), reverse=True).shape)

z = nd.zeros((3, 4))
z[[0, 2], [1, 3]] = nd.array([5, 6])
z[1] = np.arange(4)
z[:, ::3] += 1
z[nd.array([2]), 1:3] = -1
keep("assigned", z)

makers = {
    "row": lambda a: a[1],
    "rows": lambda a: a[1:3],
    "columns": lambda a: a[:, 1:3],
    "stepped": lambda a: a[::2],
    "reshape_method": lambda a: a.reshape((-1,)),
    "reshape_function": lambda a: nd.reshape(a, shape=(-1,)),
    "transpose": lambda a: a.T,
    "slice_axis": lambda a: a.slice_axis(axis=0, begin=0, end=1),
    "detach": lambda a: a.detach(),
    "astype": lambda a: a.astype("float32"),
    "same_context": lambda a: a.as_in_context(mx.cpu()),
    "asnumpy": lambda a: a.asnumpy(),
}
for name, make in makers.items():
    base = nd.zeros((3, 4))
    make(base)[:] = 1
    result["written_through_" + name] = float(base.sum().asscalar())
print(json.dumps(result))
