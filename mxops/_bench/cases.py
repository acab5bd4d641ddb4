"""What is timed: typical shapes for each operator."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import scipy.special
import torch
from torch import Tensor

import mxops
from mxops._bench import peers
from mxops._bench.peers import Call

Shape = tuple[int, ...]


@dataclass
class Case:
    label: str
    ours: Call
    peers: dict[str, Call]  # `check` gets our result and that of "torch"
    moved: Tensor  # the largest dense operand or result, a copy of which is timed too
    check: Callable[[Any, Any], None] = torch.testing.assert_close
    around_ours: Callable[[], AbstractContextManager[Any]] = nullcontext
    shows_memory: bool = False


def _label(x: Tensor) -> str:
    return "x".join(map(str, x.shape)) + (" bf16" if x.dtype == torch.bfloat16 else "")


def _with_backward(function: Callable[[Tensor], Tensor], x: Tensor, grad: Tensor) -> Call:
    x = x.clone().requires_grad_()
    return lambda: torch.autograd.grad(function(x), x, grad)[0]


def _softmax(name: str, shape: Shape, dim: int = -1, dtype: torch.dtype = torch.float32) -> Case:
    x = 3 * torch.randn(shape, dtype=dtype)
    others = {"torch": partial(getattr(torch, name), x, dim)}

    def check(ours: Tensor, _: Tensor) -> None:
        # On long rows, torch's float32 result is itself outside the tolerance.
        torch.testing.assert_close(ours, getattr(torch, name)(x.double(), dim).to(dtype))

    return Case(
        f"{_label(x)} dim={dim}",
        partial(getattr(mxops, f"fast_{name}"), x, dim),
        others
        | peers.on_arrays("scipy", partial(getattr(scipy.special, name), axis=dim), x)
        | peers.onnxruntime(name.title().replace("_", ""), x, axis=dim),
        x,
        check,
    )


def _softmax_with_backward(shape: Shape) -> Case:
    x, grad = torch.randn(shape), torch.randn(shape)
    theirs = _with_backward(partial(torch.softmax, dim=-1), x, grad)
    return Case(f"{_label(x)} +backward", _with_backward(mxops.fast_softmax, x, grad), {"torch": theirs}, x)


def _exp(shape: Shape) -> Case:
    x = torch.randn(shape)
    others = peers.on_arrays("numpy", np.exp, x) | peers.onnxruntime("Exp", x)
    return Case(_label(x), partial(mxops.fast_exp, x), {"torch": x.exp, **others}, x)


def _dropout(shape: Shape, p: float, backward: bool = False) -> Case:
    x = torch.rand(shape) + 1

    def check(ours: Tensor, _: Tensor) -> None:
        dropped = ours == 0
        torch.testing.assert_close(ours, x.masked_fill(dropped, 0) / (1 - p))
        deviation = (p * (1 - p) / x.numel()) ** 0.5
        torch.testing.assert_close(dropped.double().mean().item(), p, rtol=0, atol=6 * deviation)

    def call(dropout: Callable[..., Tensor]) -> Call:
        return _with_backward(partial(dropout, p=p), x, x) if backward else partial(dropout, x, p)

    label = f"{_label(x)} p={p}" + " +backward" * backward
    return Case(label, call(mxops.dropout), {"torch": call(torch.nn.functional.dropout)}, x, check)


def _attention(shape: Shape, p: float) -> Case:
    x, ones = torch.randn(shape), torch.ones(shape)

    def call(attention: Callable[..., Tensor]) -> Call:
        return _with_backward(lambda value: attention(x, x, value, dropout_p=p, is_causal=True), x, ones)

    def check(ours: Tensor, theirs: Tensor) -> None:
        # The masks differ, but the weights of each query add up to 1 on average.
        torch.testing.assert_close(ours.mean(), theirs.mean(), rtol=0.05 if p else 1e-4, atol=0)

    theirs = call(torch.nn.functional.scaled_dot_product_attention)
    return Case(f"{_label(x)} causal p={p} +backward", call(mxops.attention), {"torch": theirs}, x, check)


_ONNX_NAMES = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "power": "Pow",
}
_NUMPY_NAMES = {"sub": "subtract", "mul": "multiply", "div": "divide"}


def _broadcast(name: str, left: Shape, right: Shape) -> Case:
    a, b = torch.rand(left) + 0.5, torch.rand(right) + 0.5
    theirs = partial(getattr(torch, "pow" if name == "power" else name), a, b)
    others = peers.on_arrays("numpy", getattr(np, _NUMPY_NAMES.get(name, name)), a, b)
    if name in _ONNX_NAMES:
        others |= peers.onnxruntime(_ONNX_NAMES[name], a, b)
    ours = partial(getattr(mxops, f"broadcast_{name}"), a, b)
    return Case(f"{_label(a)}, {_label(b)}", ours, {"torch": theirs, **others}, theirs())


def _topk(shape: Shape, k: int) -> Case:
    x = torch.randn(shape)

    def check(ours: tuple[Tensor, Tensor], theirs: tuple[Tensor, Tensor]) -> None:
        # torch may choose other indices among ties.
        torch.testing.assert_close((ours[0], x.gather(-1, ours[1])), (theirs[0], theirs[0]), rtol=0, atol=0)

    others = peers.onnxruntime("TopK", x, torch.tensor([k]), outputs=2)
    return Case(
        f"{_label(x)} k={k}", partial(mxops.topk, x, k), {"torch": partial(x.topk, k), **others}, x, check
    )


def _sparse_pair(shape: Shape, per_row: int) -> tuple[Tensor, Any]:
    """One random matrix, for torch and for scipy."""
    rows, columns = (torch.randint(size, (shape[0] * per_row,), device="cpu").numpy() for size in shape)
    matrix = scipy.sparse.csr_matrix(
        (torch.randn(len(rows), device="cpu").numpy(), (rows, columns)), (shape[0], shape[1])
    )
    crow, col, values = map(torch.as_tensor, (matrix.indptr, matrix.indices, matrix.data))
    return torch.sparse_csr_tensor(crow, col, values, shape, check_invariants=True), matrix


_close_sums = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-4)


def _sparse_dot(shape: Shape, per_row: int, width: int, transpose: bool = False) -> Case:
    a, matrix = _sparse_pair(shape, per_row)
    b = torch.randn(shape[not transpose], width)
    others = {"torch": partial(torch.matmul, a.t() if transpose else a, b)}
    return Case(
        f"{_label(a)}{'.T' * transpose} {per_row}/row @{width}",
        partial(mxops.sparse_dot, a, b, transpose),
        others | peers.on_arrays("scipy", (matrix.T if transpose else matrix).dot, b),
        torch.zeros(max(shape), width),
        _close_sums,
    )


def _sparse_reduce(name: str, shape: Shape, per_row: int, dim: int) -> Case:
    a, matrix = _sparse_pair(shape, per_row)

    ones = torch.ones(shape[dim])

    def theirs() -> Tensor:
        # On CUDA, torch's own sum down the columns takes time in proportion to entries times columns.
        sums = a.t() @ ones if a.is_cuda and dim == 0 else a.sum(dim, keepdim=True).to_dense().flatten()
        return sums / shape[dim] if name == "mean" else sums

    ours = partial(getattr(mxops, f"sparse_{name}"), a, dim)
    others: dict[str, Call] = {"torch": theirs}
    if a.is_cpu:
        others["scipy"] = partial(getattr(matrix, name), dim)
    return Case(f"{_label(a)} {per_row}/row dim={dim}", ours, others, a.values(), _close_sums)


def _search(shape: Shape, rows: int, k: int, metric: str) -> Case:
    queries, corpus = torch.randn(shape), torch.randn(rows, shape[1])

    def theirs() -> tuple[Tensor, Tensor]:
        return (
            (queries @ corpus.T).topk(k)
            if metric == "dot"
            else torch.cdist(queries, corpus).topk(k, largest=False)
        )

    return Case(
        f"{_label(queries)} in {rows} {metric} k={k}",
        partial(mxops.search, queries, corpus, k, metric),
        {"torch": theirs, **peers.faiss(queries, corpus, k, metric)},
        corpus,
        lambda ours, exact: _close_sums(ours[0], exact[0]),
        shows_memory=True,
    )


def _rows(name: str, shape: Shape, nodes: int, *reduce: str) -> Case:
    """torch's own operator, with the switch on and off. A few nodes have most of the edges."""
    messages, table = torch.randn(shape), torch.zeros(nodes, shape[1])
    index = (torch.rand(len(messages)) ** 2 * nodes).long()
    if not name.startswith("index"):
        index = index[:, None].expand_as(messages)
    if name in ("index_select", "gather"):
        call = partial(getattr(table.normal_(), name), 0, index)
    else:
        call = partial(getattr(table, name), 0, index, messages, *reduce)
    label = " ".join([_label(messages), f"{nodes} nodes", *reduce])
    check = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-3)
    return Case(label, call, {"torch": call}, messages, check, partial(mxops.accelerate, only=name))


