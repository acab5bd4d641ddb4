"""Top-k."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from mxops.ops._formulas import formula
from mxops.ops._registration import (
    BatchInfo,
    InDims,
    batch_first,
    compiling,
    native,
    ops,
    scripting,
    wrap_dim,
)

__all__ = ["topk"]

if TYPE_CHECKING:
    _Selected = torch.return_types.topk
    _scripted_pair: Callable[[Tensor, Tensor], _Selected]
else:

    class _Selected(NamedTuple):
        """What stands for `torch.return_types.topk` in TorchScript, which does not know it."""

        values: Tensor
        indices: Tensor

    _scripted_pair = _Selected


def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> _Selected:
    """The `k` largest (or smallest) elements along `dim`, as `(values, indices)`.

    NaN ranks above inf, -0 equals 0, and ties go to the lower index. `sorted=False` gives the same elements
    in any order.
    """
    if scripting():
        values, indices = ops.topk(x, k, dim, largest, sorted)
        return _scripted_pair(values, indices)
    return torch.return_types.topk((ops if compiling() else native).topk(x, k, dim, largest, sorted))


@formula("topk")
def _formula(
    x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, ...]:
    # ONNX gives ties to the lower index. torch's own topk leaves them open.
    if torch.onnx.is_in_onnx_export():
        return tuple(x.topk(k, dim, largest, sorted))
    parts = x.sort(dim=dim, descending=largest, stable=True)
    return tuple(
        part.narrow(dim, 0, k).clone(memory_format=torch.contiguous_format) if x.dim() else part
        for part in parts
    )


@torch.library.register_fake("mxops::topk")
def _fake(
    x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    shape, dim = list(x.shape), wrap_dim("topk", dim, x.dim())
    if shape:
        size = shape[dim]
        for holds in (k >= 0, k <= size):
            torch._check(
                holds, lambda: f"mxops.topk: expected k in [0, {size}], the size of dim {dim}, got {k}"
            )
        shape[dim] = k
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)


@torch.library.register_vmap("mxops::topk")
def _vmap(
    info: BatchInfo,
    in_dims: InDims,
    x: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
) -> tuple[tuple[Tensor, Tensor], tuple[int, int]]:
    x = batch_first(info, x, in_dims[0])
    dim = wrap_dim("topk", dim, x.dim() - 1) + 1
    if x.dim() > 1:
        return ops.topk(x, k, dim, largest, sorted), (0, 0)
    values, indices = ops.topk(x.unsqueeze(1), k, dim, largest, sorted)
    return (values.squeeze(1), indices.squeeze(1)), (0, 0)
