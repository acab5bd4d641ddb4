from differential import Cases, given, integers, normal

cases = Cases()
INF = float("inf")

for name in ("softmax", "log_softmax", "softmin"):
    for axis in (0, 1, -1, 3):
        cases.operator(name, normal(2, 3, 4), axis=axis)
    for dtype in ("float16", "float32", "float64", "int32"):
        cases.operator(name, normal(2, 5).astype(dtype), temperature=2.0)
    cases.operator(name, normal(2, 5), temperature=-0.5)
    # MXNet takes the exponentials in the input's dtype.
    cases.operator(name, normal(2, 5), dtype="float64", grad=False, looseness=1e3)
    cases.operator(name, normal(2, 5).astype("float16"), dtype="float32", grad=False, looseness=30)
    cases.operator(name, normal(2, 5), dtype="float16", grad=False)
    cases.operator(name, normal(4))
    cases.operator(name, given([[1000, 0, -1000], [-1e30, 0, 1]]))
    cases.operator(name, normal(2, 3), use_length=True)
cases.operator("softmax", given([[-INF, 0, 1]]))
cases.operator("softmax", normal(2, 3, 4), integers(1, 5, 2, 3).astype("int32"), use_length=True)
cases.operator("softmax", normal(2, 3, 4), integers(0, 4, 2, 4).astype("int32"), use_length=True, axis=1)
cases.operator("softmax", normal(2, 3), given([1, 2]).astype("int64"), use_length=True, temperature=2.0)
cases.operator("softmax", normal(3), given([2]).astype("int32"), use_length=True)
cases.operator("softmax", normal(2, 3), given([1, 2, 3]).astype("int32"), use_length=True)
cases.operator("softmax", normal(2, 3), given([[1], [2]]).astype("int32"), use_length=True)
cases.operator("softmax", normal(2, 3), given([1, 2]).constant(), use_length=True)

for mode in ("instance", "channel"):
    for shape in ((3,), (2, 3), (2, 3, 2), (1, 2, 2, 2)):
        # Beyond two axes, MXNet's gradient in instance mode is not that of its result.
        cases.operator(
            "SoftmaxActivation", normal(*shape), mode=mode, grad=mode == "channel" or len(shape) < 3
        )

for dtype in ("float32", "float64"):
    cases.operator(
        "softmax_cross_entropy", normal(4, 3).astype(dtype), integers(0, 3, 4).astype(dtype).constant()
    )
cases.operator("softmax_cross_entropy", given([[1, 2], [100, 0]]), given([1, 1]).constant())
cases.operator("softmax_cross_entropy", normal(2, 3), given([1, 1, 1]).constant())
cases.operator("softmax_cross_entropy", normal(2, 3), given([1, 1]).astype("int32"))
cases.operator("softmax_cross_entropy", normal(2, 3, 2), given([1, 1]).constant())
