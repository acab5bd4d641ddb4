from differential import Cases, given, integers, normal, uniform

cases = Cases()
NAN, INF = float("nan"), float("inf")

TESTS = ["equal", "not_equal", "greater", "greater_equal", "lesser", "lesser_equal"]
TESTS += ["logical_and", "logical_or", "logical_xor"]
OTHERS = ["mod", "power", "hypot", "maximum", "minimum"]
ARITHMETIC = ["add", "sub", "mul", "div"]
SAME_SHAPE = [f"elemwise_{name}" for name in ARITHMETIC] + [f"_{name}" for name in OTHERS + TESTS]
BROADCASTING = [f"broadcast_{name}" for name in ARITHMETIC + OTHERS + TESTS]


def operand(name, *shape):
    return integers(0, 3, *shape) if name.endswith(tuple(TESTS)) else uniform(0.5, 3, *shape)


for name in SAME_SHAPE + BROADCASTING:
    for dtype in ("float16", "float32", "float64"):
        cases.operator(name, operand(name, 2, 3).astype(dtype), operand(name, 2, 3).astype(dtype))
    for dtype in ("int8", "int32", "int64"):
        cases.operator(
            name, given([7, -7, 3, -4, 0, 2]).astype(dtype), given([2, 2, 3, 3, 1, 4]).astype(dtype)
        )
    cases.operator(name, given([7, 200, 3]).astype("uint8"), given([2, 1, 4]).astype("uint8"))
    cases.operator(name, operand(name, 2, 3), operand(name, 3))
    cases.operator(name, operand(name, 2, 3), operand(name, 2))
    cases.operator(name, normal(2), normal(2).astype("float64"))
    cases.operator(name, given([1, 1, 0]).astype("bool"), given([1, 1, 1]).astype("bool"))
    if not name.endswith("mod"):
        cases.operator(name, given([NAN, 1, INF, 0, -2]), given([1, NAN, INF, 0, 0.5]), grad=False)
for name in BROADCASTING:
    cases.operator(name, operand(name, 2, 1, 3), operand(name, 2, 1))
    cases.operator(name, operand(name, 1), operand(name, 2, 2))
for name in ("_maximum", "_minimum", "broadcast_maximum", "broadcast_minimum"):
    cases.operator(name, given([1, 2, 3]), given([3, 2, 1]))
for name in ("_mod", "broadcast_mod"):
    cases.operator(name, given([7, -7, 7, -7, 6]), given([3, 3, -3, -3, -3]))
for name in ("_mod", "broadcast_mod"):
    for dtype in ("float32", "int32"):
        cases.operator(name, given([7, -7, 5]).astype(dtype), given([-3, -3, 0]).astype(dtype), grad=False)
for name in ("elemwise_div", "broadcast_div", "_power", "broadcast_power"):
    cases.operator(name, given([7, -7, 1, -1]).astype("int32"), given([-2, -2, -3, -3]).astype("int32"))
for name in ("broadcast_plus", "broadcast_minus", "_grad_add"):
    cases.operator(name, normal(3), normal(3), grad=name != "_grad_add")

for count in (1, 2, 5):
    cases.operator("add_n", *[normal(2, 2)] * count)
cases.operator("ElementWiseSum", *[integers(0, 9, 3).astype("int32")] * 3)
cases.operator("add_n", normal(2), normal(1))
cases.operator("add_n", normal(2), normal(2).astype("float64"))

SCALAR = ["plus", "minus", "rminus", "mul", "div", "rdiv", "rmod", "rpower", *OTHERS, *TESTS]
for stem in SCALAR:
    name = f"_{stem}_scalar"
    for dtype in ("float16", "float32", "float64"):
        for scalar in (2, 0.75):
            cases.operator(name, operand(stem, 5).astype(dtype), scalar=scalar)
    for dtype in ("int8", "uint8", "int32", "int64"):
        cases.operator(name, given([1, 2, 3, 4]).astype(dtype), scalar=2.5)
    cases.operator(name, given([-7, -2, 1, 7]).astype("int32"), scalar=-2)
    cases.operator(name, given([1, 2, 3]).astype("int32"), scalar=2.5, is_int=False)
    cases.operator(name, given([1, 1]).astype("bool"), scalar=2)
    cases.operator(name, given([-2, 0, 1, 3]), scalar=0, grad=False)
    cases.operator(name, given([-2, 1, 3]), scalar=1)
    cases.operator(name, given([1, 2]))
for name in ("_plus_scalar", "_mul_scalar", "_lesser_scalar", "_maximum_scalar"):
    for scalar in (300, -1):
        cases.operator(name, given([7, 200]).astype("uint8"), scalar=scalar)
for name in ("_plus_scalar", "_lesser_scalar", "_minimum_scalar", "_logical_and_scalar"):
    for scalar in (INF, 1e9):
        cases.operator(name, given([1, 2]).astype("float16"), scalar=scalar, grad=False)
for scalar in (-1, -0.5, 0.5, 3):
    cases.operator("_power_scalar", uniform(0.5, 3, 4), scalar=scalar)
cases.operator("_equal_scalar", given([0.1, 0.2]), scalar=0.1)
cases.operator("_plus_scalar", normal(2), scalar="one")