def _quantize(shape: Shape) -> Case:
    grad, (numel,) = 0.3 * torch.randn(shape), shape
    theirs = partial(peers.torch_quantize_2bit, grad, torch.zeros(numel), 0.5)
    return Case(
        _label(grad), partial(mxops.quantize_2bit, grad, torch.zeros(numel), 0.5), {"torch": theirs}, grad
    )


def _dequantize(shape: Shape) -> Case:
    grad, (numel,) = torch.randn(shape), shape
    packed = peers.torch_quantize_2bit(grad, torch.zeros(numel), 0.5)
    theirs = partial(peers.torch_dequantize_2bit(0.5), packed)
    return Case(_label(grad), partial(mxops.dequantize_2bit, packed, numel, 0.5), {"torch": theirs}, grad)


def make_case(recipe: partial[Case], device: torch.device, scale: int) -> Case:
    """`scale` multiplies the first size of the first operand, and of any other of its rank."""
    rank = next(len(value) for value in recipe.args if isinstance(value, tuple))
    arguments = [
        (scale * value[0], *value[1:]) if isinstance(value, tuple) and len(value) == rank else value
        for value in recipe.args
    ]
    with device:
        return recipe.func(*arguments, **recipe.keywords)


_ATTENTION, _HIDDEN, _IMAGES, _GRAPH = (8, 12, 128, 128), (8, 128, 768), (16, 64, 56, 56), (20_000, 20_000)
_MESSAGES = (120_000, 64)

