from differential import Cases, given, integers, normal

cases = Cases()
cube, matrix, vector = normal(2, 3, 4), normal(3, 4), normal(4)

for mode in ("clip", "wrap"):
    for axis in (0, 1, -1, 3):
        cases.operator("take", cube, given([[0, 1], [1, 1]]), axis=axis, mode=mode)
    cases.operator("take", matrix, given([-1, 7, 1.9, -4]), mode=mode, grad=False)
    cases.operator("take", matrix, given([-1, 7, 1.9]), axis=1, mode=mode)
    cases.operator("pick", matrix, given([-1, 7, 1.9]), mode=mode)
cases.operator("take", matrix, given([-1, 7]))
for indices in ([0, 2], [3], [-1], [-4]):
    cases.operator("take", matrix, given(indices), mode="raise", grad=False)

for axis, shape in ((0, (3, 4)), (1, (2, 4)), (-1, (2, 3)), (1, (2, 1, 4)), (-1, (5,)), (3, (2, 3))):
    for keepdims in (False, True):
        cases.operator("pick", cube, integers(0, 2, *shape), axis=axis, keepdims=keepdims)
cases.operator("pick", vector, given([2]))
cases.operator("pick", vector, given([2]), axis=None)
cases.operator("pick", matrix, given([[2], [0], [1]]), axis=1)
cases.operator("pick", matrix, given([[2, 0, 1]]), axis=1)
cases.operator("pick", cube, integers(0, 4, 6))
cases.operator("pick", cube, integers(0, 4, 3, 2))
cases.operator("pick", cube, integers(0, 4, 2, 1))
cases.operator("pick", normal(1, 4), given([0, 1, 2]))
cases.operator("pick", matrix, given([2]))
cases.operator("choose_element_0index", matrix, given([2, 0, 1]))

for indices in ([0, 3, 1], [-1, 9, 1], [0, 1]):
    cases.operator("batch_take", matrix, given(indices).astype("int32"), grad=False)
cases.operator("batch_take", matrix, given([0, 3, 1]), grad=False)
cases.operator("batch_take", vector, given([0]).astype("int32"), grad=False)
cases.operator("fill_element_0index", matrix, normal(3), given([3, 0, 1]), grad=False)
cases.operator("fill_element_0index", matrix, normal(2), given([3, 0]), grad=False)
cases.operator("_onehot_encode", given([3, 0, 1]), matrix, grad=False)

cases.operator("one_hot", given([1, 0, 3, -1, 1.7, -0.5]), depth=3)
cases.operator("one_hot", given([[1, 0], [2, 5]]), depth=3, on_value=8.5, off_value=-1)
cases.operator("one_hot", given([1, 0]), depth=3, on_value=8.5, off_value=-1, dtype="int32", grad=False)
cases.operator("one_hot", given([1, 0]), depth=0, grad=False)
cases.operator("one_hot", given([1, 0]), depth=-1, grad=False)
cases.operator("one_hot", given([1, 0]))

for indices in (
    [[1, 0, 1]],
    [[1, 1], [2, 2]],
    [[[0, 1]], [[2, 0]], [[3, 3]]],
    [[0]] * 4,
    [1, 2],
    [1],
    [0, 1, 2],
):
    cases.operator("gather_nd", cube, given(indices))
for indices in ([[-1], [-2]], [[2], [0]], [[0], [-4]]):
    cases.operator("gather_nd", cube, given(indices), grad=False)
cases.operator("scatter_nd", normal(3), given([[1, 0, 1], [0, 1, 2]]), shape=(2, 3))
cases.operator("scatter_nd", normal(2, 3), given([[2, 0]]), shape=(3, 3))
cases.operator("scatter_nd", normal(2), given([[1, 1], [0, 0]]), shape=(2, 2))
cases.operator("scatter_nd", normal(2), given([[2, 0]]), shape=(3, 3))
cases.operator("scatter_nd", normal(1), given([1, 0]), shape=(2, 2))


@cases.each()
def _scatter_set_nd(mx, random):
    target = matrix.make(mx, random)
    indices = mx.nd.array([[2, 0], [1, 3]])
    return mx.nd._internal._scatter_set_nd(target, mx.nd.ones(2), indices, shape=(3, 4), out=target)


for shape in ((3, 4), (3,), (4,), (3, 1)):
    cases.operator("where", integers(-1, 2, *shape), matrix, matrix)
cases.operator("where", given([0.5, float("nan"), 0, -0.0]), vector, vector)
cases.operator("where", integers(0, 2, 2), cube, cube)
cases.operator("where", integers(0, 2, 3, 4), matrix, vector)
cases.operator("where", integers(0, 2, 3, 4), matrix, matrix.astype("float64"))

for shape in ((7, 6), (-1, 6), (7,)):
    cases.operator("ravel_multi_index", given([[3, 6, 6], [4, 5, 1]]), shape=shape, grad=False)
for shape in ((7, 6), (-1, 6), (5, 3, 3), (50,), (2, 6)):
    cases.operator("unravel_index", given([22, 41, 37]), shape=shape, grad=False)

for dtype in ("float16", "float64", "int32", "int64", "uint8"):
    data, indices = integers(0, 9, 3, 3).astype(dtype), given([2, 0, 2]).astype(dtype)
    cases.operator("take", data, indices)
    cases.operator("take", matrix, indices)
    cases.operator("pick", data, indices)
    cases.operator("one_hot", indices, depth=3, dtype=dtype)
    cases.operator("gather_nd", data, given([[2, 0]]).astype(dtype), grad=dtype != "float16")
    cases.operator("where", indices, data, data)
    cases.operator("unravel_index", indices, shape=(2, 2), grad=False)
