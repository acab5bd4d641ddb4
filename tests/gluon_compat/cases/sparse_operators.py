import itertools
import operator

import numpy as np

from differential import Cases, find, given, head_gradients, integers, normal, uniform

cases = Cases()
SPARSE = ("csr", "row_sparse")
STYPES = ("default", *SPARSE)


def stored(stype, *shape, density=0.5):
    item = uniform(0.1, 0.9, *shape)
    return item if stype == "default" else item.sparse(stype, density)


def by_value(array):
    """For results in which MXNet's choice of stored zeros, or its order of columns, is an accident."""
    return [array.stype, array.asnumpy()]


def run(mx, random, function, *inputs, grad_stype="default", constant=()):
    arrays = [item.make(mx, random) for item in inputs]
    variables = [array for index, array in enumerate(arrays) if index not in constant]
    for array in variables:
        array.attach_grad(stype=grad_stype)
    with mx.autograd.record():
        result = function(*arrays)
    answer = by_value(result)
    if variables:
        result.backward(*head_gradients(mx, random, [result]))
    return answer + [by_value(array.grad) for array in variables]


UNARY = """abs arcsin arcsinh arctan arctanh cbrt ceil cos degrees exp expm1 fix floor log1p negative
    radians relu rint round sigmoid sign sin sinh sqrt square stop_gradient tan tanh trunc
    zeros_like make_loss""".split()  # noqa: SIM905
for stype in SPARSE:
    for name in UNARY:
        cases.operator(f"sparse.{name}", stored(stype, 4, 3), grad=False)
    for name in ("identity", "ones_like", "shape_array", "size_array", "contrib.round_ste", "transpose"):
        cases.operator(name, stored(stype, 4, 3), grad=False)
    for name in ("plus", "minus", "mul", "rminus", "equal", "not_equal", "greater", "lesser", "lesser_equal"):
        for scalar in (-1, 0, 0.5):
            cases.operator(f"_{name}_scalar", stored(stype, 4, 3), scalar=scalar, grad=False)
    cases.operator("_div_scalar", stored(stype, 4, 3), scalar=4, grad=False)
    cases.operator("sparse.square", stored(stype, 4, 3, density=0), grad=False)
    cases.operator("sparse.clip", stored(stype, 4, 3), a_min=-1, a_max=0.5, grad=False)
    cases.operator("contrib.quadratic", stored(stype, 4, 3), a=2, b=1, grad=False)
    cases.operator("sparse.norm", stored(stype, 4, 3), grad=False)
    cases.operator("sparse.norm", stored(stype, 4, 3), ord=1, axis=1, keepdims=True, grad=False)
    for name, axis, keepdims in itertools.product(("sum", "mean"), (None, 0, 1), (False, True)):
        cases.operator(f"sparse.{name}", stored(stype, 4, 3), axis=axis, keepdims=keepdims, grad=False)
    cases.operator("sparse.sum", stored(stype, 4, 3), axis=0, exclude=True, grad=False)
    cases.operator("sparse.sum", integers(1, 9, 4, 3).astype("int32").sparse(stype), axis=0)
    cases.operator("sparse.mean", stored(stype, 4, 3, density=0), axis=1, grad=False)
    cases.operator("sparse.elemwise_add", stored(stype, 4, 3), stored(stype, 3, 4), grad=False)
    cases.operator("sparse.elemwise_add", stored(stype, 4, 3), stored(stype, 4, 3).astype("float64"))
    for dtype in ("float16", "float64", "int32"):
        cases.operator("sparse.cast_storage", integers(0, 2, 5, 2).astype(dtype), stype=stype, grad=False)
    cases.operator("sparse.cast_storage", normal(4, 3), stype=stype)
    for target in STYPES:
        cases.operator("sparse.cast_storage", stored(stype, 4, 3), stype=target, grad=False)
for stype in STYPES:
    cases.operator("_scatter_plus_scalar", stored(stype, 4, 3), scalar=2, grad=False)
    cases.operator("_scatter_minus_scalar", stored(stype, 4, 3), scalar=2, grad=False)
    cases.operator("_scatter_elemwise_div", stored(stype, 4, 3), uniform(1, 2, 4, 3), grad=False)
    cases.operator("sparse.add_n", *[stored(stype, 6, 2)] * 3, grad=False)
