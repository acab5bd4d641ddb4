"""Results and gradients have torch's strides, on axes of size 1 too, and are views only where torch's are."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import mxops
from mxops._loader import native

from support import LAYOUTS, with_layout


@st.composite
def laid_out(draw, shape, dtype):
    x = torch.rand(shape).add(0.5).to(dtype)
    layout = draw(st.sampled_from(["permuted", "contiguous", *LAYOUTS]))
    x = with_layout(x, layout, draw(st.permutations(range(len(shape)))))
    if draw(st.booleans()):
        odd = [draw(st.sampled_from([1, 3, x.numel()])) if n == 1 else s for n, s in zip(shape, x.stride())]
        x = x.as_strided(shape, odd)
    return x


def sized(draw, *choices):
    return tuple(draw(st.sampled_from(each)) for each in choices)


def images(draw):
    shape = sized(draw, [1, 2], [1, 3], [1, 4], [1100])
    return tuple(draw(st.permutations(shape)))


def on_images(function):
    return lambda draw: (function, [images(draw)])


def along_an_axis(function):
    def case(draw):
        dim = draw(st.integers(0, 3))
        return lambda x: function(x, dim), [images(draw)]

    return case


def sorting(draw):
    shape, stable = images(draw), draw(st.booleans())
    return lambda x: x.sort(dim=shape.index(1100), stable=stable), [shape]


def broadcast(name):
    return lambda draw: (
        getattr(torch, name),
        draw(st.permutations([sized(draw, [1, 2], [1500], [1], [3]), sized(draw, [1, 2], [3])])),
    )


def product(function, batch=(), has_bias=False):
    def case(draw):
        *leading, rows, columns = sized(draw, *batch, [1, 5, 40], [1, 256])
        shapes = [(*leading, rows, 256), (*leading, 256, columns)]
        return function, [(columns,)] * has_bias + shapes

    return case


def attention(draw):
    batch, heads, queries, keys, features = sized(draw, [(), (1,), (2,)], [1, 4], [1, 5], [1, 6], [1, 8])
    key_heads, p = sized(draw, [heads, 1, max(heads // 2, 1)], [0.0, 0.2])
    shapes = [(*batch, heads, queries, features), *[(*batch, key_heads, keys, features)] * 2]
    is_grouped = 1 < key_heads < heads or draw(st.booleans())
    return lambda *x: F.scaled_dot_product_attention(*x, dropout_p=p, enable_gqa=is_grouped), shapes


def rows(function):
    def case(draw):
        count, *rest = sized(draw, [1, 5], [1, 2], [1, 8])
        index = torch.arange(1100) % count
        whole = index.view(-1, 1, 1).expand(-1, *rest)
        return lambda table, source: function(table, index, whole, source), [(count, *rest), (1100, *rest)]

    return case


def sparse_product(draw):
    count, columns = sized(draw, [1, 6], [1, 4])
    a = torch.rand(count, 5).to_sparse_csr()
    forms = [torch.mm, lambda a, b: a.mv(b[:, 0]), lambda a, b: torch.addmm(b[0], a, b)]
    form = draw(st.sampled_from([*forms, lambda a, b: torch.sparse.mm(a, b, "mean")]))
    return lambda b: form(a, b.float()), [(5, columns)]


CASES = {
    "softmax": along_an_axis(torch.softmax),
    "log_softmax": along_an_axis(torch.log_softmax),
    "topk": along_an_axis(lambda x, dim: x.topk(1, dim)),
    "sort": sorting,
    "argmax": along_an_axis(lambda x, dim: x.argmax(dim, dim > 2)),
    "isin": on_images(lambda x: torch.isin(x.long(), torch.tensor([1, 4]))),
    "dropout": on_images(F.dropout),
    "multinomial": lambda draw: (lambda x: x.multinomial(1), [sized(draw, [1, 3], [300])]),
    "gelu": on_images(F.gelu),
    "tanh": on_images(torch.tanh),
    "sqrt": on_images(torch.sqrt),
    **{name: broadcast(name) for name in ("add", "sub", "mul", "div", "maximum", "minimum")},
    "mm": product(torch.mm),
    "addmm": product(torch.addmm, has_bias=True),
    "bmm": product(torch.bmm, [[1, 2]]),
    "baddbmm": product(torch.baddbmm, [[1, 2]], has_bias=True),
    "attention": attention,
    "index_select": rows(lambda table, index, *_: table.index_select(0, index)),
    "gather": rows(lambda table, _, whole, source: table.gather(0, whole)),
    "index": rows(lambda table, index, *_: table[index.view(-1, 1)]),
    "index_put": rows(lambda table, index, _, source: table.index_put((index,), source, accumulate=True)),
    "index_add": rows(lambda table, index, _, source: table.index_add(0, index, source)),
    "scatter_add": rows(lambda table, _, whole, source: table.scatter_add(0, whole, source)),
    "scatter_reduce": rows(lambda table, _, whole, source: table.scatter_reduce(0, whole, source, "amax")),
    "sparse product": sparse_product,
}


def test_every_replaced_operator_has_a_case():
    assert {name.removesuffix(" backward") for name in native.stand_ins()} == CASES.keys()


@pytest.mark.usefixtures("always")
@pytest.mark.parametrize("name", CASES)
@settings(max_examples=settings.default.max_examples // 2)
@given(data=st.data(), dtype=st.sampled_from([torch.float32, torch.bfloat16]), is_trained=st.booleans())
def test_strides_and_views_are_torchs(name, data, dtype, is_trained):
    function, shapes = CASES[name](data.draw)
    inputs = [data.draw(laid_out(shape, dtype)).requires_grad_(is_trained) for shape in shapes]
    upstream = []

    def layouts():
        results = function(*inputs)
        results = list(results) if isinstance(results, tuple) else [results]
        found = [(x.shape, x.stride(), x._is_view()) for x in results]
        if results[0].requires_grad:
            upstream[:] = upstream or [data.draw(laid_out(results[0].shape, results[0].dtype))]
            gradients = torch.autograd.grad(results[0], inputs, upstream, allow_unused=True)
            found += [x.stride() for x in gradients if x is not None]
        return found

    want = layouts()
    with mxops.accelerate():
        assert layouts() == want
