"""Every operator in one call, and long loops that must leave the process as they found it."""

import gc
import os
from pathlib import Path
from typing import NamedTuple

import torch

import mxops


def every_operator(rows=8, columns=40):
    """Calls by name, each giving the same result every time."""
    generator = torch.Generator().manual_seed(0)
    x = (torch.rand(rows, columns, generator=generator) + 0.5).requires_grad_()
    plain, seed = x.detach(), torch.tensor(7)
    sparse, packed = (plain * (plain > 1.3)).to_sparse_csr(), mxops.quantize_2bit(plain, plain * 0, 1.0)

    def with_backward(call):
        return lambda: torch.autograd.grad(y := call(), x, y.detach())[0]

    differentiable = {
        "fast_softmax": lambda: mxops.fast_softmax(x),
        "fast_log_softmax": lambda: mxops.fast_log_softmax(x, 0),
        "fast_exp": lambda: mxops.fast_exp(x),
        "dropout": lambda: torch.ops.mxops._seeded_dropout(x, seed, 0.3, []),
        "topk": lambda: mxops.topk(x, 3).values,
        "search": lambda: mxops.search(x, x, 2, "cosine").values,
        "attention": lambda: mxops.attention(x, x, x, is_causal=True),
        "sparse_dot": lambda: mxops.sparse_dot(sparse, x[:, :9], True),
        **{
            name: lambda name=name: getattr(mxops, name)(x, x[0])
            for name in mxops.__all__
            if name.startswith("broadcast")
        },
    }
    return {name: with_backward(call) for name, call in differentiable.items()} | {
        "sparse_sum": lambda: mxops.sparse_sum(sparse, 0),
        "sparse_mean": lambda: mxops.sparse_mean(sparse, 1),
        "quantize_2bit": lambda: mxops.quantize_2bit(plain, torch.zeros_like(plain), 1.0),
        "dequantize_2bit": lambda: mxops.dequantize_2bit(packed, plain.numel(), 1.0),
    }


class Usage(NamedTuple):
    megabytes: float
    descriptors: int
    shared_mappings: int
    threads: int

    @classmethod
    def now(cls):
        gc.collect()
        return cls(
            int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6,
            len(os.listdir("/proc/self/fd")),
            Path("/proc/self/maps").read_text().count("/dev/shm/"),
            len(os.listdir("/proc/self/task")),
        )


def assert_flat(step, steps):
    """A fifth as many steps come first, to fill the caches."""
    for _ in range(steps // 5):
        step()
    before = Usage.now()
    for _ in range(steps):
        step()
    growth = Usage(*(now - then for now, then in zip(Usage.now(), before)))
    print(f"over {steps} steps: {growth}")
    assert growth.megabytes < 3 and max(growth[1:]) <= 0, growth
    return growth