cases.operator("sparse.cast_storage", normal(2, 2, 2), stype="csr")
cases.operator("sparse.cast_storage", normal(2, 2), stype="coo")
cases.operator("sparse.sum", stored("row_sparse", 5, 2, 3), axis=(0, 2), grad=False)
cases.operator("sparse.mean", stored("row_sparse", 5, 2, 3), axis=2, grad=False)

for axis, keepdims in itertools.product((0, 1), (False, True)):
    cases.operator("_square_sum", stored("row_sparse", 6, 3), axis=axis, keepdims=keepdims)
for rows in ([0, 2, 3], [5], [0, 1, 2, 3, 4, 5]):
    for density in (0, 0.5, 1):
        cases.operator("sparse.retain", stored("row_sparse", 6, 2, density=density), given(rows).constant())
cases.operator("sparse.retain", stored("csr", 6, 2), given([1]).constant())
for axis in (None, 1):
    cases.operator("contrib.getnnz", stored("csr", 4, 5), axis=axis, grad=False)
cases.operator("contrib.edge_id", stored("csr", 3, 3), integers(0, 3, 8), integers(0, 3, 8), grad=False)

for begin, end in [((1,), (3,)), ((1, 1), (4, 3)), ((None, -2), (None, None)), ((-3, None), (-1, 2))]:
    cases.operator("sparse.slice", stored("csr", 5, 4), begin=begin, end=end, grad=False)
cases.operator("sparse.slice", stored("csr", 5, 4), begin=(0,), end=(5,), step=(2,), grad=False)
for mode in ("clip", "wrap"):
    cases.operator("take", stored("csr", 5, 4), given([3, -1, 3, 7, 0]), mode=mode, grad=False)
for dim in (0, 1):
    cases.operator("sparse.concat", stored("csr", 3, 4), stored("csr", 3, 4), dim=dim, grad=False)
cases.operator("sparse.where", stored("csr", 3, 4).constant(), normal(3, 4), normal(3, 4))
for name in ("add", "sub", "mul", "div"):
    for shape in [(1,), (4,), (1, 4), (3, 1), (2,)]:
        cases.operator(f"sparse.broadcast_{name}", stored("csr", 3, 4), uniform(1, 2, *shape), grad=False)
for name in ("Linear", "Logistic", "MAE"):
    cases.operator(f"sparse.{name}RegressionOutput", normal(3, 4), stored("csr", 3, 4).constant())

for density in (0.5, 1):
    table = stored("row_sparse", 6, 2, density=density)
    indices = given([[4, 1], [1, 0]]).constant()
    cases.operator("contrib.SparseEmbedding", indices, table, input_dim=6, output_dim=2)
    cases.operator("sparse.Embedding", indices, table, input_dim=6, output_dim=2, sparse_grad=True)
    for transposes in (False, True):
        left = stored("csr", 6, 6, density=0.15).constant()
        cases.operator(
            "sparse.dot",
            left,
            normal(6, 2),
            transpose_a=transposes,
            forward_stype=None if density < 1 else "default",
        )
    cases.operator("sparse.dot", stored("csr", 3, 6, density=0.2).constant(), table)
cases.operator("sparse.dot", stored("csr", 3, 6).astype("float64").constant(), normal(6, 2).astype("float64"))
cases.operator("sparse.dot", stored("csr", 3, 6, density=0).constant(), normal(6, 2))
cases.operator("sparse.dot", stored("csr", 3, 6, density=0), normal(3, 2), transpose_a=True, grad=False)
cases.operator("sparse.dot", stored("csr", 3, 6), normal(5, 2))
cases.operator("sparse.dot", normal(2, 3), stored("csr", 3, 8, density=0.2), grad=False)
cases.operator("sparse.dot", normal(2, 3), stored("csr", 8, 3, density=0.2), transpose_b=True, grad=False)
weight, bias = stored("row_sparse", 2, 4, density=1), stored("row_sparse", 2, 1, density=1)
cases.operator("sparse.FullyConnected", normal(3, 4), weight, bias, num_hidden=2, grad=False)


