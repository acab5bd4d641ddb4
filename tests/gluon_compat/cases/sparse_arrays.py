import copy
import operator
import pickle

import numpy as np
import scipy.sparse

from differential import Cases

cases = Cases()
SPARSE = ("csr", "row_sparse")
MATRIX = np.array([[0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 4, 0]], "float32")


def parts(array):
    return [array, array.data, array.indices] + ([array.indptr] if array.stype == "csr" else [])


SOURCES = {
    "numpy": lambda mx: MATRIX,
    "float64": lambda mx: MATRIX.astype("float64"),
    "int32": lambda mx: MATRIX.astype("int32"),
    "list": lambda mx: MATRIX.tolist(),
    "dense": lambda mx: mx.nd.array(MATRIX, dtype="float64"),
    "csr": lambda mx: mx.nd.array(MATRIX).tostype("csr"),
    "row_sparse": lambda mx: mx.nd.array(MATRIX).tostype("row_sparse"),
    "scipy": lambda mx: scipy.sparse.csr_matrix(MATRIX.astype("float64")),
    "shape": lambda mx: (3, 4),
    "one_item": lambda mx: (3,),
}
OPTIONS = [{}, {"dtype": "float16"}, {"shape": (3, 4)}, {"shape": (4, 4)}]


@cases.each(*OPTIONS, subject=("csr_matrix", "row_sparse_array"), source=SOURCES)
def constructor(mx, random, subject, source, **options):
    return parts(getattr(mx.nd.sparse, subject)(SOURCES[source](mx), **options))


@cases.each(source=("numpy", "dense", "csr", "row_sparse", "scipy"), dtype=(None, "int32"))
def array(mx, random, source, dtype):
    made = SOURCES[source](mx)
    return [parts(mx.nd.sparse.array(made, mx.cpu(1), dtype)), mx.nd.array(made, dtype=dtype)]


@cases.each(
    {"definition": ([1, 2], [0, 2], [0, 1, 2]), "shape": (2, 3)},
    {"definition": ([1, 2], [0, 2], [0, 1, 2]), "shape": (2, 5), "dtype": "int8"},
    {"definition": ([], [], [0, 0, 0]), "shape": (2, 2)},
    {"definition": ([], [], [0, 0, 0])},
    {"definition": ([[1, 2]], [0, 2], [0, 1, 2])},
    {"definition": ([1, 2], [0, 2], [0, 1, 2]), "shape": (2, 3, 1)},
    kind=("list", "numpy", "nd"),
)
def csr_matrix__definition(mx, random, definition, kind, **options):
    convert = {"list": list, "numpy": np.array, "nd": mx.nd.array}[kind]
    return parts(mx.nd.sparse.csr_matrix(tuple(convert(x) if x else x for x in definition), **options))


@cases.each({"shape": None, "kind": "list"}, {"shape": (3, 4), "kind": "nd"})
def csr_matrix__coordinates(mx, random, shape, kind):
    convert = list if kind == "list" else mx.nd.array
    data, rows, columns = map(convert, ([1, 2, 3], [0, 1, 0], [2, 0, 2]))
    return parts(mx.nd.sparse.csr_matrix((data, (rows, columns)), shape))


@cases.each(
    {"definition": ([[1, 2], [3, 4]], [1, 4])},
    {"definition": ([[1, 2], [3, 4]], [1, 4]), "shape": (6, 2), "dtype": "float64"},
    {"definition": ([[1, 2], [3, 4]], [1, 4]), "shape": (6, 3)},
    {"definition": ([1, 2], [1, 4]), "shape": (6,)},
    {"definition": ([1, 2], [1, 4]), "shape": (6, 1)},
    {"definition": ([[1, 2]], [[1]])},
    {"definition": ([], [])},
    {"definition": (2, 3, 4)},
)
def row_sparse_array__definition(mx, random, definition, **options):
    return parts(mx.nd.sparse.row_sparse_array(definition, **options))


@cases.each(stype=(*SPARSE, "coo"), dtype=(None, "int64"))
def zeros(mx, random, stype, dtype):
    made = mx.nd.sparse.zeros(stype, (2, 3), mx.cpu(1), dtype)
    return [parts(made), mx.nd.zeros((2, 3), stype=stype), mx.nd.sparse.empty(stype, (2, 3), dtype=dtype)]


@cases.each(
    {"indices": [0, 2], "indptr": [0, 1, 2]},
    {"indices": [2, 0], "indptr": [0, 2, 2]},
    {"indices": [1, 1], "indptr": [0, 2, 2]},
    {"indices": [0, 3], "indptr": [0, 1, 2]},
    {"indices": [0, -1], "indptr": [0, 1, 2]},
    {"indices": [0, 2], "indptr": [1, 1, 2]},
    {"indices": [0, 2], "indptr": [0, 2]},
    {"indices": [0, 1]},
    {"indices": [1, 0]},
    {"indices": [1, 2]},
    full_check=(True, False),
)
def check_format(mx, random, full_check, indices, indptr=None):
    if indptr:
        return mx.nd.sparse.csr_matrix(([1, 2], indices, indptr), (2, 3)).check_format(full_check)
    return mx.nd.sparse.row_sparse_array(([[1], [2]], indices), (2, 1)).check_format(full_check)


