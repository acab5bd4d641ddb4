"""Every operator under autograd, torch.func, autocast, checkpointing, torch.compile and torch.export."""

import contextlib
import io
from collections.abc import Callable
from typing import NamedTuple

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import mxops

ops = torch.ops.mxops
CROW, COL = torch.tensor([0, 3, 3, 5, 6]), torch.tensor([4, 0, 4, 1, 2, 1])
ROW = torch.tensor([0, 0, 0, 2, 2, 3])
LENGTH = torch.tensor([2, 9, 1])


def dense(values):
    return values.new_zeros(4, 5).index_put((ROW, COL), values, accumulate=True)


def masked(x, filler):
    return x.masked_fill(torch.arange(x.shape[-1]) >= LENGTH[:, None], filler)


def plain_attention(*arguments):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return torch.nn.functional.scaled_dot_product_attention(*arguments)


class Sample(NamedTuple):
    name: str
    arguments: Callable  # from the differentiable tensors to all of the operator's arguments
    reference: Callable
    shapes: Callable  # of those tensors, given a size that compiled code has to leave open

    def inputs(self, n=7, dtype=torch.float64, batch=()):
        return tuple(
            (torch.rand(*batch, *shape, 1, dtype=dtype)[..., 0] + 0.5).requires_grad_()
            for shape in self.shapes(n)
        )

    def __call__(self, *tensors):
        out = getattr(mxops, self.name)(*self.arguments(*tensors))
        return out[0] if isinstance(out, tuple) else out.clamp(min=-50) if "softmax" in self.name else out


SAMPLES = [
    Sample("fast_softmax", lambda x: (x,), lambda x: x.softmax(-1), lambda n: [(3, n)]),
    Sample(
        "fast_softmax",
        lambda x: (x, -1, 2.0, LENGTH),
        lambda x: masked(x / 2, -1e4).softmax(-1),
        lambda n: [(3, n)],
    ),
    Sample("fast_log_softmax", lambda x: (x, 0, 0.5), lambda x: (x * 2).log_softmax(0), lambda n: [(n, 3)]),
    Sample(
        "fast_log_softmax",
        lambda x: (x, 1, 1.0, LENGTH),
        lambda x: masked(x, -1e4).log_softmax(1).clamp(min=-50),
        lambda n: [(3, n)],
    ),
    Sample("fast_exp", lambda x: (x.t(),), lambda x: x.t().exp(), lambda n: [(3, n)]),
    Sample("topk", lambda x: (x, 2), lambda x: x.topk(2).values, lambda n: [(3, n)]),
    Sample(
        "topk",
        lambda x: (x, x.shape[0] - 3, 0, False),
        lambda x: x.topk(len(x) - 3, 0, False).values,
        lambda n: [(n, 3)],
    ),
    *(
        Sample(
            f"broadcast_{name}",
            lambda a, b: (a, b),
            getattr(torch, name.replace("power", "pow")),
            lambda n: [(3, 1, n), (2, n)],
        )
        for name in ["add", "sub", "mul", "div", "maximum", "minimum", "power", "hypot"]
    ),
    Sample("broadcast_mul", lambda a, b: (a, b), torch.mul, lambda n: [(n, 3), ()]),
    Sample("csr_dot", lambda v, b: (CROW, COL, v, 5, b), lambda v, b: dense(v) @ b, lambda n: [(6,), (5, n)]),
    Sample(
        "csr_dot",
        lambda v, b: (CROW, COL, v, 5, b, True),
        lambda v, b: dense(v).t() @ b,
        lambda n: [(6,), (4,)],
    ),
    Sample(
        "attention",
        lambda q, kv: (q, kv, kv.flip(-1), kv[..., 0], 0.0, False, None, True),
        lambda q, kv: plain_attention(q, kv, kv.flip(-1), kv[..., 0]),
        lambda n: [(2, 3, 2), (1, n, 2)],
    ),
    *(
        Sample("search", lambda q, c, metric=metric: (q, c, 2, metric), reference, lambda n: [(2, 3), (n, 3)])
        for metric, reference in {
            "dot": lambda q, c: (q[:, None] * c).sum(-1).topk(2).values,
            "cosine": lambda q, c: torch.cosine_similarity(q[:, None], c, -1).topk(2).values,
            "l2": lambda q, c: (q[:, None] - c).square().sum(-1).sqrt().topk(2, largest=False).values,
        }.items()
    ),
    Sample("csr_sum", lambda v: (CROW, COL, v, 5, 0), lambda v: dense(v).sum(0), lambda n: [(6,)]),
    Sample("csr_mean", lambda v: (CROW, COL, v, 5, 1), lambda v: dense(v).mean(1), lambda n: [(6,)]),
]
each_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def value_and_gradients(function, inputs):
    out = function(*inputs)
    return out, *torch.autograd.grad(out.sin().sum(), inputs)


