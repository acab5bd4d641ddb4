"""Lets backward reach the operators that start a gradient of their own.

MXNet runs the derivative of every operator that a result depends on, with zeros where no gradient arrives.
torch stops at `BlockGrad`, `argmax` or a comparison, and would miss a loss behind them.
"""

from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._operators.shadows import shadow_of


class _Tie(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: Tensor, *losses: Tensor) -> Tensor:
        ctx.count = len(losses)
        return result.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # torch visits them all the same, and no zero can meet an infinity on the way.
        return grad, *[None] * ctx.count


class _Start(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, data: Tensor, slope: Tensor, follows_torch: bool) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.slope, ctx.follows_torch, ctx.shape = slope, follows_torch, data.shape
        ctx.is_compiled = torch.compiler.is_compiling()
        return data.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor, None, None]:
        if grad is None or not ctx.follows_torch:
            return ctx.slope.expand(ctx.shape).clone(), None, None
        if ctx.is_compiled:  # which has zeros for None
            grad = grad.where(grad.any(), 1)
        return grad * ctx.slope, None, None


def as_loss(data: Tensor, slope: Tensor) -> Tensor:
    """Its gradient is `slope` whatever is done with it. Under `to_torch`, one that arrives weights that."""
    return _Start.apply(data, slope, modes.follows_torch_loss)


def tied(result: Tensor, *losses: Tensor) -> Tensor:
    """The same values and gradient. Backward through them also runs the derivatives of `losses`."""
    live = [shadow for shadow in map(shadow_of, losses) if shadow.requires_grad and shadow is not result]
    if not live or (torch.compiler.is_compiling() and not result.is_floating_point()):
        return result
    if result.is_floating_point():
        return _Tie.apply(result, *live)
    shadow = _Tie.apply(shadow_of(result).double(), *live)
    result = result.clone(memory_format=torch.contiguous_format)
    result.shadow = shadow  # type: ignore[attr-defined]
    return result