@cases.each(lhs=STYPES, rhs=STYPES, transpose_a=(False, True), transpose_b=(False, True))
def dot__storage(mx, random, lhs, rhs, **transposes):
    a, b = stored(lhs, 3, 3).make(mx, random), stored(rhs, 3, 3).make(mx, random)
    stypes = [None, "csr", "row_sparse"] + ["default"] * ((lhs, rhs) != ("csr", "row_sparse"))
    return [by_value(mx.nd.sparse.dot(a, b, forward_stype=stype, **transposes)) for stype in stypes]


@cases.each(
    subject=("elemwise_add", "elemwise_sub", "elemwise_mul", "_maximum", "_minimum", "_hypot"),
    lhs=STYPES,
    rhs=STYPES,
)
def pair(mx, random, subject, lhs, rhs):
    result = find(mx, subject)(stored(lhs, 6, 2).make(mx, random), stored(rhs, 6, 2).make(mx, random))
    return by_value(result) if lhs == rhs == "csr" else result


@cases.each(subject=("add", "subtract", "multiply"), lhs=STYPES, rhs=STYPES)
def arithmetic(mx, random, subject, lhs, rhs):
    a, b = stored(lhs, 3, 2).make(mx, random), stored(rhs, 3, 2).make(mx, random)
    function, infix = getattr(mx.nd.sparse, subject), getattr(operator, subject[:3])
    return [by_value(x) for x in (function(a, b), infix(a, b), function(a, 2), infix(2, a))] + [
        function(2, 3)
    ]


@cases.each(stype=SPARSE)
def divide(mx, random, stype):
    a, b = stored(stype, 3, 2).make(mx, random), uniform(1, 2, 3, 2).make(mx, random)
    return [mx.nd.sparse.divide(a, b), mx.nd.sparse.divide(a, 2), a / 2, a / b[0], 2 / a, b / a]


@cases.each(
    subject=("square", "sin", "abs", "relu", "negative", "tanh", "identity", "stop_gradient"), stype=SPARSE
)
def gradient(mx, random, subject, stype):
    return run(mx, random, find(mx, subject), stored(stype, 4, 2))


@cases.each(subject=("elemwise_add", "elemwise_sub", "elemwise_mul", "add_n"), lhs=STYPES, rhs=SPARSE)
def pair_gradient(mx, random, subject, lhs, rhs):
    return run(mx, random, find(mx, subject), stored(lhs, 4, 2), stored(rhs, 4, 2))


@cases.each(subject=("sum", "mean", "norm"), stype=SPARSE, axis=(None, 1))
def reduction_gradient(mx, random, subject, stype, axis):
    return run(mx, random, lambda x: find(mx, subject)(x, axis=axis), stored(stype, 4, 3, density=1))


@cases.each(transpose_b=(False, True))
def dot__gradient_of_dense_lhs(mx, random, transpose_b):
    def product(a, b):
        return mx.nd.dot(a, b, transpose_b=transpose_b, forward_stype="default")

    return run(mx, random, product, normal(2, 4), stored("csr", 4, 4), constant=[1])


@cases.each(stype=("default", "row_sparse"), grad_stype=("default", "row_sparse"))
def dot__gradient_buffers(mx, random, stype, grad_stype):
    weight = stored(stype, 12, 2, density=1).make(mx, random)
    weight.attach_grad(stype=grad_stype)
    seen = []
    for _ in range(2):
        first, second = (stored("csr", 2, 12, density=0.1).make(mx, random) for _ in range(2))
        with mx.autograd.record():
            score = mx.nd.sparse.dot(first, weight) + 2 * mx.nd.sparse.dot(second, weight)
        score.backward()
        seen.append(weight.grad.copy())
    return seen


@cases.each(grad_stype=("default", "row_sparse"))
def dot__of_computed_weight(mx, random, grad_stype):
    def product(x, w):
        return mx.nd.sparse.dot(x, w.reshape((8, 2)).tanh())

    data = stored("csr", 2, 8, density=0.2)
    return run(mx, random, product, data, normal(4, 4), grad_stype=grad_stype, constant=[0])


@cases.each()
def Embedding__gradient_buffer(mx, random):
    weight = normal(8, 2).make(mx, random)
    weight.attach_grad(stype="row_sparse")
    with mx.autograd.record():
        vectors = mx.nd.Embedding(mx.nd.array(np.array([5, 1, 5])), weight, 8, 2, sparse_grad=True)
    vectors.backward()
    return weight.grad
