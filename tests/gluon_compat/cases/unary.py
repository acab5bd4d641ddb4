import numpy as np

from differential import Cases, find, given, integers, normal, uniform

cases = Cases()
NAN, INF = float("nan"), float("inf")

ANYWHERE = """
    abs arcsinh arctan cbrt ceil cos cosh degrees erf exp expm1 fix floor logical_not negative radians rcbrt
    reciprocal relu rint round sigmoid sign sin sinh softsign square tan tanh trunc
""".split()  # noqa: SIM905
DOMAINS = (
    dict.fromkeys(ANYWHERE, (-3, 3))
    | dict.fromkeys(["arccos", "arcsin", "arctanh", "erfinv"], (-0.9, 0.9))
    | dict.fromkeys(["gamma", "gammaln", "log", "log10", "log1p", "log2", "rsqrt", "sqrt"], (0.2, 6))
    | {"arccosh": (1.2, 6)}
)
# MXNet takes a constant or the gradient of these in float32, whatever the dtype.
PARTLY_FLOAT32 = ("degrees", "radians", "erf", "erfinv", "gamma", "gammaln")

for name, (low, high) in DOMAINS.items():
    for dtype in ("float16", "float32"):
        cases.operator(name, uniform(low, high, 2, 3).astype(dtype))
    looseness = 1e4 if name in PARTLY_FLOAT32 else 1
    cases.operator(name, uniform(low, high, 2, 3).astype("float64"), looseness=looseness)
    cases.operator(name, given([-INF, -2, -1, 0, 1, 2, INF, NAN]), grad=False)
    cases.operator(name, given([1, 0]).astype("bool"))
    if high > 1:
        cases.operator(name, given([2, 3, 4, 8, 9]).astype("int32"))
for name in ("abs", "negative", "relu", "sign", "square", "floor", "logical_not"):
    for dtype in ("int8", "uint8", "int64"):
        cases.operator(name, integers(0 if dtype == "uint8" else -20, 20, 6).astype(dtype))
for name in ("ceil", "fix", "floor", "rint", "round", "trunc"):
    cases.operator(name, given([-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 8388609]))
for name in ("abs", "relu", "sign", "softsign", "sqrt", "cbrt"):
    cases.operator(name, given([0.0, 1.0]))
for name in ("gamma", "gammaln"):
    cases.operator(name, given([-3.3, -2.5, -1.5, -0.5, 5, 20]))

for dtype in ("float16", "float32", "float64", "int32"):
    cases.operator("hard_sigmoid", uniform(-4, 4, 8).astype(dtype), alpha=0.25, beta=0.375)
    cases.operator("clip", given([-3, -1, 0, 1, 2, 4]).astype(dtype), a_min=-1, a_max=2)
    cases.operator("clip", given([-3, 0, 4]).astype(dtype), a_min=-1.5, a_max=2.5)
    cases.operator("smooth_l1", uniform(-3, 3, 8).astype(dtype), scalar=1)
cases.operator("hard_sigmoid", given([-3, -2.5, 0, 1, 2.5, 3]))
cases.operator("clip", given([-1, 0, 0.5, 1, 2]), a_min=1, a_max=0)
cases.operator("clip", given([-1, 0, 1]), a_min=0, a_max=0)
cases.operator("clip", given([-INF, 0, INF, NAN]), a_min=-1, a_max=1e30, grad=False)
cases.operator("clip", normal(3), a_min=0, a_max=INF)
cases.operator("clip", normal(3).astype("float16"), a_min=0, a_max=1e9)
cases.operator("clip", given([0, 100, 255]).astype("uint8"), a_min=-5, a_max=300)
cases.operator("clip", normal(3), a_min=0)
cases.operator("clip", normal(3), a_min=0, a_max=None)
for scalar in (0, 0.5, 2.0):
    cases.operator("smooth_l1", uniform(-2, 2, 2, 5), scalar=scalar)
cases.operator("smooth_l1", uniform(-2, 2, 5))

for name in ("identity", "_copy", "BlockGrad", "stop_gradient", "make_loss", "zeros_like", "ones_like"):
    for dtype in ("float32", "float64", "int32"):
        cases.operator(name, uniform(-5, 5, 2, 2).astype(dtype))
cases.operator("_identity_with_attr_like_rhs", normal(2, 2), normal(2, 2))
cases.operator("_identity_with_attr_like_rhs", normal(2, 2), normal(3))

DTYPES = ("float16", "float32", "float64", "uint8", "int8", "int32", "int64", "bool")
for source in DTYPES:
    for target in DTYPES:
        cases.operator("Cast", given([0, 1, 2.7, 100]).astype(source), dtype=target, grad="float" in target)
cases.operator("cast", given([-1.5, 300, -200]), dtype="uint8", grad=False)
cases.operator("cast", normal(2), dtype=np.float64)
cases.operator("cast", normal(2), dtype="complex64")
cases.operator("cast", normal(2))
for source in ("float16", "float32", "int32"):
    cases.operator("amp_cast", uniform(0, 9, 3).astype(source), dtype="float32")
cases.operator("amp_cast", normal(3), dtype="float16")
for narrow in (False, True):
    cases.operator("amp_multicast", normal(2), normal(3), num_outputs=2, cast_narrow=narrow)


@cases.each(
    subject=["sin", "cos", "relu", "sigmoid", "square", "log", "log2", "log10", "tanh", "sqrt", "cbrt"]
)
def second_derivative(mx, random, subject):
    x = mx.nd.array(random.uniform(0.5, 1.5, 4))
    x.attach_grad()
    with mx.autograd.record():
        (slope,) = mx.autograd.grad(find(mx, subject)(x), [x], create_graph=True)
    slope.backward()
    return x.grad


@cases.each()
def relu__out(mx, random):
    x, out = mx.nd.array(random.randn(4)), mx.nd.zeros(4)
    return mx.nd.relu(x, out=out) is out, out, mx.nd.relu(data=x, out=x), x.clip(0.1, 0.5)
