from differential import Cases, integers, normal

cases = Cases()

for axis in (0, 1, -1, 3):
    cases.operator("softmax", normal(2, 3, 4), axis=axis)
for dtype in ("float16", "float64"):
    cases.operator("softmax", normal(2, 5).astype(dtype), temperature=2.0)
cases.operator("softmax", normal(2, 3, 4), integers(1, 5, 2, 3).astype("int32"), use_length=True)
