from differential import Cases, given, integers, normal, uniform

cases = Cases()
NAN, INF = float("nan"), float("inf")

for name in ("sum", "mean", "prod", "nansum", "nanprod", "max", "min"):
    for axis in (None, (), 1, -1, (2, 0), (0, 1, 2)):
        for keepdims in (False, True):
            cases.operator(name, normal(2, 3, 2), axis=axis, keepdims=keepdims)
        cases.operator(name, normal(2, 3, 2), axis=axis, exclude=True)
    for axis in (3, -4, (0, 0), 1.0):
        cases.operator(name, normal(2, 3, 2), axis=axis)
    cases.operator(name, normal(4), axis=0)
    cases.operator(name, normal(4), axis=0, exclude=True)
    cases.operator(name, normal(2, 3), axis=[0], exclude=True, keepdims=True)
    for dtype in ("float16", "float64", "int8", "int32", "int64"):
        cases.operator(name, uniform(-4, 4, 2, 3).astype(dtype), axis=1)
    cases.operator(
        name, given([[1, NAN, 3], [NAN, NAN, NAN], [1, 2, 3]]), axis=1, grad=name.startswith("nan")
    )
for name in ("max", "min", "max_axis", "min_axis", "sum_axis"):
    cases.operator(name, given([[1, 2, 2], [1, 1, 2]]), axis=1)
for name in ("sum", "prod", "max"):
    cases.operator(name, given([200, 200]).astype("uint8"))
cases.operator("sum", given([1, 1, 0]).astype("bool"))


@cases.each(axis=[0, 1], keepdims=[True])
def _square_sum(mx, random, **attributes):
    rows = mx.nd.array(random.randn(3, 2)).tostype("row_sparse")
    return mx.nd._internal._square_sum(rows, **attributes).asnumpy()


for order in (1, 2):
    for axis in (None, 0, -1, (0, 2), (0, 1, 2)):
        for keepdims in (False, True):
            cases.operator("norm", normal(2, 3, 2), ord=order, axis=axis, keepdims=keepdims)
    for dtype in ("float16", "float64"):
        cases.operator("norm", uniform(-9, 9, 2, 3).astype(dtype), ord=order, axis=1)
cases.operator("norm", given([3e30, 4e30]))
cases.operator("norm", given([0, -1]), ord=1)
cases.operator("norm", given([3, -4]).astype("int32"), ord=1)
cases.operator("norm", normal(3), out_dtype="float32")
cases.operator("norm", normal(3), ord=3)

for axes in ((0,), (-1,), (0, 2), (0, 1, 2), None):
    for keepdims in (False, True):
        cases.operator("moments", normal(2, 3, 2), axes=axes, keepdims=keepdims)
cases.operator("moments", normal(2, 3).astype("float64"), axes=1)

for name in ("argmax", "argmin"):
    for axis in (None, 0, -1, 3):
        for keepdims in (False, True):
            cases.operator(name, integers(0, 3, 2, 3, 4), axis=axis, keepdims=keepdims)
    for dtype in ("float16", "float64", "int32", "uint8"):
        cases.operator(name, integers(0, 9, 5).astype(dtype), axis=0)
    cases.operator(name, given([[1, NAN, 2], [NAN, 1, 2], [-INF, -INF, -INF]]), axis=1)
for shape in ((3, 4), (2, 3, 4), (3,)):
    cases.operator("argmax_channel", normal(*shape), grad=False)

for axis in (None, 0, 1, 2):
    cases.operator("cumsum", normal(2, 3), axis=axis)
for dtype in ("float16", "float64", "int8", "int32", "bool"):
    cases.operator("cumsum", integers(0, 9, 4).astype(dtype))
for dtype in ("float64", "int32"):
    cases.operator("cumsum", uniform(0, 9, 4), dtype=dtype, grad=False)

for values in ([1, 2], [1, INF], [NAN, 2]):
    for dtype in ("float16", "float32"):
        cases.operator("all_finite", given(values).astype(dtype), grad=False)
    cases.operator("multi_all_finite", normal(2, 2), given(values), num_arrays=2, grad=False)


@cases.each(
    subject=["all_finite", "multi_all_finite"], before=[0, 1], value=[1, INF], init_output=[False, True]
)
def accumulating(mx, random, subject, before, value, init_output):
    out = mx.nd.array([before])
    getattr(mx.nd, subject)(mx.nd.array([value]), init_output=init_output, out=out)
    return out


@cases.each()
def sum__methods(mx, random):
    x = mx.nd.array(random.randn(2, 3))
    return (
        x.sum(1),
        x.mean(0, True),
        x.max(axis=1),
        x.norm(),
        x.argmax(1),
        x.prod(),
        mx.nd.sum(x, 0, False, True),
    )
