"""The update functions of `nd.contrib` that arrange their arguments for an internal operator."""

from collections.abc import Sequence
from typing import Any

from mxops.gluon_compat.ndarray import _internal
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.ndarray._creation import array

__all__ = [
    "adamw_update",
    "mp_adamw_update",
    "multi_adamw_update",
    "multi_lamb_update",
    "multi_mp_adamw_update",
    "multi_mp_lamb_update",
]

Arrays = Sequence[NDArray]
Numbers = Sequence[float]


def _scale_beside(weight: NDArray, scale: NDArray | float) -> NDArray:
    return (
        scale.as_in_context(weight.context) if isinstance(scale, NDArray) else array([scale], weight.context)
    )


def _interleave(*columns: Arrays) -> list[NDArray]:
    return [item for row in zip(*columns, strict=False) for item in row]


def adamw_update(
    weight: NDArray,
    grad: NDArray,
    mean: NDArray,
    var: NDArray,
    rescale_grad: NDArray | float,
    lr: float,
    eta: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    clip_gradient: float = -1,
    out: NDArray | None = None,
    name: str | None = None,
    **kwargs: Any,
) -> NDArray:
    """weight - eta * (lr * mean / (sqrt(var) + epsilon) + wd * weight), after updating the moments.

    Nothing is updated if `rescale_grad` is zero or not finite.
    """
    inputs = weight, grad, mean, var, _scale_beside(weight, rescale_grad)
    return _internal._adamw_update(
        *inputs, lr, beta1, beta2, epsilon, wd, eta, clip_gradient, out=out, **kwargs
    )


def mp_adamw_update(
    weight: NDArray,
    grad: NDArray,
    mean: NDArray,
    var: NDArray,
    weight32: NDArray,
    rescale_grad: NDArray | float,
    lr: float,
    eta: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    clip_gradient: float = -1,
    out: NDArray | None = None,
    name: str | None = None,
    **kwargs: Any,
) -> NDArray:
    inputs = weight, grad, mean, var, weight32, _scale_beside(weight, rescale_grad)
    return _internal._mp_adamw_update(
        *inputs, lr, beta1, beta2, epsilon, wd, eta, clip_gradient, out=out, **kwargs
    )


def multi_adamw_update(
    weights: Arrays,
    grads: Arrays,
    mean: Arrays,
    var: Arrays,
    rescale_grad: NDArray | float,
    lrs: Numbers,
    wds: Numbers,
    etas: Numbers,
    out: Any = None,
    name: str | None = None,
    size: int = 0,
    **kwargs: Any,
) -> Any:
    inputs = *_interleave(weights, grads, mean, var), _scale_beside(weights[0], rescale_grad)
    kwargs.update(lrs=lrs, wds=wds, etas=etas, num_weights=size or len(weights))
    return _internal._multi_adamw_update(*inputs, out=out, **kwargs)


def multi_mp_adamw_update(
    weights: Arrays,
    grads: Arrays,
    mean: Arrays,
    var: Arrays,
    weights32: Arrays,
    rescale_grad: NDArray | float,
    lrs: Numbers,
    wds: Numbers,
    etas: Numbers,
    out: Any = None,
    name: str | None = None,
    size: int = 0,
    **kwargs: Any,
) -> Any:
    inputs = *_interleave(weights, grads, mean, var, weights32), _scale_beside(weights[0], rescale_grad)
    kwargs.update(lrs=lrs, wds=wds, etas=etas, num_weights=size or len(weights))
    return _internal._multi_mp_adamw_update(*inputs, out=out, **kwargs)


def multi_lamb_update(
    weights: Arrays,
    grads: Arrays,
    mean: Arrays,
    var: Arrays,
    step_count: Sequence[int],
    lrs: Numbers,
    wds: Numbers,
    out: Any = None,
    num_tensors: int = 0,
    **kwargs: Any,
) -> Any:
    kwargs.update(step_count=step_count, learning_rates=lrs, wds=wds, num_tensors=num_tensors or len(weights))
    return _internal._multi_lamb_update(*_interleave(weights, grads, mean, var), out=out, **kwargs)


def multi_mp_lamb_update(
    weights: Arrays,
    grads: Arrays,
    mean: Arrays,
    var: Arrays,
    weights32: Arrays,
    step_count: Sequence[int],
    lrs: Numbers,
    wds: Numbers,
    out: Any = None,
    num_tensors: int = 0,
    **kwargs: Any,
) -> Any:
    kwargs.update(step_count=step_count, learning_rates=lrs, wds=wds, num_tensors=num_tensors or len(weights))
    return _internal._multi_mp_lamb_update(
        *_interleave(weights, grads, mean, var, weights32), out=out, **kwargs
    )
