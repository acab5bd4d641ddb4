"""How a rule is run, and the steps that rules are made of."""

import functools
import math
from collections.abc import Callable, Sequence
from ctypes import c_float
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._core import unstable
from mxops.gluon_compat._core.errors import MXNetError

Tensors = list[Tensor]
Rule = Callable[..., None]


def run(rule: Rule, columns: Sequence[Tensors], settings: dict[str, Any]) -> None:
    """Applies a rule to contiguous tensors. The weights share a dtype; half types are computed in float32."""
    weights = columns[0]
    if not weights[0].is_floating_point():
        raise MXNetError("expected floating-point weights")
    dtype = torch.float64 if weights[0].dtype is torch.float64 else torch.float32
    shapes = [weight.shape for weight in weights]
    # torch's fused kernels do not check shapes.
    for column in columns[1 : 2 if rule.__name__ == "group_adagrad" else None]:
        if (found := [tensor.shape for tensor in column]) != shapes:
            want, got = next(pair for pair in zip(shapes, found, strict=True) if pair[0] != pair[1])
            raise MXNetError(f"expected gradients and states of the shape {tuple(want)}, got {tuple(got)}")
    if {tensor.dtype for column in columns for tensor in column} == {dtype}:
        rule(*columns, **settings)
        return
    wide = [[tensor.to(dtype) for tensor in column] for column in columns]
    rule(*wide, **settings)
    for column, results in zip([weights, *columns[2:]], [wide[0], *wide[2:]], strict=True):
        for tensor, result in zip(column, results, strict=True):
            if result is not tensor:
                tensor.copy_(result)


def float32_settings(rule: Rule) -> Rule:
    """MXNet's operators hold their settings as float32. In 1 - 0.999 that shows in the fifth digit."""

    @functools.wraps(rule)
    def rounded(*columns: Tensors, **settings: Any) -> None:
        rule(*columns, **{k: c_float(v).value if isinstance(v, float) else v for k, v in settings.items()})

    return rounded


def fusable(weights: Tensors) -> bool:
    """On a GPU the foreach functions are already one launch each."""
    return weights[0].is_cpu and weights[0].dtype is torch.float32 and not torch.compiler.is_compiling()


def clip(tensors: Tensors, bound: float) -> None:
    if bound >= 0:
        for tensor in tensors:
            tensor.clamp_(-bound, bound)


def decay(tensors: Tensors, weights: Sequence[Tensor], wd: float) -> None:
    if wd:
        unstable.foreach_add_(tensors, list(weights), alpha=wd)


def prepare(
    grads: Tensors, rescale: float, bound: float, weights: Sequence[Tensor] = (), wd: float = 0
) -> Tensors:
    """clip(rescale * grad + wd * weight), in new tensors."""
    result = list(unstable.foreach_mul(grads, rescale))
    decay(result, weights, wd)
    clip(result, bound)
    return result


def average(averages: Tensors, values: Tensors, keep: float) -> None:
    unstable.foreach_mul_(averages, keep)
    unstable.foreach_add_(averages, values, alpha=1 - keep)


def average_squares(averages: Tensors, values: Tensors, keep: float) -> None:
    unstable.foreach_mul_(averages, keep)
    unstable.foreach_addcmul_(averages, values, values, 1 - keep)


def root_of_sum(squares: Tensors, epsilon: float) -> Tensors:
    roots = list(unstable.foreach_add(squares, epsilon))
    unstable.foreach_sqrt_(roots)
    return roots


def root_plus(squares: Tensors, epsilon: float, correction: float = 1) -> Tensors:
    """sqrt(squares / correction) + epsilon."""
    roots = list(unstable.foreach_sqrt(squares))
    if correction != 1:
        unstable.foreach_div_(roots, math.sqrt(correction))
    unstable.foreach_add_(roots, epsilon)
    return roots
