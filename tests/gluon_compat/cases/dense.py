"""Dense layers, embeddings, activations and dropout."""

import numpy as np

from differential import Cases, given, integers, normal

cases = Cases()

for shape, width in (((3, 4), 4), ((2, 3, 2), 6), ((3,), 1)):
    cases.operator("FullyConnected", normal(*shape), normal(5, width), normal(5), num_hidden=5)
    cases.operator("FullyConnected", normal(*shape), normal(5, width), num_hidden=5, no_bias=True)
for shape in ((4,), (3, 4), (2, 3, 4), (2, 1, 3, 4)):
    cases.operator("FullyConnected", normal(*shape), normal(5, 4), normal(5), num_hidden=5, flatten=False)
cases.operator(
    "FullyConnected", *(normal(*s).astype("float64") for s in ((3, 4), (2, 4), (2,))), num_hidden=2
)
cases.operator("FullyConnected", *[integers(0, 3, 2, 2).astype("int32")] * 2, num_hidden=2, no_bias=True)
cases.operator("FullyConnected", normal(3, 4), normal(2, 4), normal(2), num_hidden=3)
cases.operator("FullyConnected", normal(3, 4), normal(2, 5), normal(2), num_hidden=2)
cases.operator("FullyConnected", normal(3, 4), normal(2, 4), normal(1), num_hidden=2)
cases.operator("FullyConnected", normal(3, 4), normal(2, 4), num_hidden=2)
cases.operator("FullyConnected", normal(3, 4), normal(2, 4), normal(2), num_hidden=2, no_bias=True)
cases.operator("FullyConnected", normal(3, 4), normal(2, 4), normal(2))
cases.operator("FullyConnected", normal(3, 4).astype("float64"), normal(2, 4), normal(2), num_hidden=2)
cases.operator("FullyConnected", normal(3, 4), normal(2, 4), normal(2).astype("float64"), num_hidden=2)

ROWS = integers(0, 5, 4).constant()
TABLE = {"input_dim": 5, "output_dim": 3}
for indices in (integers(0, 5, 7), integers(0, 5, 2, 2, 3), given([-2, -0.5, 0.9, 1.7, 4, 5, 99])):
    cases.operator("Embedding", indices.constant(), normal(5, 3), **TABLE)
for dtype in ("int32", "int64", "uint8", "float16", "float64"):
    cases.operator("Embedding", integers(0, 7, 2, 3).astype(dtype).constant(), normal(5, 3), **TABLE)
for dtype in ("float16", "float64"):
    cases.operator("Embedding", ROWS, normal(5, 3).astype(dtype), **TABLE)
    cases.operator("Embedding", ROWS, normal(5, 3).astype(dtype), dtype=dtype, **TABLE)
cases.operator("Embedding", ROWS, integers(0, 9, 5, 3).astype("int32"), grad=False, **TABLE)
cases.operator("Embedding", ROWS, normal(4, 3), **TABLE)
cases.operator("Embedding", ROWS, normal(5, 3), input_dim=0, output_dim=3)


cases.operator("contrib.SparseEmbedding", ROWS, normal(5, 3).sparse("row_sparse"), grad=False, **TABLE)


@cases.each()
def Embedding__sparse_gradient(mx, random):
    weight = mx.nd.array(random.randn(5, 3))
    weight.attach_grad(stype="row_sparse")
    with mx.autograd.record():
        rows = mx.nd.Embedding(mx.nd.array([[3, 1], [3, 0]]), weight, sparse_grad=True, **TABLE)
    rows.backward(mx.nd.array(random.randn(*rows.shape)))
    return rows, weight.grad


EDGES = given([[-30, -3, -0.5, 0], [0.5, 3, 19, 30]])
for act_type in ("relu", "sigmoid", "softrelu", "softsign", "tanh"):
    for data in (EDGES, normal(5), normal(2, 2, 2, 2), normal(2, 3).astype("float64")):
        cases.operator("Activation", data, act_type=act_type)
    cases.operator("Activation", normal(2, 3).astype("float16"), act_type=act_type)
cases.operator("Activation", normal(3), act_type="swish")
cases.operator("Activation", normal(3))
cases.operator("Activation", integers(-3, 3, 4).astype("int32"), act_type="relu")

for act_type in ("leaky", "elu", "selu", "gelu"):
    grad = act_type != "selu"  # MXNet's gradient is wrong below zero
    for data in (EDGES, normal(5), normal(2, 3).astype("float16")):
        cases.operator("LeakyReLU", data, act_type=act_type, grad=grad)
    for slope in (0, 1.5):
        cases.operator("LeakyReLU", normal(2, 3, 2), act_type=act_type, slope=slope, grad=grad)
cases.operator("LeakyReLU", given([-1.5, 0, 2]).astype("float64"), slope=0.5)
cases.operator("LeakyReLU", normal(2, 3), slope=-0.5)
cases.operator("LeakyReLU", normal(2, 3).astype("float64"), act_type="elu")
for shape, slopes in (
    ((2, 3, 4), (3,)),
    ((2, 3, 4), (1,)),
    ((2, 3), (3,)),
    ((2, 3, 4), (4,)),
    ((4,), (1,)),
):
    cases.operator("LeakyReLU", normal(*shape), normal(*slopes), act_type="prelu")
cases.operator("LeakyReLU", EDGES, normal(4), act_type="prelu")
cases.operator("LeakyReLU", normal(2, 3), act_type="prelu")
cases.operator("LeakyReLU", normal(2, 3), normal(2, 3), act_type="prelu", grad=False)


@cases.each({}, {"lower_bound": 0.5, "upper_bound": 2})
def LeakyReLU__random_slopes_in_prediction(mx, random, **bounds):
    result, slopes = mx.nd.LeakyReLU(mx.nd.array(random.randn(2, 3)), act_type="rrelu", **bounds)
    return result, slopes.shape, mx.sym.LeakyReLU(act_type="rrelu", name="op").list_outputs()


cases.operator("Dropout", normal(2, 3), p=0)
cases.operator("Dropout", normal(2, 3), train=False)
cases.operator("Dropout", normal(2, 3), p=0.25, axes=(0,), train=False, grad=False)
cases.operator("Dropout", normal(2, 3), p=1.5)
cases.operator("Dropout", normal(2, 3), mode="never")


@cases.each(
    {"train": True}, {"train": False, "mode": "always"}, axes=[(), (1,), (0, 2)], dtype=["float32", "float64"]
)
def Dropout(mx, random, train, axes, dtype, mode="training"):
    """The masks differ from MXNet's, but not their values or the axes along which they are constant."""
    data = mx.nd.ones((8, 80, 8) if axes == (0, 2) else (8, 8, 8), dtype=dtype)
    data.attach_grad()
    with mx.autograd.record(train):
        result = mx.nd.Dropout(data, p=0.75, axes=axes, mode=mode)
    result.backward()
    mask = result.asnumpy()
    constant = [bool((mask.min(axis) == mask.max(axis)).all()) for axis in range(3)]
    return np.unique(mask), constant, bool((data.grad.asnumpy() == mask).all())
