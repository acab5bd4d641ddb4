"""The operators of hybridized graphs, against their formulas in float64."""

import copy
import io
import itertools

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

from mxops.ops._formulas import FORMULAS
from mxops.ops._inner import FUNCTIONS

from support import assert_identical, with_layout

ops = torch.ops.mxops
pytestmark = [pytest.mark.cpu_kernel, pytest.mark.usefixtures("always")]
DTYPES = [torch.float32, torch.bfloat16, torch.float16]
ACTIVATIONS = [name for name in FUNCTIONS if name != "sqrt"]


def agrees(name, *arguments, tolerance=1e-5):
    got = getattr(ops, name)(*arguments)
    wide = tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, arguments)
    if arguments[0].dtype != torch.float32:
        tolerance = 2 * torch.finfo(arguments[0].dtype).eps
    pairs = got, FORMULAS[name](*wide)
    for ours, want in zip(*(each if isinstance(each, list) else [each] for each in pairs), strict=True):
        assert_close(
            ours.double(),
            want,
            rtol=tolerance,
            atol=tolerance * max(1, want.nan_to_num(0, 0, 0).abs().max()),
            equal_nan=True,
        )
    return got


def at_any_thread_count(call):
    results, before = [], torch.get_num_threads()
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            results.append(call())
    finally:
        torch.set_num_threads(before)
    for result in results[1:]:
        assert_identical(result, results[0])


def layers(rows, depth, widths, dtype=torch.float32, layout="contiguous"):
    weights = [with_layout((torch.randn(width, depth) / depth**0.5).to(dtype), layout) for width in widths]
    biases = [torch.randn(width).to(dtype) if place != 1 else None for place, width in enumerate(widths)]
    return torch.randn(rows, depth).to(dtype), weights, widths, biases


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("layout", ["contiguous", "permuted", "gapped"])
def test_linears(dtype, layout):
    shapes = itertools.product(
        [1, 3, 8, 9, 17, 50, 400], [(1, [1, 2]), (70, [33, 130, 7]), (900, [200, 200])]
    )
    for (rows, (depth, widths)), activation in zip(shapes, itertools.cycle(ACTIVATIONS)):
        arguments = layers(rows, depth, widths, dtype, layout)
        residual = with_layout(torch.randn(rows, widths[-1]).to(dtype), layout)
        agrees("_linears", *arguments)
        agrees("_linears", *arguments, activation, residual, widths[0] == widths[1])


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("rows", [1, 5, 40])
def test_quantized_linears_give_the_bits_of_each_alone(bits, rows):
    x, weights, widths, biases = layers(rows, 600, [200, 200, 75])
    parts = [ops._quantize_weight(weight, bits) for weight in weights]
    alone = [
        ops.quantized_linear(x, *part, width, 600, bias) for part, width, bias in zip(parts, widths, biases)
    ]
    assert_identical(ops._linears(x, [*itertools.chain(*parts)], widths, biases), alone)
    (gated,) = ops._linears(x, [*parts[0], *parts[1]], widths[:2], biases[:2], "silu", alone[0], True)
    assert_close(gated, torch.nn.functional.silu(alone[1] + alone[0]) * alone[0])


@pytest.mark.parametrize("rows", [2, 13, 500])
def test_linears_do_not_depend_on_the_threads(rows):
    arguments = layers(rows, 800, [300, 300])
    at_any_thread_count(lambda: ops._linears(*arguments, "gelu", None, True))


# batch, channels, size, filters, taps, stride, padding, dilation, groups
CONVOLUTIONS = [
    (1, 3, (31, 40), 20, (7, 7), (2, 2), (3, 3), (1, 1), 1),
    (2, 64, (9, 11), 70, (3, 3), (2, 1), (1, 0), (1, 2), 1),
    (3, 500, (7, 7), 37, (1, 1), (1, 1), (0, 0), (1, 1), 1),
    (2, 40, (30, 31), 300, (1, 1), (2, 2), (0, 0), (1, 1), 1),
    (1, 5, (4, 4), 1, (1, 1), (1, 1), (2, 1), (1, 1), 1),
    (2, 24, (1, 1), 17, (3, 3), (1, 1), (1, 1), (1, 1), 1),
    (1, 80, (1, 90), 48, (1, 3), (1, 2), (0, 1), (1, 1), 1),
    (1, 150, (7, 6), 50, (3, 3), (1, 1), (1, 1), (1, 1), 1),
    (5, 17, (30, 27), 19, (3, 3), (1, 1), (0, 2), (1, 1), 1),
    (1, 64, (42, 40), 64, (3, 3), (1, 1), (1, 1), (1, 1), 1),
    (2, 77, (13, 9), 77, (5, 3), (2, 1), (2, 1), (1, 2), 77),
    (2, 12, (8, 8), 18, (3, 3), (1, 1), (1, 1), (1, 1), 3),
]