def _in_place(arithmetic, operand):
    def use(mx, x):
        result = arithmetic(x, operand(mx, x))
        return [result is x, x.stype, x.asnumpy()]

    return use


def _assigned(key, value):
    def use(mx, x):
        x[key] = value(mx, x)
        return x

    return use


USES = {
    "describe": lambda mx, x: [repr(x), str(x), x.shape, x.ndim, len(x), x.dtype.__name__, type(x).__name__],
    "aux": lambda mx, x: [x._num_aux, [kind.__name__ for kind in x._aux_types], x._aux_data(0), x._data()],
    "whole": lambda mx, x: x[:] is x,
    "transposed": lambda mx, x: x.T,
    "reshape": lambda mx, x: x.reshape((4, 3)),
    "flatten": lambda mx, x: [x.flatten(), x.expand_dims(0)],
    "truth": lambda mx, x: bool(x),
    "copies": lambda mx, x: [x.copy(), x.copyto(mx.cpu(1)), x.as_in_context(mx.cpu(1)), x.detach()],
    "same": lambda mx, x: [x.as_in_context(mx.cpu()) is x, x.astype("float32", copy=False) is x],
    "astype": lambda mx, x: [x.astype("int32"), x.astype(np.float64)],
    "pickled": lambda mx, x: [parts(pickle.loads(pickle.dumps(x))), copy.deepcopy(x)],
    "to_dense": lambda mx, x: [x.copyto(mx.nd.ones((3, 4))), x.tostype("default")],
    "to_csr": lambda mx, x: x.tostype("csr"),
    "to_rows": lambda mx, x: x.tostype("row_sparse"),
    "onto_csr": lambda mx, x: x.copyto(mx.nd.sparse.zeros("csr", (3, 4))),
    "onto_smaller": lambda mx, x: x.copyto(mx.nd.sparse.zeros(x.stype, (2, 4))),
    "onto_number": lambda mx, x: x.copyto(3),
    "from_dense": lambda mx, x: mx.nd.eye(3, 4).copyto(x),
    "out": lambda mx, x: mx.nd.elemwise_add(mx.nd.eye(3, 4), mx.nd.eye(3, 4), out=x),
    "dense_out": lambda mx, x: mx.nd.square(x, out=mx.nd.ones((3, 4))),
    "cleared": lambda mx, x: mx.nd.zeros_like(x, out=x),
    "compared": lambda mx, x: [x > 1, x == x, -x, abs(x), x**2],
    "add_itself": _in_place(operator.iadd, lambda mx, x: x),
    "add_number": _in_place(operator.iadd, lambda mx, x: 1),
    "subtract_dense": _in_place(operator.isub, lambda mx, x: mx.nd.eye(3, 4)),
    "multiply_number": _in_place(operator.imul, lambda mx, x: 3),
    "multiply_row": _in_place(operator.imul, lambda mx, x: mx.nd.arange(4)),
    "divide_number": _in_place(operator.itruediv, lambda mx, x: 2),
    "assign_numpy": _assigned(slice(None), lambda mx, x: MATRIX[::-1] * 2),
    "assign_dense": _assigned(slice(None), lambda mx, x: mx.nd.eye(3, 4)),
    "assign_sparse": _assigned(slice(None), lambda mx, x: x * 2),
    "assign_number": _assigned(slice(None), lambda mx, x: 2),
    "assign_list": _assigned(slice(None), lambda mx, x: MATRIX.tolist()),
    "assign_part": _assigned(slice(0, 1), lambda mx, x: MATRIX[:1]),
    "assign_misfit": _assigned(slice(None), lambda mx, x: mx.nd.ones((1, 4))),
}


@cases.each(
    {"subject": "CSRNDArray", "stype": "csr"},
    {"subject": "RowSparseNDArray", "stype": "row_sparse"},
    use=USES,
)
def method(mx, random, subject, stype, use):
    return USES[use](mx, mx.nd.array(MATRIX).tostype(stype))


@cases.each(key=(0, 1, -1, slice(1, None), slice(-2, -1), slice(1, 10), slice(None, None, 2), (0, 1), [0, 1]))
def CSRNDArray__index(mx, random, key):
    return parts(mx.nd.sparse.csr_matrix(MATRIX)[key])


@cases.each()
def CSRNDArray__asscipy(mx, random):
    matrix = mx.nd.sparse.csr_matrix(MATRIX).asscipy()
    return [type(matrix).__name__, matrix.shape, matrix.data, matrix.indices, matrix.indptr]
