import numpy as np

from differential import Cases, find, normal

cases = Cases()
DTYPES = ["float16", "float32", "float64", "int8", "uint8", "int32", "int64"]

for name in ("_zeros", "_ones"):
    for shape in (3, (2, 1), (0, 3), ()):
        cases.operator(name, shape=shape)
for dtype in [*DTYPES, "bool"]:
    cases.operator("_zeros", shape=2, dtype=dtype)
    cases.operator("_ones", shape=2, dtype=dtype)
    for value in (2.5, -1, 70000):
        cases.operator("_full", shape=2, value=value, dtype=dtype)
for dtype in DTYPES:
    cases.operator("_arange", start=1, stop=8, step=2, dtype=dtype)
    cases.operator("_linspace", start=1, stop=8, num=4, dtype=dtype)
    cases.operator("_linspace", start=1.5, stop=9, num=4, endpoint=False, dtype=dtype)
    cases.operator("_eye", N=2, dtype=dtype)
cases.operator("_arange", start=1.5, stop=8, step=1.5, dtype="int32")


@cases.each()
def _copyto(mx, random):
    return mx.nd._internal._copyto(normal(2, 3).make(mx, random), out=mx.nd.zeros((2, 3)))


@cases.each()
def _zeros_without_dtype(mx, random):
    return mx.sym._internal._zeros_without_dtype(shape=(2, 3)).infer_shape()


@cases.each(
    subject=["zeros", "ones"],
    arguments=[(2,), ([2, 1], None, np.int32), ((2,), None, float), (0,), (-1,), (2.0,)],
)
def filled(mx, random, subject, arguments):
    return find(mx, subject)(*arguments)


@cases.each(subject=["zeros", "ones", "empty", "eye", "arange"])
def contexts(mx, random, subject):
    make = find(mx, subject)
    with mx.cpu(2):
        return [(str(a.context), a.shape, a.dtype is np.float32) for a in (make(2), make(2, ctx=mx.cpu(1)))]


@cases.each()
def zeros__out(mx, random):
    target = mx.nd.ones(2, mx.cpu(1))
    return mx.nd.zeros(2, out=target, name="unused") is target, target


@cases.each(stype=["default", "csr", "row_sparse"])
def zeros__stype(mx, random, stype):
    return mx.nd.zeros((2, 3), dtype="float64", stype=stype), mx.nd.empty((2, 3), stype=stype).stype


@cases.each(val=[1.5, -np.inf, [1, 2], [1, 2, 3]], dtype=[None, "float64"])
def full(mx, random, val, dtype):
    return mx.nd.full((2, 2), val, dtype=dtype), mx.nd.full(2, val, out=mx.nd.ones(2))


@cases.each(
    arguments=[
        (3,),
        (2, 6),
        (6, 2, -1.5),
        (0, 1, 0.1),
        (1, 3, 1, 2),
        (0,),
        (3, 1),
        (1, 3, 0),
        (1, 3, 1, 0),
        (2.5,),
    ],
    dtype=["float32", "int32", None],
)
def arange(mx, random, arguments, dtype):
    return mx.nd.arange(*arguments, dtype=dtype)


@cases.each(
    arguments=[(0, 1, 5), (3, -1, 4, False), (0, 1, 1), (0, 1, 0), (0, 1, -1)], dtype=["float32", None]
)
def linspace(mx, random, arguments, dtype):
    return mx.nd.linspace(*arguments, dtype=dtype)


@cases.each(arguments=[(2,), (2, 3), (3, 2, -1), (2, 3, 1), (2, 3, 5), (0,), (-1,)])
def eye(mx, random, arguments):
    return mx.nd.eye(*arguments)


@cases.each(
    source=[[1, 2], [[1.5], [-2.5]], (True, False), range(3), 3.0, [], [[]], [[1], [1, 2]], "a", [300, -1]],
    dtype=[None, "float64", "int8"],
)
def array(mx, random, source, dtype):
    return mx.nd.array(source, dtype=dtype)


@cases.each(dtype=[*DTYPES, "bool"])
def array__dtypes(mx, random, dtype):
    values = np.arange(6).reshape(2, 3).astype(dtype).T[::-1]
    typed = mx.nd.array(values, mx.cpu(1), dtype)
    return mx.nd.array(values), typed, mx.nd.array(typed), mx.nd.array(typed, dtype="float16")


@cases.each(stype=["csr", "row_sparse"])
def array__sparse(mx, random, stype):
    return mx.nd.array(normal(3, 2).astype("float64").sparse(stype).make(mx, random))


@cases.each(shapes=[[(2, 3), (1, 3)], [(2, 1), (2, 2)], [(2, 2)], []], axis=[0, 1])
def concatenate(mx, random, shapes, axis):
    return mx.nd.concatenate([normal(*shape).make(mx, random) for shape in shapes], axis)


@cases.each(axes=[(0, 2), (-1, 0), ([0, 1], [-1, -2]), (0, 5), ([0, 1], [1]), ([0, 0], [1, 2])])
def moveaxis(mx, random, axes):
    return mx.nd.moveaxis(normal(2, 3, 1).make(mx, random), *axes)


@cases.each()
def onehot_encode(mx, random):
    out = mx.nd.ones((2, 3))
    return mx.nd.onehot_encode(mx.nd.array([2, 0]), out) is out, out


@cases.each(zero_copy=[True, False], dtype=["float64", "int32"])
def from_numpy(mx, random, zero_copy, dtype):
    values = np.arange(6, dtype=dtype).reshape(2, 3)
    result = mx.nd.from_numpy(values, zero_copy)
    return result, values.flags.writeable


@cases.each(subject=["to_dlpack_for_read", "to_dlpack_for_write"], again=[False, True])
def from_dlpack(mx, random, subject, again):
    source = mx.nd.ones(3, dtype="int32")
    capsule = find(mx, subject)(source)
    mx.nd.from_dlpack(capsule)[1:] = 5
    mx.nd.waitall()
    return mx.nd.from_dlpack(capsule) if again else source
