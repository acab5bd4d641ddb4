"""Python's operators on arrays, and the functions that take an array or a number on either side."""

import operator

import numpy as np

from differential import Cases

cases = Cases()

OPERATORS = ["add", "sub", "mul", "truediv", "mod", "pow", "eq", "ne", "gt", "ge", "lt", "le"]
FUNCTIONS = """
    add subtract multiply divide true_divide modulo power maximum minimum equal not_equal greater
    greater_equal lesser lesser_equal logical_and logical_or logical_xor
""".split()  # noqa: SIM905


def both_ways(function, x, others):
    return [[function(x, other), function(other, x)] for other in others]


@cases.each(name=OPERATORS, dtype=["float16", "float32", "float64", "int32", "int64", "uint8"])
def NDArray__operator(mx, random, name, dtype):
    x = mx.nd.array([[1, 2], [3, 4]], dtype=dtype)
    others = [mx.nd.array([2, 1], dtype=dtype), 2, 2.5, np.float32(3), np.float64(1.5), np.int64(2)]
    return both_ways(getattr(operator, name), x, others)


@cases.each(name=OPERATORS)
def NDArray__operator_gradient(mx, random, name):
    x, y = mx.nd.array(random.uniform(1, 2, (2, 3))), mx.nd.array(random.uniform(1, 2, 3))
    x.attach_grad()
    y.attach_grad()
    with mx.autograd.record():
        total = sum(left * right for left, right in both_ways(getattr(operator, name), x, [y, 1.5]))
    total.backward()
    return total, x.grad, y.grad


@cases.each(name=["iadd", "isub", "imul", "itruediv", "imod"], dtype=["float32", "int32"])
def NDArray__in_place(mx, random, name, dtype):
    x = alias = mx.nd.array([[70, 80], [90, 100]], dtype=dtype)
    for other in (mx.nd.array([11, 13], dtype=dtype), 5, np.float32(2)):
        x = getattr(operator, name)(x, other)
    return x, alias, x is alias


@cases.each(name=["neg", "abs"], dtype=["float16", "float32", "int8", "int64"])
def NDArray__unary(mx, random, name, dtype):
    return getattr(operator, name)(mx.nd.array([-2, 0, 3], dtype=dtype))


@cases.each(name=["add", "mul", "eq", "lt"], other=["text", None, [1, 2]])
def NDArray__unsuitable_operand(mx, random, name, other):
    return getattr(operator, name)(mx.nd.ones(2), other)


@cases.each(name=["add", "eq"])
def NDArray__numpy_operand(mx, random, name):
    return getattr(operator, name)(mx.nd.ones(2), np.ones(2))


@cases.each(subject=FUNCTIONS)
def either_side(mx, random, subject):
    function, x = getattr(mx.nd, subject), mx.nd.array([[0, 1], [2, 3]])
    numbers = [function(3, 2), function(0, 2.5), function(2, 2)]
    others = [mx.nd.array([2, 1]), 2, np.float32(1.5)]
    return both_ways(function, x, others), numbers, [type(number).__name__ for number in numbers]


@cases.each(subject=["add", "maximum", "power"])
def unsuitable_operand(mx, random, subject):
    return getattr(mx.nd, subject)(mx.nd.ones(2), [1, 2])


@cases.each()
def power__keywords(mx, random):
    return mx.nd.power(base=mx.nd.array([2, 3]), exp=2), mx.nd.maximum(lhs=1, rhs=mx.nd.array([0, 3]))


@cases.each(
    {"bins": 3, "range": (1, 4)},
    {"bins": 10, "range": (0, 1)},
    {"bins": 4},
    {},
    {"bins": [1, 2, 4]},
    {"bins": 2, "range": (4, 1)},
)
def histogram(mx, random, **arguments):
    return mx.nd.histogram(mx.nd.array([[1, 2, 2, 0.15], [4, 9, 0.5, 0.95]]), **arguments)


@cases.each()
def histogram__edges(mx, random):
    return mx.nd.histogram(mx.nd.array([0, 1, 2, 2, 4, 9]), mx.nd.array([1, 2, 4]))