def test_every_public_operator_has_a_sample_or_tests_of_its_own():
    own = {"nn", "dropout", "quantize_2bit", "dequantize_2bit", "sparse_dot", "sparse_sum", "sparse_mean"}
    own |= {"accelerate", "Acceleration", "quantize", "hybridize", "explain", "kept_memory", "release_memory"}
    assert {sample.name for sample in SAMPLES} | own == set(mxops.__all__)


@each_sample
def test_opcheck(sample):
    arguments = sample.arguments(*sample.inputs(dtype=torch.float32))
    arguments = [a.detach().requires_grad_(a.requires_grad) if torch.is_tensor(a) else a for a in arguments]
    assert set(torch.library.opcheck(getattr(ops, sample.name).default, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    "name,arguments",
    [
        ("dropout", lambda x: (x.requires_grad_(), 0.3)),
        ("dropout", lambda x: (x.requires_grad_(), 0.3, True, [0])),
        ("dropout", lambda x: (x.requires_grad_(), 0.3, False)),
        ("_seeded_dropout", lambda x: (x.t()[::2].requires_grad_(), torch.tensor(3), 0.3, [])),
        ("attention", lambda x: (x.requires_grad_(), x, x, None, 0.3, True)),
        (
            "_attention",
            lambda x: (*[x[None, None].requires_grad_()] * 3, None, torch.tensor(3), 0.3, True, None),
        ),
        ("_attention_kept", lambda x: (torch.tensor(3), [1, 2, 3, 4], 0.3)),
        ("_product", lambda x: (x.requires_grad_(), torch.ones(5, 2), torch.ones(2))),
        ("_softmax_backward", lambda x: (x, x.softmax(0), 0, 2.0, None, False)),
        ("_broadcast_backward", lambda x: (x, x + 1, [5])),
        ("_csr_sampled_dot", lambda x: (CROW, COL, x.requires_grad_(), torch.ones(5, 5))),
        ("broadcast_add", lambda x: (x.t(), torch.arange(4))),
        ("topk", lambda x: (x.int(), 2)),
        ("quantize_2bit", lambda x: (x, torch.zeros_like(x), 0.5)),
        ("dequantize_2bit", lambda x: (mxops.quantize_2bit(x, torch.zeros_like(x), 0.5), 20, 0.5)),
    ],
)
def test_opcheck_of_the_rest(name, arguments):
    results = torch.library.opcheck(getattr(ops, name).default, arguments(torch.randn(4, 5)))
    assert set(results.values()) == {"SUCCESS"}


@each_sample
def test_first_and_second_derivatives(sample):
    inputs = sample.inputs(5)
    assert torch.autograd.gradcheck(
        sample, inputs, check_forward_ad=True, check_batched_grad=True, check_batched_forward_grad=True
    )
    assert torch.autograd.gradgradcheck(sample, inputs, check_fwd_over_rev=True, check_batched_grad=True)


@each_sample
def test_func_transforms(sample):
    inputs = tuple(x.detach() for x in sample.inputs(5))
    tangents, every = tuple(torch.randn_like(x) for x in inputs), tuple(range(len(inputs)))

    def results(f):
        def loss(*xs):
            return f(*xs).sin().sum()

        with torch.no_grad():  # the fused backward kernels run only where no graph is built
            plain_jacobian = torch.func.jacrev(f, every)(*inputs)
        return (
            plain_jacobian,
            torch.func.grad(loss, every)(*inputs),
            torch.func.jvp(f, inputs, tangents),
            torch.func.hessian(loss, every)(*inputs),
            torch.func.jacrev(torch.func.jacfwd(loss, every), every)(*inputs),
            torch.func.jacfwd(torch.func.jacfwd(loss, every), every)(*inputs),
        )

    assert_close(results(sample), results(sample.reference))


@contextlib.contextmanager
def fallback_disabled():
    """Without a rule, vmap would quietly loop over the samples."""
    torch._C._functorch._set_vmap_fallback_enabled(False)
    try:
        yield
    finally:
        torch._C._functorch._set_vmap_fallback_enabled(True)


@each_sample
def test_vmap_over_any_operand(sample):
    batched, single = [x.movedim(0, -1) for x in sample.inputs(batch=(4,))], sample.inputs()
    for in_dims in [(-1,)] if len(single) == 1 else [(-1, -1), (-1, None), (None, -1)]:
        inputs = [one if dim is None else many for dim, many, one in zip(in_dims, batched, single)]
        with fallback_disabled():
            got = value_and_gradients(torch.vmap(sample, in_dims), inputs)
        want = value_and_gradients(torch.vmap(sample.reference, in_dims), inputs)
        assert_close(got, want)


def test_vmap_over_lengths_and_zero_dimensional_samples():
    x, lengths = torch.randn(4, 6), torch.tensor([[1, 2, 3, 4], [6, 0, 5, 9]])
    got = torch.vmap(lambda length: mxops.fast_softmax(x, 1, 1.0, length))(lengths)
    assert_close(got, torch.stack([mxops.fast_softmax(x, 1, 1.0, length) for length in lengths]))
    assert_close(torch.vmap(mxops.fast_softmax)(x[0]), torch.ones(6))
    assert_close(torch.vmap(lambda t: mxops.topk(t, 1).values)(x[0]), x[0])
    scales = torch.rand(4, dtype=torch.float64)
    assert_close(torch.vmap(mxops.broadcast_mul)(x, scales), torch.stack([r * s for r, s in zip(x, scales)]))


# Attention's own tests hold it against torch's fused kernel, which rounds as it does.
@pytest.mark.parametrize("sample", [s for s in SAMPLES if s.name != "attention"], ids=lambda s: s.name)
def test_autocast(sample):
    inputs = sample.inputs(dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        got, want = sample(*inputs), sample.reference(*inputs)
    if sample.name == "csr_dot":
        want = want.bfloat16()  # torch casts for matrix products, though not for those with a vector
    assert_close(got, want, rtol=2e-2, atol=1e-5)
    assert_close(*(torch.autograd.grad(out.sum(), inputs) for out in (got, want)), rtol=3e-2, atol=1e-4)


@each_sample
def test_inference_mode_and_meta_tensors(sample):
    inputs = sample.inputs()
    with torch.inference_mode():
        out = sample(*inputs)
    assert not out.requires_grad
    assert_close(out, sample.reference(*inputs))
    meta = getattr(mxops, sample.name)(
        *(a.to("meta") if torch.is_tensor(a) else a for a in sample.arguments(*inputs))
    )
    assert (meta[0] if isinstance(meta, tuple) else meta).shape == out.shape


@each_sample
def test_checkpointing(sample):
    inputs = sample.inputs()
    got = value_and_gradients(lambda *xs: checkpoint(sample, *xs, use_reentrant=False), inputs)
    assert_close(got, value_and_gradients(sample.reference, inputs))


@each_sample
def test_one_compilation_serves_all_sizes(sample):
    compiled = torch.compile(lambda *xs: sample(*xs), backend="aot_eager", fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for n in (7, 11, 40):
            inputs = [x.detach().clone().requires_grad_() for x in sample.inputs(n)]
            assert_close(value_and_gradients(compiled, inputs), value_and_gradients(sample.reference, inputs))


class Everything(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.rand(6))
        self.dropout = mxops.nn.Dropout(0.25)
        self.crow, self.col = torch.nn.Buffer(CROW), torch.nn.Buffer(COL)

    def forward(self, x, residual):
        h = mxops.csr_dot(self.crow, self.col, self.weight, 5, x)
        h = mxops.broadcast_mul(h, mxops.csr_mean(self.crow, self.col, self.weight, 5, 1)[:, None])
        h = mxops.broadcast_hypot(mxops.fast_exp(h.t()), self.weight[:4]).t()
        h = mxops.fast_log_softmax(self.dropout(h), 0) + mxops.fast_softmax(h)
        packed = mxops.quantize_2bit(x, residual, 0.5)
        return mxops.topk(h, 2, 0).values + mxops.dequantize_2bit(packed, x.numel(), 0.5).sum()


def step(model, parameters, n):
    torch.manual_seed(n)
    x, residual = torch.rand(5, n), torch.zeros(5, n)
    out = model(x, residual)
    return out, residual, torch.autograd.grad(out.sum(), parameters)


@pytest.mark.slow
def test_inductor():
    model = Everything()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, options={"fallback_random": True})
    for n in (9, 20):
        assert_close(step(compiled, model.weight, n), step(model, model.weight, n))


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_a_dynamic_size(strict):
    model, n = Everything(), torch.export.Dim.DYNAMIC
    program = torch.export.export(
        model, (torch.rand(5, 9), torch.zeros(5, 9)), dynamic_shapes=({1: n}, {1: n}), strict=strict
    )
    file = io.BytesIO()
    torch.export.save(program.run_decompositions(), file)
    loaded = torch.export.load(file).module()
    assert "mxops.fast_softmax" in loaded.code
    assert_close(step(loaded, loaded.weight, 20)[:2], step(model, model.weight, 20)[:2])


def test_compiled_autograd():
    model = Everything()
    for n in (9, 20, 31):
        want = step(model, model.weight, n)
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager", fullgraph=True)):
            assert_close(step(model, model.weight, n), want)


def test_dropout_derivatives():
    def repeatable(x):
        torch.manual_seed(1)
        return mxops.dropout(x * x, 0.4, True, [0])

    x = torch.randn(3, 20, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(repeatable, x, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(repeatable, x, check_fwd_over_rev=True)


def dual_dropout(x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(mxops.dropout(forward_ad.make_dual(x, torch.ones_like(x)), 0.3)))


def with_gradient(function):
    return lambda x: ((y := function(x)), torch.autograd.grad(y.sum(), x)[0])


def drop(x):
    return mxops.dropout(x, 0.3)


def under_vmap(randomness):
    def gradient_and_result(x):
        return torch.func.grad(lambda t: ((y := drop(t)).sum(), y), has_aux=True)(x)

    return torch.vmap(gradient_and_result, randomness=randomness)


DROPOUT_PATHS = {
    "forward mode": dual_dropout,
    "jvp": lambda x: torch.func.jvp(drop, (x,), (torch.ones_like(x),)),
    "over vmap, same": with_gradient(torch.vmap(drop, randomness="same")),
    "over vmap, different": with_gradient(torch.vmap(drop, randomness="different")),
    "vmap, same": under_vmap("same"),
    "vmap, different": under_vmap("different"),
    "autocast": with_gradient(torch.autocast("cpu")(drop)),
    "checkpoint": with_gradient(lambda x: checkpoint(drop, x, use_reentrant=False)),
    "reentrant checkpoint": lambda x: (
        (y := checkpoint(drop, x, use_reentrant=True)),
        y.sum().backward() or x.grad,
    ),
    "inductor": with_gradient(lambda x: torch.compile(drop, fullgraph=True, dynamic=True)(x)),
    "compiled checkpoint": with_gradient(
        lambda x: torch.compile(lambda t: checkpoint(drop, t, use_reentrant=False), fullgraph=True)(x)
    ),
}


@pytest.mark.parametrize("path", DROPOUT_PATHS)
def test_dropout_derivative_is_the_factor_that_forward_applied(path):
    first, second = DROPOUT_PATHS[path](torch.ones(4, 500, requires_grad=True))
    assert torch.equal(first, second)
    assert first.unique().tolist() == [0, torch.tensor(1 / 0.7).item()]
    assert torch.equal(first[0], first[1]) == path.endswith("same")


def test_vmap_asks_what_kind_of_randomness():
    with pytest.raises(RuntimeError, match="randomness"):
        torch.vmap(drop)(torch.ones(2, 3))


def test_subclasses_modes_and_tracing_see_the_operator():
    class Tagged(torch.Tensor):
        pass

    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **kwargs or {})

    x, seen = torch.randn(3), []
    assert type(mxops.fast_exp(x.as_subclass(Tagged))) is Tagged
    with Recorder():
        mxops.fast_exp(x)
    assert seen == [ops.fast_exp]
    assert_close(torch.fx.symbolic_trace(mxops.nn.Softmax())(x), x.softmax(0))


def test_backward_twice_needs_the_graph_kept():
    y = mxops.fast_softmax(torch.randn(3, requires_grad=True))
    y[0].backward()
    with pytest.raises(RuntimeError, match="second time"):
        y[0].backward()
