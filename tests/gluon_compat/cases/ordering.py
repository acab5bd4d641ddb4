from differential import Cases, given, integers, normal, uniform

cases = Cases()

for axis in (None, 0, -1, 3):
    for is_ascend in (False, True):
        cases.operator("sort", normal(2, 3, 2), axis=axis, is_ascend=is_ascend)
        cases.operator("argsort", integers(0, 3, 2, 3, 2), axis=axis, is_ascend=is_ascend)
        for ret_typ in ("indices", "value", "both", "mask"):
            cases.operator("topk", normal(3, 2, 3), axis=axis, k=2, ret_typ=ret_typ, is_ascend=is_ascend)
for dtype in ("float16", "float64", "uint8", "int8", "int32", "int64"):
    cases.operator("argsort", normal(5), dtype=dtype)
    cases.operator("topk", normal(5), k=2, dtype=dtype)
    if dtype != "float16":  # which MXNet cannot sort
        cases.operator("sort", given([3, 1, 4, 2]).astype(dtype), grad=False)
        cases.operator("argsort", given([3, 1, 4, 2]).astype(dtype))
    cases.operator("topk", given([3, 1, 4, 2]).astype(dtype), k=2, ret_typ="both")
for k in (-1, 0, 1, 4, 5):
    cases.operator("topk", normal(2, 4), k=k, ret_typ="both")
cases.operator("topk", given([1, 2, 2, 1, 2]), k=4, ret_typ="both")
cases.operator("topk", normal(2, 4))
cases.operator("topk", normal(2, 4), ret_typ="values")
cases.operator("topk", normal(2, 4), ret_typ="mask", dtype="int32")

for dtype in ("float32", "float64"):
    data = uniform(-1, 5, 4, 5).astype(dtype)
    cases.operator("_histogram", data, bin_cnt=4, range=(0, 4), grad=False)
    cases.operator("_histogram", data, given([0, 0.5, 3, 4]).astype(dtype), grad=False)
cases.operator("_histogram", given([1, 2, 2, 4, 9]).astype("int32"), bin_cnt=2, range=(1, 4))
cases.operator("_histogram", given([1, 2, 2, 4]), bin_cnt=2, range=(2, 2), grad=False)
cases.operator("_histogram", given([i / 10 for i in range(11)]), bin_cnt=10, range=(0, 1), grad=False)
cases.operator("_histogram", normal(3), bin_cnt=2, grad=False)
cases.operator("_histogram", normal(3), given([1]), grad=False)
