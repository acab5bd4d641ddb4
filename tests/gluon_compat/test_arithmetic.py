"""What the recorded answers cannot show: other kinds of tensor, and the places where MXNet is at fault."""

import math

import numpy as np
import pytest
import torch

import mxops.gluon_compat as mx
from mxops.gluon_compat import autograd, nd
from mxops.gluon_compat._operators.table import OPERATORS

from differential import Random, load_cases, load_recording, raises


def float32_calls():
    """For each operator, its first recorded call on float32 that succeeds."""
    calls = {}
    for family in ("unary", "binary", "reduce", "ordering", "products", "linalg", "softmax"):
        recording = load_recording(family)
        for title, case in load_cases(family).items():
            call = case.operator_call
            if (
                call
                and not raises(recording[title])
                and {item.dtype for item in call["inputs"]} == {"float32"}
            ):
                calls.setdefault(OPERATORS[call["name"].replace("linalg.", "_linalg_")].name, call)
    return calls


CALLS = float32_calls()


class Call(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.op = OPERATORS[name]
        self.attributes = self.op.parse(CALLS[name]["attributes"])
        random = Random(name)
        self.inputs = tuple(item.make(mx, random)._tensor for item in CALLS[name]["inputs"])

    def forward(self, *inputs):
        result = self.op.function(*inputs, **self.attributes)
        return list(result) if isinstance(result, tuple) else [result]


@pytest.mark.parametrize("name", CALLS)
def test_meta_tensors_give_the_real_shapes_and_dtypes(name):
    call = Call(name)
    inferred = call(*(tensor.to("meta") for tensor in call.inputs))
    assert [(t.shape, t.dtype) for t in inferred] == [(t.shape, t.dtype) for t in call(*call.inputs)]


@pytest.mark.parametrize("name", CALLS)
def test_strided_inputs_give_the_same_results(name):
    call = Call(name)
    strided = [torch.stack([tensor, tensor], -1)[..., 0] for tensor in call.inputs]
    torch.testing.assert_close(call(*strided), call(*call.inputs), equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", CALLS)
def test_half_types_run_forward_and_backward(name, dtype):
    call = Call(name)
    halves = [tensor.to(dtype).requires_grad_() for tensor in call.inputs]
    results = call(*halves)
    for result, exact in zip(results, call(*(half.detach().float() for half in halves)), strict=True):
        torch.testing.assert_close(result.float(), exact.float(), rtol=0.05, atol=0.05, equal_nan=True)
        if result.requires_grad:
            result.sum().backward(retain_graph=True)


def gradient(function, values, dtype="float32"):
    x = nd.array(values, dtype=dtype)
    x.attach_grad()
    with autograd.record():
        y = function(x)
    y.backward()
    return x.grad.asnumpy().tolist()


@pytest.mark.parametrize(
    "name,exact",
    [("degrees", math.degrees), ("radians", math.radians), ("gamma", math.gamma), ("cbrt", np.cbrt)],
)
def test_float64_keeps_its_precision(name, exact):
    values = [-2.5, 0.1, 7.3, 27.0]
    result = getattr(nd, name)(nd.array(values, dtype="float64")).asnumpy()
    np.testing.assert_allclose(result, [exact(value) for value in values], rtol=1e-14)


def test_whole_results_are_exact():
    for dtype in ("float32", "float64"):
        assert nd.cbrt(nd.array([-27, 64, 1000], dtype=dtype)).asnumpy().tolist() == [-3, 4, 10]
        assert nd.gamma(nd.array([1, 5, 11], dtype=dtype)).asnumpy().tolist() == [1, 24, 3628800]


def test_attributes_are_not_rounded_to_float32():
    assert nd.clip(nd.array([1], dtype="float64"), 0, 0.1).asscalar() == 0.1
    assert (nd.array([1], dtype="int64") + 2**60).asscalar() == 2**60 + 1


@pytest.mark.parametrize(
    "function,values,expected",
    [
        (nd.prod, [0, 2, 3], [6, 0, 0]),
        (nd.norm, [0, 0], [0, 0]),
        (lambda x: x**0, [0, 2], [0, 0]),
        (lambda x: nd.cumsum(x, axis=-1), [1, 1], [2, 1]),
        (lambda x: nd.khatri_rao(x, x), [[1], [2]], [[6], [6]]),
        (lambda x: x.astype("int32").astype("float32"), [1.5], [1]),
        (lambda x: nd.make_loss(x) * 3, [1, 2], [1, 1]),
        (lambda x: nd.linalg.syevd(x)[1], [[1, 0], [0, 1]], [[1, 0], [0, 1]]),
    ],
)
def test_gradients_at_awkward_points(function, values, expected):
    assert gradient(function, values) == expected


def test_sort_has_a_gradient_in_float64():
    assert gradient(lambda x: nd.sort(x)[:1], [3, 1, 2], "float64") == [0, 1, 0]


def test_integer_reductions_do_not_overflow_on_the_way():
    assert nd.array([200] * 256, dtype="uint8").mean().asscalar() == 200
    assert nd.array([5, -6, 7], dtype="int32").norm().asscalar() == 10


def test_a_number_keeps_its_sign_and_stays_usable_for_gradients():
    assert [(1 / (nd.ones(1) * zero)).asscalar() for zero in (0.0, -0.0)] == [math.inf, -math.inf]
    with torch.inference_mode():
        OPERATORS["_mul_scalar"].function(torch.ones(1), scalar=1234.5)
    assert gradient(lambda x: x * 1234.5, [1]) == [1234.5]


def test_norm_widens_to_out_dtype():
    result = nd.norm(nd.array([6e4, 6e4], dtype="float16"), ord=1, out_dtype="float32")
    assert (result.dtype, result.asscalar()) == (np.float32, 12e4)


def test_amp_multicast_leaves_other_dtypes_alone():
    arrays = [nd.ones(1, dtype=dtype) for dtype in ("float16", "float32", "int32")]
    for narrow, dtype in ((False, np.float32), (True, np.float16)):
        results = nd.amp_multicast(*arrays, num_outputs=3, cast_narrow=narrow)
        assert [result.dtype for result in results] == [dtype, dtype, np.int32]


@pytest.mark.parametrize(
    "call,message",
    [
        (lambda: nd.ones(1, dtype="int32") / 0, "ZeroDivisionError"),
        (lambda: nd.topk(nd.ones(300), dtype="uint8"), "indices up to 299"),
        (lambda: nd.all_finite(nd.ones(1), init_output=False), "earlier result"),
        (lambda: nd.softmax_cross_entropy(nd.ones((1, 2)), nd.array([2])), "out of bounds"),
    ],
)
def test_input_without_an_answer_is_refused(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call()