def convolution(batch, channels, size, filters, taps, stride, padding, dilation, groups):
    weight = torch.randn(filters, channels // groups, *taps)
    norm = [*torch.randn(3, filters), torch.rand(filters) + 0.5]
    x = torch.randn(batch, channels, *size)
    return (
        x,
        weight / weight[0].numel() ** 0.5,
        torch.randn(filters),
        stride,
        padding,
        dilation,
        groups,
        norm,
        1e-5,
    )


@pytest.mark.parametrize("case", CONVOLUTIONS, ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_convolve(case, layout):
    x, weight, bias, *window, norm, epsilon = convolution(*case)
    x, weight = x.contiguous(memory_format=layout), weight.contiguous(memory_format=layout)
    bare = agrees("_convolve", x, weight, None, *window, [], 0.0)
    assert bare.is_contiguous(memory_format=torch.channels_last)
    for activation in ("relu", "relu6", "silu"):
        agrees(
            "_convolve",
            x * 3,
            weight,
            bias,
            *window,
            norm,
            epsilon,
            torch.randn(bare.shape),
            activation,
            tolerance=3e-5,
        )
    agrees("_convolve", x, weight, None, *window, [None, None, *norm[2:]], epsilon)
    at_any_thread_count(lambda: ops._convolve(x, weight, bias, *window, norm, epsilon)) if case[
        -1
    ] != 3 else None


@pytest.mark.parametrize("case", CONVOLUTIONS, ids=str)
def test_nan_passes_a_convolutions_relu_and_stays_in_its_image(case):
    x, *rest = convolution(2, *case[1:])
    clean = ops._convolve(x, *rest, None, "relu")
    x[0] = torch.nan
    got = ops._convolve(x, *rest, None, "relu")
    assert got[0][FORMULAS["_convolve"](x, *rest)[0].isnan()].isnan().all()
    assert_identical(got[1], clean[1])


@pytest.mark.parametrize("channels", [1, 8, 77])
def test_max_pool(channels):
    x = torch.randn(2, channels, 11, 14)
    x[0, 0, 3, 3], x[1, 0] = torch.nan, -torch.inf
    for window in [([3, 3], [2, 2], [1, 1], [1, 1]), ([2, 3], [1, 3], [0, 1], [2, 1])]:
        agrees("_max_pool", x, *window, tolerance=0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(1,), (3, 7), (2, 50, 389)], ids=str)
def test_normalize(dtype, shape):
    x, (weight, bias) = (torch.randn(shape) + 5).to(dtype), torch.randn(2, shape[-1]).to(dtype)
    for centres, affine in itertools.product([False, True], [(None, None), (weight, None), (weight, bias)]):
        agrees("_normalize", with_layout(x, "permuted"), *affine, 1e-5, centres)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("features", [2, 22, 64])
def test_rotate(dtype, features):
    x = torch.randn(2, 90, 3, features).to(dtype).transpose(1, 2)
    for shape in [(1, 1, 90, features), (2, 3, 1, features)]:
        agrees("_rotate", x, *torch.randn(2, *shape).to(dtype))


@pytest.mark.parametrize("sequences", [3, 20])
def test_attend(sequences):
    spans = torch.stack([torch.randint(5, (sequences,)), torch.randint(1, 9, (sequences,))], 1)
    query, (key, value) = (
        torch.randn(1, 4, spans[:, 1].sum(), 16),
        torch.randn(2, 1, 2, spans[:, 1].sum(), 16),
    )
    agrees("_attend", query, key, value, None, True, 0.3)
    for mask in (None, torch.randn(sequences, 1, 13, 13), torch.randn(1, 4, 1, 13) > -1):
        agrees("_attend", query, key, value, mask, False, 0.3, spans)


def test_a_cache_grows_without_being_copied():
    rows, cache, places = torch.randn(2, 3, 200, 8), None, set()
    for row in rows.split(1, 2):
        cache = ops._append(cache, row)
        places.add((cache.const_data_ptr(), cache.stride()))
    assert_identical(cache.contiguous(), rows)
    assert len(places) < 8


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_caches_that_share_a_past_do_not_see_each_other(mode):
    past, a, b = torch.randn(2, 3, 5, 8), *torch.randn(2, 2, 3, 1, 8)
    with mode():
        old = ops._append(None, past)
        first, second = ops._append(old, a), ops._append(old, b)
        cropped = ops._append(ops._append(first, a)[:, :, :3], b)
        written = ops._append(first, b).zero_()
        old.mul_(2)
    wanted = [past * 2], [past, a], [past, b], [past[:, :, :3], b], [written * 0]
    for got, parts in zip((old, first, second, cropped, written), wanted):
        assert torch.equal(got, torch.cat(parts, 2))


def test_only_our_own_gaps_are_filled_and_none_is_saved_with_stray_memory():
    whole = torch.ones(1, 2, 50, 8)
    ops._append(whole[:, :, :5], torch.zeros(1, 2, 1, 8))
    assert whole.all()
    cache = ops._append(ops._append(None, whole), whole[:, :, :1])
    torch.save(copy.deepcopy(cache), file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert torch.empty(0).set_(loaded.untyped_storage()).sum() == loaded.sum() == loaded.numel()


@pytest.mark.parametrize(
    "call,message",
    [
        (lambda x: ops._linears(x, [x[0, 0]], [3], [None]), r"weight of shape \[3, 2\]"),
        (lambda x: ops._linears(x, [], [2], [None]), "for each layer"),
        (lambda x: ops._linears(x, [x[0, 0]], [2], [None], "relu", x[0]), "residual of the last"),
        (lambda x: ops._convolve(x, x[:, :1], None, [1, 1], [0, 0], [1, 1], 1, [], 0.0), "fits 2 channels"),
        (lambda x: ops._convolve(x, x, x[0], [1, 1], [0, 0], [1, 1], 1, [], 0.0), "each of 2 filters"),
        (lambda x: ops._max_pool(x, [3, 3], [1, 1], [0, 0], [1, 1]), "to fit images"),
        (lambda x: ops._normalize(x, x, None, 0.1, True), "a weight and a bias"),
        (lambda x: ops._rotate(x, x[0], x), "four axes that broadcast"),
        (
            lambda x: ops._attend(x[:1], x[:1], x[:1], None, False, 1.0, torch.tensor([[0, 1]])),
            "spans of 2 tokens",
        ),
        (lambda x: ops._append(x[:1], x), "only in its length"),
    ],
)
def test_arguments_are_checked(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(torch.ones(2, 2, 2, 2))
