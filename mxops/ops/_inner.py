"""The formulas of the operators that only `accelerate()` and other parts of mxops call."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from mxops.ops._formulas import formula, widened

FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": torch.clone,
    "relu": torch.relu,
    "sqrt": torch.sqrt,
    "tanh": torch.tanh,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "quick_gelu": lambda x: (x * torch.sigmoid(1.702 * widened(x))).to(x.dtype),
    "silu": F.silu,
    "relu6": F.relu6,
    "hardswish": F.hardswish,
}
_PANEL_COLUMNS = 16


@formula("_pointwise")
def _pointwise(x: Tensor, function: str, grad: Tensor | None = None) -> Tensor:
    if grad is None:
        return FUNCTIONS[function](x)
    return torch.ops.aten.gelu_backward(grad, x, approximate="none" if function == "gelu" else "tanh")


@formula("_sort")
def _sort(x: Tensor, descending: bool) -> tuple[Tensor, ...]:
    return tuple(x.contiguous().sort(descending=descending))


@formula("_multinomial")
def _multinomial(weights: Tensor, uniform: Tensor, replacement: bool) -> Tensor:
    left, drawn = weights.double(), []
    is_valid = (left >= 0).all(-1, keepdim=True)
    for share in uniform.split(1, -1):
        sums = left.cumsum(-1)
        total = sums[..., -1:]
        place = (sums <= share * total).sum(-1, keepdim=True).clamp_max(left.size(-1) - 1)
        drawn.append(place.where(is_valid & (total > 0) & total.isfinite(), -1))
        if not replacement:
            left = left.scatter(-1, place, 0).where(total.isfinite(), left)
    return torch.cat(drawn, -1)


@formula("_gather_rows")
def _gather_rows(table: Tensor, index: Tensor) -> Tensor:
    return table.index_select(0, index)


@formula("_scatter_rows")
def _scatter_rows(table: Tensor, index: Tensor, source: Tensor, reduce: str, includes_table: bool) -> Tensor:
    places = index.unsqueeze(1).expand_as(source)
    result = widened(table).scatter_reduce(0, places, widened(source), reduce, include_self=includes_table)
    return result.to(table.dtype)


@formula("_multiply")
def _multiply(
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    beta: float = 1.0,
    alpha: float = 1.0,
    activation: str = "identity",
) -> Tensor:
    sums = widened(a) @ widened(b) * alpha
    return FUNCTIONS[activation](sums if bias is None or beta == 0 else sums + widened(bias) * beta).to(
        a.dtype
    )


@formula("_pack")
def _pack(b: Tensor) -> Tensor:
    padded = F.pad(widened(b), (0, -b.size(1) % _PANEL_COLUMNS))
    return padded.unflatten(1, (-1, _PANEL_COLUMNS)).transpose(0, 1).contiguous()


@formula("_multiply_packed")
def _multiply_packed(
    a: Tensor, panels: Tensor, columns: int, bias: Tensor | None = None, activation: str = "identity"
) -> Tensor:
    return _multiply(a, panels.transpose(0, 1).flatten(1)[:, :columns], bias, activation=activation)
