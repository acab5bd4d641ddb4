import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import mxops

from support import (
    RTOL,
    assert_identical,
    at_each_thread_count,
    each_float,
    floats,
    output_of,
    run_python,
    tensors,
)

# Around the tiles of 64 queries and 48 keys, and the few queries that go one at a time.
lengths = st.sampled_from([1, 2, 4, 5, 31, 47, 48, 49, 64, 65, 97, 130])
widths = st.sampled_from([1, 3, 8, 17, 32, 40, 64, 133])


def reference(query, key, value, mask=None, factors=1.0, causal=False, scale=None):
    key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    scores = query @ key.mT * (query.size(-1) ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    hidden = scores.isneginf().all(-1, keepdim=True)
    return (scores.masked_fill(hidden, 0).softmax(-1).masked_fill(hidden, 0) * factors) @ value


def dropout_factors(batch, heads, queries, keys, p, seed):
    """With equal scores and the identity for values, the result is the mask itself."""
    torch.manual_seed(seed)
    query, key = (torch.zeros(batch, heads, n, 1, dtype=torch.float64) for n in (queries, keys))
    return mxops.attention(query, key, torch.eye(keys, dtype=torch.float64), dropout_p=p) * keys


def with_gradients(function, inputs, grad):
    inputs = [x if x is None or x.dtype == torch.bool else x.detach().requires_grad_() for x in inputs]
    result = function(*inputs)
    return result, *torch.autograd.grad(
        result, [x for x in inputs if x is not None and x.requires_grad], grad
    )


@st.composite
def masks(draw, shape, dtype):
    kind = draw(st.sampled_from([None, torch.bool, dtype, torch.float32]))
    if kind is None:
        return None
    shape = [draw(st.sampled_from([size, size, 1])) for size in shape][draw(st.integers(0, 2)) :]
    mask = draw(tensors(shape, torch.float32 if kind == torch.bool else kind, special=False, scale=1))
    hidden = mask < draw(st.sampled_from([-9, -0.5, 1.5]))
    hidden[..., draw(st.sampled_from([shape[-1], shape[-1] // 3])) :] = True
    return ~hidden if kind == torch.bool else mask.masked_fill(hidden, -math.inf) if hidden.any() else mask


@pytest.mark.cpu_kernel
@given(
    data=st.data(),
    dtype=floats,
    heads=st.sampled_from([(1, 1), (3, 3), (4, 2), (2, 1)]),
    sizes=st.tuples(st.integers(1, 2), lengths, lengths, widths, widths),
    p=st.sampled_from([0, 0.1, 0.75]),
    causal=st.booleans(),
    scale=st.sampled_from([None, -0.2]),
)
def test_values_and_gradients_with_the_same_mask(data, dtype, heads, sizes, p, causal, scale):
    batch, queries, keys, features, wide = sizes
    shapes = [(heads[0], queries, features), (heads[1], keys, features), (heads[1], keys, wide)]
    *inputs, grad = (
        data.draw(tensors((batch, *shape), dtype, special=False, scale=1))
        for shape in [*shapes, (heads[0], queries, wide)]
    )
    inputs.append(data.draw(masks((batch, heads[0], queries, keys), dtype)))
    factors = dropout_factors(batch, heads[0], queries, keys, p, seed=5)
    widened = [x if x is None or x.dtype == torch.bool else x.double() for x in inputs]
    want = with_gradients(lambda *xs: reference(*xs, factors, causal, scale), widened, grad.double())
    torch.manual_seed(5)
    got = with_gradients(lambda *xs: mxops.attention(*xs, p, causal, scale, True), inputs, grad)
    assert got[0].is_contiguous() and got[0].dtype == dtype
    for i, (ours, exact) in enumerate(zip(got, want, strict=True)):
        # A gradient may cancel to nothing, from terms as large as this.
        size = max(exact.abs().max().item(), (wide * queries) ** 0.5 / (1 - p) if i else 1)
        assert_close(ours.double(), exact, rtol=0, atol=3 * max(RTOL[dtype], RTOL[ours.dtype]) * size)


def philox(counter, key):
    for _ in range(10):
        first, second = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        counter = [
            second >> 32 ^ counter[1] ^ key[0],
            second % 2**32,
            first >> 32 ^ counter[3] ^ key[1],
            first % 2**32,
        ]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return counter


@pytest.mark.cpu_kernel
def test_the_mask_is_the_documented_stream():
    got = dropout_factors(2, 3, 70, 50, 0.3, seed=1)
    torch.manual_seed(1)
    seed = torch.randint(2**63 - 1, ()).item()
    for head, query, key in torch.stack([torch.randint(n, (200,)) for n in (6, 70, 50)], 1).tolist():
        counters = ([key, head * 3 + query // 32, draw, 0] for draw in range(16))
        words = [word for counter in counters for word in philox(counter, [seed % 2**32, seed >> 32])]
        number = int("".join(str(word >> query % 32 & 1) for word in words), 2)
        assert got[head // 3, head % 3, query, key] == pytest.approx(0 if number < 0.3 * 2**64 else 1 / 0.7)


def test_dropout_has_its_rate_and_no_pattern():
    kept = (dropout_factors(2, 4, 256, 256, 0.3, seed=0) > 0).double()
    assert abs(kept.mean() - 0.7) < 0.003
    for dim, shift in [(0, 1), (1, 1), (2, 1), (2, 32), (2, 64), (3, 1), (3, 48)]:
        assert abs((kept * kept.roll(shift, dim)).mean() - 0.49) < 0.004
    x = torch.randn(2, 9, 4)
    assert not torch.equal(mxops.attention(x, x, x, dropout_p=0.5), mxops.attention(x, x, x, dropout_p=0.5))
    assert not mxops.attention(x, x, x, dropout_p=1).any()


@pytest.mark.cpu_kernel
@pytest.mark.parametrize("heads,queries", [((1, 1), 300), ((6, 2), 150), ((8, 8), 1)])
def test_any_thread_count_gives_the_same_bits(heads, queries):
    inputs = [torch.randn(1, heads[0], queries, 24), *torch.randn(2, 1, heads[1], 333, 24), torch.randn(333)]

    def run():
        torch.manual_seed(0)
        options = {"dropout_p": 0.2 * (queries > 1), "is_causal": queries == 300, "enable_gqa": True}
        return with_gradients(lambda *xs: mxops.attention(*xs, **options), inputs, inputs[0])

    assert all(result.isfinite().all() for result in at_each_thread_count(run))


@pytest.mark.parametrize(
    "query,key,value,mask,grouped",
    [
        ((5, 4), (7, 4), (7, 3), (5, 7), False),
        ((3, 5, 4), (7, 4), (1, 7, 3), (3, 1, 7), False),
        ((2, 1, 5, 4), (3, 7, 4), (2, 3, 7, 3), (1, 7), False),
        ((2, 3, 2, 5, 4), (3, 2, 7, 4), (2, 1, 2, 7, 3), (3, 1, 5, 7), False),
        ((2, 6, 5, 4), (2, 3, 7, 4), (2, 2, 7, 3), (6, 5, 1), True),
        ((0, 2, 5, 4), (0, 2, 7, 4), (0, 2, 7, 4), (5, 7), False),
        ((2, 5, 4), (2, 0, 4), (2, 0, 3), (5, 0), False),
    ],
)
def test_ranks_and_broadcasting_are_torchs(query, key, value, mask, grouped):
    inputs = [torch.randn(shape) for shape in (query, key, value, mask)]
    got, want = (f(*inputs, enable_gqa=grouped) for f in (mxops.attention, F.scaled_dot_product_attention))
    assert_close(got, want)


@pytest.mark.cpu_kernel
@pytest.mark.parametrize("queries", [3, 9])
def test_rows_that_are_masked_whole_very_negative_or_not_finite(queries):
    query, key, value = torch.randn(1, queries, 8), *torch.randn(2, 1, 60, 8)
    mask = torch.zeros(queries, 60)
    mask[0], mask[1] = -math.inf, torch.finfo().min
    got, want = (with_gradients(f, [query, key, value, mask], query) for f in (mxops.attention, reference))
    assert_close(got, want)
    for bad in (math.nan, math.inf):
        mask[2, 50] = bad
        assert_close(
            mxops.attention(query, key, value, mask), reference(query, key, value, mask), equal_nan=True
        )


@pytest.mark.cpu_kernel
def test_large_scores_of_few_queries_leave_weights_that_add_up_to_one():
    query, key, value = 9 * torch.randn(50, 1, 8), *(9 * torch.randn(2, 50, 6, 8))
    of_value = with_gradients(mxops.attention, [query, key, value], torch.ones_like(query))[3]
    assert_close(of_value.sum(1), torch.ones(50, 8), rtol=0, atol=5e-7)


def test_derivatives_of_every_order_use_the_forward_mask():
    def seeded(*inputs):
        torch.manual_seed(0)
        return mxops.attention(*inputs, dropout_p=0.4, is_causal=True, enable_gqa=True)

    shapes = [(2, 3, 2), (1, 4, 2), (1, 4, 3), (3, 4)]
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(seeded, inputs, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(seeded, inputs, check_fwd_over_rev=True)


def weights_and_their_gradient(value):
    """Both are the dropped weights, if backward uses forward's mask."""
    zeros = value.new_zeros(len(value), 1)
    result, backward = torch.func.vjp(lambda v: mxops.attention(zeros, zeros, v, dropout_p=0.5), value)
    return result, backward(value)[0].mT


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_dropout_under_vmap(randomness):
    result, gradient = torch.vmap(weights_and_their_gradient, randomness=randomness)(
        torch.eye(40).repeat(2, 1, 1)
    )
    assert_close(result, gradient)
    assert torch.equal(*result) == (randomness == "same")


@pytest.mark.slow
def test_dropout_when_compiled():
    def twice(zeros, value):
        return [mxops.attention(zeros, zeros, value, dropout_p=0.5) for _ in range(2)]

    value = torch.eye(40, requires_grad=True)
    first, second = torch.compile(twice, fullgraph=True, dynamic=True)(torch.zeros(40, 2), value)
    assert not torch.equal(first, second)
    assert_close(torch.autograd.grad(first - second, value, value)[0].mT, first - second)


@each_float
def test_autocast_is_torchs(dtype):
    x, mask = torch.randn(1, 2, 9, 8, dtype=dtype, requires_grad=True), torch.randn(9, 9).to(dtype)
    with torch.autocast("cpu", torch.float16):
        got, want = (f(x, x, x, mask) for f in (mxops.attention, F.scaled_dot_product_attention))
    assert_close(got, want, rtol=0, atol=5e-3)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (got, want)), rtol=2e-2, atol=2e-2)


def test_other_devices_get_torchs():
    x = torch.empty(2, 3, 5, 4, device="meta")
    assert mxops.attention(x, x, x, x.new_empty(5, 5), 0.1, True).shape == x.shape


@pytest.mark.slow
def test_memory_is_linear_in_the_length():
    code = """
        import pathlib, re, torch, mxops
        status = pathlib.Path("/proc/self/status")
        kilobytes = lambda field: int(re.search(field + r":\\s*(\\d+)", status.read_text())[1])
        for length in (600, 600, 6000):
            pathlib.Path("/proc/self/clear_refs").write_text("5")
            before = kilobytes("VmRSS")
            x = torch.randn(1, 8, length, 32, requires_grad=True)
            mxops.attention(x, x, x, dropout_p=0.1, is_causal=True).sum().backward()
            print(kilobytes("VmHWM") - before)
            del x
    """
    _, short, long = map(int, output_of(run_python(code, MALLOC_MMAP_THRESHOLD_=65536)).split())
    assert long < 15 * short and long < 100_000  # one matrix of weights would take 1,125,000


X = torch.ones(2, 4, 5, 3)


@pytest.mark.parametrize(
    "arguments,message",
    [
        ((X.long(), X, X), "expected query to be float32"),
        ((X, X.double(), X), "one dtype, got float32 and float64"),
        ((X, X, X.to("meta")), "on one device"),
        ((X[0, 0, 0], X, X), r"query to have the axes \(..., length, features\)"),
        ((X, X[..., :2], X), "same number of features, got 3 and 2"),
        ((X, X, X[:, :, :4]), "one length, got 5 and 4"),
        ((X, X[:, :2], X[:, :2]), "to broadcast, or enable_gqa=True"),
        ((X, X[:, :3], X[:, :3], None, 0.0, False, None, True), "to divide the 4 of query, got 3"),
        ((X, X, X, torch.ones(5, 4)), r"attn_mask to broadcast to \[2, 4, 5, 5\], got shape \[5, 4\]"),
        ((X, X, X, torch.ones(5, 5).long()), "attn_mask to be bool, .* got int64"),
        ((X, X, X, None, 1.5), r"dropout_p in \[0, 1\], got 1.5"),
        ((X, X, X, None, math.nan), r"dropout_p in \[0, 1\], got nan"),
    ],
)
def test_errors(arguments, message):
    with pytest.raises(RuntimeError, match=f"mxops.attention: .*{message}"):
        mxops.attention(*arguments)


@pytest.mark.parametrize("rank", [3, 4])
def test_accelerate_sends_dropout_here(rank):
    x, mask = torch.randn(2, 3, 70, 8)[(0,) * (4 - rank)], torch.rand(70, 70) < 0.8
    torch.manual_seed(0)
    want = with_gradients(lambda *xs: mxops.attention(*xs, mask, 0.2), [x, x, x], x)
    torch.manual_seed(0)
    with mxops.accelerate() as acceleration:
        got = with_gradients(lambda *xs: F.scaled_dot_product_attention(*xs, mask, 0.2).mul_(1), [x, x, x], x)
    assert_identical(got, want)
    assert acceleration.report()["attention"] == 1


@pytest.mark.cpu_kernel
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("queries", [1, 70])
@pytest.mark.parametrize("skip", ["attention backward", []])
def test_accelerate_without_dropout_keeps_torchs_layout(dtype, queries, skip):
    inputs = [
        torch.randn(2, n, heads, 16, dtype=dtype).transpose(1, 2)
        for n, heads in [(queries, 4), *[(99, 2)] * 2]
    ]
    inputs.append(torch.rand(2, 1, queries, 99) < torch.tensor([0.7, 0]).view(2, 1, 1, 1))

    def run():
        return with_gradients(
            lambda *xs: F.scaled_dot_product_attention(*xs, enable_gqa=True), inputs, inputs[0]
        )

    want = run()
    with mxops.accelerate(skip=skip):
        got = run()
    assert_close(got, want, rtol=0, atol=30 * RTOL[dtype], check_stride=queries > 1)
