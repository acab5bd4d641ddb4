"""Fast operators for PyTorch. Each is `mxops.NAME` and `torch.ops.mxops.NAME`."""

import importlib
from typing import TYPE_CHECKING

from mxops import nn
from mxops._accelerate import Acceleration, accelerate
from mxops._hybridize.explain import explain
from mxops._hybridize.hybridize import hybridize
from mxops._memory import kept_memory, release_memory
from mxops._quantize.quantize import quantize
from mxops.ops import _fused  # noqa: F401 - for its formulas
from mxops.ops.attention import attention
from mxops.ops.broadcast import (
    broadcast_add,
    broadcast_div,
    broadcast_hypot,
    broadcast_maximum,
    broadcast_minimum,
    broadcast_mul,
    broadcast_power,
    broadcast_sub,
)
from mxops.ops.dropout import dropout
from mxops.ops.exp import fast_exp
from mxops.ops.search import search
from mxops.ops.softmax import fast_log_softmax, fast_softmax
from mxops.ops.sparse import csr_dot, csr_mean, csr_sum, sparse_dot, sparse_mean, sparse_sum
from mxops.ops.topk import topk
from mxops.ops.two_bit import dequantize_2bit, quantize_2bit

if TYPE_CHECKING:
    from mxops import ddp as ddp
else:

    def __getattr__(name: str) -> object:
        # On first use, since it loads torch's compiler and some builds of torch lack torch.distributed.
        if name == "ddp":
            return importlib.import_module("mxops.ddp")
        raise AttributeError(f"module 'mxops' has no attribute '{name}'")


__version__ = "0.2.0"

__all__ = [
    "Acceleration",
    "accelerate",
    "attention",
    "broadcast_add",
    "broadcast_div",
    "broadcast_hypot",
    "broadcast_maximum",
    "broadcast_minimum",
    "broadcast_mul",
    "broadcast_power",
    "broadcast_sub",
    "csr_dot",
    "csr_mean",
    "csr_sum",
    "dequantize_2bit",
    "dropout",
    "explain",
    "fast_exp",
    "fast_log_softmax",
    "fast_softmax",
    "hybridize",
    "kept_memory",
    "nn",
    "quantize",
    "quantize_2bit",
    "release_memory",
    "search",
    "sparse_dot",
    "sparse_mean",
    "sparse_sum",
    "topk",
]
