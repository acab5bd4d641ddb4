import numpy as np

from differential import Cases, given, integers, normal, uniform

cases = Cases()

for dtype in ("float32", "float64", "float16", "int32"):
    data = uniform(-9, 9, 2, 5).astype(dtype)
    cases.operator("contrib.arange_like", data, start=2, step=3 if dtype == "float16" else 1.5, grad=False)
    cases.operator("contrib.div_sqrt_dim", data, looseness=1e5 if dtype == "float64" else 1)  # a float32 root
    cases.operator("contrib.quadratic", data, a=2, b=-1, c=3)
    cases.operator("contrib.gradientmultiplier", data, scalar=-0.5)
    cases.operator("contrib.round_ste", data)
    cases.operator("contrib.sign_ste", data)
    cases.operator("contrib.boolean_mask", data, given([0, 2]).constant())
cases.operator("contrib.round_ste", given([-2.5, -0.5, 0.5, 1.5, 2.5, 0.49999997, np.inf]))
for attributes in ({}, {"axis": 0}, {"axis": -1, "repeat": 2, "start": 1}, {"repeat": 4}, {"axis": 3}):
    cases.operator("contrib.arange_like", normal(2, 3, 5), **attributes)
for index in ([1, 0, 1], [1, 1, 1], [1, 0], [[1, 0, 1]]):
    cases.operator("contrib.boolean_mask", normal(3, 2), given(index).constant())
cases.operator("contrib.boolean_mask", normal(3, 2), given([0, 0, 0]), grad=False)
cases.operator("contrib.boolean_mask", normal(3, 2), given([0, 1]), axis=1)
for axes in (None, (1,), (-1, 0)):
    cases.operator("contrib.index_array", normal(2, 3, 2), axes=axes, grad=False)
for index in (given([3, 0]).constant(), given([1, 2]).astype("int64"), integers(0, 4, 3)):
    cases.operator("contrib.index_copy", normal(4, 3), index, normal(2, 3))
for other in ([1, 2, np.nan], [1, 2.001, np.nan], [1, 2, 3], [1, 2]):
    for attributes in ({}, {"rtol": 0.01}, {"atol": 0.01, "equal_nan": False}):
        cases.operator("contrib.allclose", given([1, 2, np.nan]), given(other), grad=False, **attributes)
prefix = "contrib.interleaved_matmul"
for heads in (1, 2):
    cases.operator(f"{prefix}_selfatt_qk", normal(3, 2, 12), heads=heads)
    cases.operator(f"{prefix}_selfatt_valatt", normal(3, 2, 12), normal(2 * heads, 3, 3), heads=heads)
    cases.operator(f"{prefix}_encdec_qk", normal(2, 3, 4), normal(5, 3, 8), heads=heads)
    cases.operator(f"{prefix}_encdec_valatt", normal(5, 3, 8), normal(3 * heads, 2, 5), heads=heads)
cases.operator(f"{prefix}_selfatt_qk", normal(3, 12), heads=1)


@cases.each(subject=["isinf", "isnan", "isfinite"], dtype=["float16", "float32", "float64"])
def classify(mx, random, subject, dtype):
    return getattr(mx.nd.contrib, subject)(
        mx.nd.array([[np.inf, -np.inf, np.nan], [0, -1, 6e4]], dtype=dtype)
    )


@cases.each()
def rand_zipfian(mx, random):
    drawn, expected, of_drawn = mx.nd.contrib.rand_zipfian(mx.nd.array([[0, 3], [9, 1]]), 7, 10)
    return expected, [(item.shape, np.dtype(item.dtype).name) for item in (drawn, of_drawn)]


@cases.each(shape=[(3, 2), (1, 2), (4,)])
def foreach(mx, random, shape):
    first, second, state = (mx.nd.array(random.randn(*size)) for size in (shape, shape, shape[1:] or (1,)))
    for array in (first, second, state):
        array.attach_grad()

    def body(items, states):
        total = states[0] * items[0] + items[1]
        return [total, (items[0] * 2,)], [total.tanh()]

    with mx.autograd.record():
        outputs, states = mx.nd.contrib.foreach(body, [first, second], [state])
        loss = outputs[0].sum() + outputs[1][0].sum() + states[0].sum()
    loss.backward()
    bare = mx.nd.contrib.foreach(lambda item, total: ([], total + item), first, state)
    return outputs, states, first.grad, second.grad, state.grad, bare


@cases.each(data=["array", "number"], output=[None, []])
def foreach__arguments(mx, random, data, output):
    return mx.nd.contrib.foreach(lambda *_: (output, []), mx.nd.ones((2, 2)) if data == "array" else 3, [])


@cases.each(start=[0, 9], limit=[2, 5, None])
def while_loop(mx, random, start, limit):
    scale = mx.nd.array([1.5, 2.0])
    scale.attach_grad()
    with mx.autograd.record():
        outputs, (count, value) = mx.nd.contrib.while_loop(
            lambda count, value: count < 3,
            lambda count, value: ([value + count], (count + 1, value * scale)),
            (mx.nd.array([start]), scale * 2),
            limit,
        )
    value.backward()
    return [(output.shape, output[: min(limit, 3)]) for output in outputs], count, value, scale.grad


@cases.each()
def while_loop__bare(mx, random):
    return mx.nd.contrib.while_loop(lambda i: i < 2, lambda i: (None, i + 1), mx.nd.zeros(1), 4)


@cases.each()
def while_loop__changing_shape(mx, random):
    grow = lambda i: (mx.nd.ones(int(i.asscalar())), i + 1)  # noqa: E731
    return mx.nd.contrib.while_loop(lambda i: i < 3, grow, mx.nd.ones(1), 4)


@cases.each(values=[[0], [2], [1, 1]])
def cond(mx, random, values):
    x = mx.nd.array(values)
    return mx.nd.contrib.cond(x, lambda: [x + 1, x], lambda: x - 1)