# Cases are made one at a time, so that only one holds memory.
CASES: dict[str, list[partial[Case]]] = {
    "fast_softmax": [
        partial(_softmax, "softmax", _ATTENTION),
        partial(_softmax, "softmax", _ATTENTION, dtype=torch.bfloat16),
        partial(_softmax, "softmax", (1, 151_936)),
        partial(_softmax, "softmax", (65_536, 10)),
        partial(_softmax, "softmax", (4, 21, 128, 128), 1),
        partial(_softmax, "softmax", (8, 32)),
        partial(_softmax_with_backward, _ATTENTION),
    ],
    "fast_log_softmax": [partial(_softmax, "log_softmax", (32, 50_257))],
    "fast_exp": [partial(_exp, _HIDDEN)],
    "dropout": [
        partial(_dropout, (64, 512), 0.5),
        partial(_dropout, _HIDDEN, 0.1),
        partial(_dropout, _HIDDEN, 0.1, True),
    ],
    "attention": [partial(_attention, (4, 12, 256, 64), 0.0), partial(_attention, (4, 12, 256, 64), 0.1)],
    "broadcast_add": [
        partial(_broadcast, "add", _IMAGES, (64, 1, 1)),
        partial(_broadcast, "add", (8, 32), (32,)),
    ],
    "broadcast_sub": [partial(_broadcast, "sub", (1024, 1, 2), (512, 2))],
    "broadcast_mul": [
        partial(_broadcast, "mul", _HIDDEN, (768,)),
        partial(_broadcast, "mul", (16, 224, 224, 3), (3,)),
    ],
    "broadcast_div": [partial(_broadcast, "div", (200_000, 4), (200_000, 1))],
    "broadcast_maximum": [partial(_broadcast, "maximum", (1024, 1, 2), (512, 2))],
    "broadcast_minimum": [partial(_broadcast, "minimum", (1024, 1), (1024,))],
    "broadcast_power": [partial(_broadcast, "power", (512, 512), (512,))],
    "broadcast_hypot": [partial(_broadcast, "hypot", (1024, 1), (1024,))],
    "topk": [
        partial(_topk, (32, 50_257), 50),
        partial(_topk, (1024, 1000), 5),
        partial(_topk, (8192, 64), 8),
        partial(_topk, (1, 4_000_000), 40_000),
    ],
    "sparse_dot": [
        partial(_sparse_dot, _GRAPH, 20, 64),
        partial(_sparse_dot, _GRAPH, 20, 64, True),
        partial(_sparse_dot, (8192, 1_000_000), 40, 1),
        partial(_sparse_dot, (8192, 1_000_000), 40, 1, True),
    ],
    "sparse_sum": [partial(_sparse_reduce, "sum", _GRAPH, 20, 1)],
    "sparse_mean": [partial(_sparse_reduce, "mean", _GRAPH, 20, 0)],
    "search": [
        *(partial(_search, (queries, 128), 100_000, 10, "dot") for queries in (1, 32, 512)),
        partial(_search, (32, 384), 50_000, 100, "l2"),
    ],
    "index_select": [partial(_rows, "index_select", _MESSAGES, 10_000)],
    "gather": [partial(_rows, "gather", _MESSAGES, 10_000)],
    "index_add": [partial(_rows, "index_add", _MESSAGES, 10_000)],
    "scatter_add": [
        partial(_rows, "scatter_add", _MESSAGES, 10_000),
        partial(_rows, "scatter_add", (120_000, 4), 10_000),
    ],
    "scatter_reduce": [
        partial(_rows, "scatter_reduce", _MESSAGES, 10_000, name) for name in ("mean", "amax")
    ],
    "quantize_2bit": [partial(_quantize, (2**21,))],
    "dequantize_2bit": [partial(_dequantize, (2**21,))],
}
# On a GPU these are torch's own kernels.
CPU_ONLY = {"attention", "search", "index_select", "gather", "index_add", "scatter_add", "scatter_reduce"}
