"""The CUDA kernels over many shapes and dtypes, beside torch's and the bandwidth of a device copy."""

import argparse
import itertools
import math
import statistics
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

import mxops
from mxops._bench.timing import microseconds_per_call

DTYPES = [torch.float32, torch.bfloat16]


class Row(NamedTuple):
    label: str
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    least_bytes: int  # each input read once and each result written once


def filled(nbytes: int, dtype: torch.dtype, *sizes: int) -> torch.Tensor:
    return torch.randn(max(1, nbytes // dtype.itemsize // math.prod(sizes)), *sizes, dtype=dtype)


def name_of(x: torch.Tensor) -> str:
    return "x".join(map(str, x.shape)) + " bf16" * (x.dtype == torch.bfloat16)


def softmax_inputs(nbytes: int) -> Iterator[torch.Tensor]:
    rows = [4, 10, 32, 77, 128, 197, 512, 1000, 2048, 4099, 12_000, 32_000, 50_257, 151_936, 1_000_000]
    columns = [(3, 65_536), (21, 16_384), (150, 4096), (1000, 49), (4096, 1024), (64, 6)]
    for dtype, sizes in itertools.product(DTYPES, [*zip(rows), *columns]):
        yield filled(nbytes, dtype, *sizes)


def softmax(nbytes: int) -> Iterator[Row]:
    for x in softmax_inputs(nbytes):
        yield Row(name_of(x), partial(mxops.fast_softmax, x, 1), partial(x.softmax, 1), 2 * x.nbytes)


def log_softmax(nbytes: int) -> Iterator[Row]:
    for x in itertools.islice(softmax_inputs(nbytes), 1, None, 3):
        yield Row(name_of(x), partial(mxops.fast_log_softmax, x, 1), partial(x.log_softmax, 1), 2 * x.nbytes)


def softmax_backward(nbytes: int) -> Iterator[Row]:
    for grad in softmax_inputs(nbytes):
        y = grad.softmax(1)
        ours = partial(torch.ops.mxops._softmax_backward, grad, y, 1, 1.0, None, False)
        theirs = partial(torch.ops.aten._softmax_backward_data, grad, y, 1, y.dtype)
        yield Row(name_of(y), ours, theirs, 3 * y.nbytes)


def dropout(nbytes: int) -> Iterator[Row]:
    for dtype, p, channels_last in itertools.product(DTYPES, (0.1, 0.5), (False, True)):
        x = filled(nbytes, dtype, 64, 28, 28)
        x = x.contiguous(memory_format=torch.channels_last) if channels_last else x
        label = f"{name_of(x)} p={p}" + " channels last" * channels_last
        yield Row(label, partial(mxops.dropout, x, p), partial(F.dropout, x, p), 2 * x.nbytes)


def exp(nbytes: int) -> Iterator[Row]:
    for x in (filled(nbytes, dtype) for dtype in DTYPES):
        yield Row(name_of(x), partial(mxops.fast_exp, x), x.exp, 2 * x.nbytes)


def broadcast(nbytes: int) -> Iterator[Row]:
    pairs = [
        ("add", (768,), (768,)),
        ("add", (50_257,), (50_257,)),
        ("add", (64, 56, 56), (64, 1, 1)),
        ("mul", (512, 7, 7), (512, 1, 1)),
        ("mul", (224, 224, 3), (3,)),
        ("add", (12, 128, 128), (-1, 1, 1, 128)),
        ("div", (1024,), (-1, 1)),
        ("div", (4,), (-1, 1)),
        ("maximum", (1024,), (-1, 1024)),
        ("power", (512,), (512,)),
        ("hypot", (512,), (512,)),
    ]
    for dtype, (name, sizes, other) in itertools.product(DTYPES, pairs):
        a = filled(nbytes, dtype, *sizes).abs()
        b = torch.rand([len(a) if size < 0 else size for size in other], dtype=dtype) + 0.5
        ours, theirs = getattr(mxops, f"broadcast_{name}"), getattr(torch, name.removesuffix("er"))
        label = f"{name} {'x'.join(map(str, b.shape))} to {name_of(a)}"
        yield Row(label, partial(ours, a, b), partial(theirs, a, b), 2 * a.nbytes + b.nbytes)


def broadcast_backward(nbytes: int) -> Iterator[Row]:
    pairs = [((768,), (768,)), ((64, 56, 56), (64, 1, 1)), ((224, 224, 3), (3,)), ((1024,), (-1, 1))]
    for dtype, (sizes, other) in itertools.product(DTYPES, pairs):
        a = filled(nbytes, dtype, *sizes)
        b = torch.randn([len(a) if size < 0 else size for size in other], dtype=dtype, requires_grad=True)
        ours, theirs = (
            partial(torch.autograd.grad, add(a, b), b, a, retain_graph=True)
            for add in (mxops.broadcast_add, torch.add)
        )
        yield Row(f"{name_of(a)} to {'x'.join(map(str, b.shape))}", ours, theirs, a.nbytes)


def topk(nbytes: int) -> Iterator[Row]:
    sizes = [(8, 2), (64, 8), (256, 8), (1000, 5), (1000, 200), (8192, 32), (50_257, 1), (50_257, 50)]
    sizes += [(151_936, 1000), (1_000_000, 100), (4_000_000, 40_000)]
    for dtype, (n, k) in itertools.product(DTYPES, sizes):
        x = filled(nbytes, dtype, n)
        yield Row(f"{name_of(x)} k={k}", partial(mxops.topk, x, k), partial(x.topk, k), x.nbytes)
    x = filled(nbytes, torch.float32, 100, 1024)
    yield Row(f"{name_of(x)} k=5 dim=1", partial(mxops.topk, x, 5, 1), partial(x.topk, 5, 1), x.nbytes)
    x = filled(nbytes, torch.float32, 50_257).sort().values
    yield Row(f"{name_of(x)} k=50 ascending", partial(mxops.topk, x, 50), partial(x.topk, 50), x.nbytes)


def sparse(nbytes: int) -> Iterator[Row]:
    for per_row, skew in (20, 1), (20, 4), (500, 1):
        entries = max(nbytes // 32, 1000)
        size = max(entries // per_row, 100)
        places = (torch.rand(2, entries) ** skew * size).long()
        a = torch.sparse_coo_tensor(places, torch.randn(entries), (size, size)).to_sparse_csr()
        for width, transpose in itertools.product((1, 16, 64, 256), (False, True)):
            b = torch.randn(size, width)
            yield Row(
                f"{size}{'.T' * transpose} {per_row}/row{' skewed' * (skew > 1)} @{width}",
                partial(mxops.sparse_dot, a, b, transpose),
                partial(torch.mm, a.t() if transpose else a, b),
                12 * entries + 2 * b.nbytes,
            )


FAMILIES = {
    family.__name__: family
    for family in (
        softmax,
        log_softmax,
        softmax_backward,
        dropout,
        exp,
        broadcast,
        broadcast_backward,
        topk,
        sparse,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"default: {', '.join(FAMILIES)}")
    parser.add_argument("--megabytes", type=float, default=256, help="of the largest operand")
    parser.add_argument("--seconds", type=float, default=0.04, help="for each row")
    parser.add_argument("--device", type=torch.device, default="cuda")
    options = parser.parse_args()
    if unknown := set(options.families) - set(FAMILIES):
        parser.error(f"no family is called {', '.join(unknown)}")
    warnings.filterwarnings("ignore", "Sparse")
    nbytes, device = int(options.megabytes * 2**20), options.device
    times = partial(microseconds_per_call, device=device, around={})
    block = torch.randn(nbytes // 4, device=device)
    bandwidth = 2 * block.nbytes / times({"copy": block.clone}, 0.2)["copy"]
    print(f"A copy moves {bandwidth / 1e3:.0f} GB/s. Columns: our us, torch's, the ratio, share of that.")

    for name in options.families or FAMILIES:
        rows, ratios, shares = FAMILIES[name](nbytes), [], []
        while True:
            with device:  # only while inputs are made: as a function mode it slows every call
                row = next(rows, None)
            if row is None:
                break
            ours, theirs = times({"mxops": row.ours, "torch": row.theirs}, options.seconds).values()
            ratios.append(theirs / ours)
            shares.append(row.least_bytes / ours / bandwidth)
            print(f"  {row.label:44}{ours:8.1f}{theirs:9.1f}{ratios[-1]:7.2f}x{shares[-1]:5.0%}", flush=True)
        mean, median = statistics.geometric_mean(ratios), statistics.median(shares)
        print(f"{name}: {min(ratios):.2f}x to {max(ratios):.2f}x torch, mean {mean:.2f}x;", end=" ")
        print(f"{min(shares):.0%} to {max(shares):.0%} of a copy, median {median:.0%}")


if __name__ == "__main__":
    main()
