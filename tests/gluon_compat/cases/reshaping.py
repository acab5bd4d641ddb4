from differential import Cases, integers, normal

cases = Cases()
cube, matrix, vector = normal(2, 3, 4), normal(2, 3), normal(3)

CODES = [
    (4, 6),
    (-1,),
    24,
    (0, -1),
    (4, 0, 2),
    (6, 1, -1),
    (-2,),
    (2, -2),
    (-2, 1, 1),
    (-3, 4),
    (0, -3),
    (-3, -2),
]
CODES += [(-4, 1, 2, -2), (2, -4, -1, 3, -2), (0, 0, -4, 2, -1), (-1, 0, 0), (-1, 0), [3, 8], (0, 0, 0, -2)]
CODES += [(0, 0, 0, 0), (0, 0, -3), (-4, 3, 1, -2), (-4, -1, -1, -2), (-5,)]
for shape in CODES:
    cases.operator("reshape", cube, shape=shape)
for shape in [(-1, 0), (0, -1), (-1, -3), (-3, -1), (-2,), (0, 0, 2, -1, -4)]:
    cases.operator("Reshape", cube, shape=shape, reverse=True)
cases.operator("Reshape", cube, target_shape=(4, 0))
cases.operator("Reshape", cube, target_shape=(4, 6))
cases.operator("Reshape", cube, target_shape=(9, 0, 2), keep_highest=True)

cases.operator("reshape_like", matrix, normal(6))
cases.operator("reshape_like", matrix, integers(0, 3, 3, 2).astype("int32"))
cases.operator("reshape_like", matrix, normal(5))
cases.operator("reshape_like", normal(6, 2), normal(3, 2, 5), lhs_begin=0, lhs_end=1, rhs_begin=0, rhs_end=2)
cases.operator("reshape_like", normal(2, 6), normal(5, 2, 3), lhs_begin=-1, rhs_begin=1)
cases.operator("reshape_like", normal(6, 2), normal(3, 2, 5), lhs_end=-1, rhs_end=-1)
cases.operator("reshape_like", matrix, normal(6), lhs_begin=3)

for data in (vector, matrix, cube):
    cases.operator("Flatten", data)
    cases.operator("transpose", data)
    cases.operator("shape_array", data, grad=False)
    cases.operator("size_array", data, grad=False)
for axis in (0, 1, 2, -1, -3, 3, -4):
    cases.operator("expand_dims", matrix, axis=axis)
for axis in (None, 0, -2, (0, 2), 1, 4, (0, 0), ()):
    cases.operator("squeeze", normal(1, 3, 1, 2), axis=axis)
cases.operator("squeeze", normal(1, 1))
cases.operator("squeeze", normal(1), axis=0)
for axes in ((1, 0, 2), (2, 0, 1), (0, 1), (0, 1, 3)):
    cases.operator("transpose", cube, axes=axes)
for dim1, dim2 in ((0, 0), (0, 2), (2, 1), (-1, 0), (0, 3)):
    cases.operator("swapaxes", cube, dim1=dim1, dim2=dim2)
for axis in (0, 2, (0, 1), 3):
    cases.operator("reverse", cube, axis=axis)
for reps in (2, (2, 1), (2, 1, 2), (), (0, 1), (-1,)):
    cases.operator("tile", matrix, reps=reps)
for axis in (None, 0, 1, -1, 2):
    cases.operator("repeat", matrix, repeats=2, axis=axis)
cases.operator("repeat", matrix, repeats=0, axis=0, grad=False)

for k in (0, 1, -1, 3):
    cases.operator("diag", vector, k=k)
    cases.operator("diag", matrix, k=k)
for axis1, axis2 in ((0, 1), (1, 2), (2, 0), (-1, -2), (1, 1)):
    cases.operator("diag", cube, k=1, axis1=axis1, axis2=axis2)
cases.operator("diag", matrix, k=1, axis1=1, axis2=0)

for block_size in (1, 2, 3, 0):
    cases.operator("depth_to_space", normal(1, 8, 2, 3), block_size=block_size)
    cases.operator("space_to_depth", normal(1, 2, 4, 6), block_size=block_size)
cases.operator("depth_to_space", cube, block_size=1)

for shape in ((2, 3, 2), (2, 0, 0), (1, 3, 1), (2, 4, 2), (3, 2), (2, 2, 3, 2)):
    cases.operator("broadcast_to", normal(1, 3, 1), shape=shape)
for axis, size in ((0, 2), ((0, 2), (2, 4)), (1, 3), ((0, 2), 2), ((), ()), (3, 2)):
    cases.operator("broadcast_axis", normal(1, 3, 1), axis=axis, size=size)
cases.operator("broadcast_like", normal(1, 3), matrix)
cases.operator("broadcast_like", normal(1, 3), matrix.astype("float64"))
cases.operator("broadcast_like", vector, matrix)
cases.operator("broadcast_like", normal(1, 2), matrix)
for lhs_axes, rhs_axes in (((0,), (2,)), ((0, -1), (-1, 0)), ((1,), (0,)), ((0,), None), ((0,), (0, 1))):
    cases.operator("broadcast_like", normal(1, 3, 1), cube, lhs_axes=lhs_axes, rhs_axes=rhs_axes)

for dtype in ("float16", "float64", "int32", "uint8"):
    data = integers(0, 9, 1, 4, 1, 2).astype(dtype)
    cases.operator("reshape", data, shape=-1)
    cases.operator("transpose", data)
    cases.operator("flip", data, axis=1)
    cases.operator("tile", data, reps=2)
    cases.operator("repeat", data, repeats=2, axis=0)
    cases.operator("diag", data, axis1=1, axis2=3)
    cases.operator("depth_to_space", data, block_size=2)
    cases.operator("broadcast_axes", data, axis=0, size=2)
