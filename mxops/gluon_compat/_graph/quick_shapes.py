"""Gives the meta results of common torch functions without torch's meta kernels.

Those are written in Python, and the first one imports sympy and dynamo, which takes seconds in each process.
Here the CPU kernel runs on a tiny stand-in instead. What is not listed, or fails, still goes to torch.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mxops.gluon_compat._core.nesting import leaves_of, mapped

_Function = Callable[..., Any]
# Each size of their results is 1 or a size of an argument, and they take no size as a number.
_COPYING_SIZES = """
    all amax amin any argmax argmin argsort batch_norm bmm cumsum einsum embedding empty_like flip full_like
    gather grid_sample index_copy index_select linalg_vector_norm linear log_softmax logsumexp masked_fill
    matmul max mean min nansum ones_like prelu prod scatter smooth_l1_loss softmax sort std sum tensordot tril
    triu var var_mean where zeros_like eq ne rsub rdiv rpow floordiv mod invert and or xor elu leaky_relu
    softplus gelu selu
"""
_BATCHED = """
    adaptive_avg_pool2d avg_pool2d avg_pool3d conv2d conv_transpose2d convolution interpolate max_pool2d
    max_pool3d
"""


def _meta(shape: Sequence[int], dtype: torch.dtype | None) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def _is_meta(item: Any) -> bool:
    return isinstance(item, Tensor) and item.is_meta


def _in_miniature(function: _Function, *args: Any, **kwargs: Any) -> Any:
    """Each size is replaced by its place among the sizes, which keeps all equalities and their order."""
    tensors = filter(_is_meta, leaves_of([args, list(kwargs.values())]))
    sizes = sorted({0, 1}.union(*(tensor.shape for tensor in tensors)))

    def shrunk(x: Any) -> Any:
        return torch.zeros(list(map(sizes.index, x.shape)), dtype=x.dtype, device="cpu") if _is_meta(x) else x

    result = function(*mapped(shrunk, args), **mapped(shrunk, kwargs))
    grown = [_meta([sizes[size] for size in part.shape], part.dtype) for part in leaves_of(result)]
    return grown[0] if isinstance(result, Tensor) else type(result)(grown)


def _without_samples(function: _Function, data: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    def unset(x: Any) -> Any:
        return torch.empty(x.shape, dtype=x.dtype, device="cpu") if _is_meta(x) else x

    result = function(unset(data[:0]), *mapped(unset, args), **kwargs)
    return _meta((data.shape[0], *result.shape[1:]), result.dtype)


def _made(function: _Function, *args: Any, **kwargs: Any) -> Tensor:
    """`zeros`, `new_full` and their kin."""
    owner = args[:1] if isinstance(args[0], Tensor) else ()
    sizes = args[len(owner) :]
    shape, rest = (sizes, ()) if isinstance(sizes[0], int) else (sizes[0], sizes[1:])
    sample = function(
        *(torch.empty(0, dtype=x.dtype) for x in owner), (0,), *rest, **kwargs | {"device": "cpu"}
    )
    return _meta(shape, sample.dtype)


def _counted(function: _Function, *limits: float, dtype: torch.dtype | None = None, device: Any) -> Tensor:
    start, stop, step = (0, *limits, 1) if len(limits) == 1 else (*limits, 1)[:3]
    return _meta([math.ceil((stop - start) / step)], dtype or torch.tensor(start + stop + step).dtype)


def _joined(function: _Function, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    tensors = [tensor.unsqueeze(dim) for tensor in tensors] if function is torch.stack else tensors
    (rest,) = {tensor.narrow(dim, 0, 0).shape for tensor in tensors}
    shape = list(rest)
    shape[dim] = sum(tensor.shape[dim] for tensor in tensors)
    return _meta(shape, functools.reduce(torch.promote_types, (tensor.dtype for tensor in tensors)))


def _padded(
    function: _Function, data: Tensor, pad: Sequence[int], mode: str = "constant", value: Any = None
) -> Tensor:
    if mode != "constant":
        return _without_samples(function, data, pad, mode)
    shape = list(data.shape)
    for at, width in enumerate(pad):
        shape[-1 - at // 2] += width
    return _meta(shape, data.dtype)


def _tiled(function: _Function, data: Tensor, reps: Sequence[int]) -> Tensor:
    rank = max(data.dim(), len(reps))
    sizes, counts = ((1,) * (rank - len(part)) + tuple(part) for part in (data.shape, reps))
    return _meta([size * count for size, count in zip(sizes, counts, strict=True)], data.dtype)


def _repeated(function: _Function, data: Tensor, count: int, dim: int | None = None) -> Tensor:
    data, dim = (data.reshape(-1), 0) if dim is None else (data, range(data.dim())[dim])
    return _tiled(function, data, [count if at == dim else 1 for at in range(data.dim())])


def _unchanged(function: _Function, data: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return data


_RULES: dict[str, _Function] = {
    **dict.fromkeys(_COPYING_SIZES.split(), _in_miniature),
    **dict.fromkeys(_BATCHED.split(), _without_samples),
    **dict.fromkeys(["zeros", "ones", "full", "new_zeros", "new_ones", "new_full", "new_empty"], _made),
    **dict.fromkeys(["uniform", "normal", "exponential", "fill", "layer_norm", "group_norm"], _unchanged),
    **{"arange": _counted, "cat": _joined, "stack": _joined, "pad": _padded},
    **{"tile": _tiled, "repeat_interleave": _repeated},
}


@functools.cache
def _rule(name: str) -> _Function | None:
    if (stem := name.strip("_")) in _RULES:
        return _RULES[stem] if name != "normal" else None
    packet = getattr(torch.ops.aten, stem, None)
    overloads = [getattr(packet, overload) for overload in getattr(packet, "overloads", list)()]
    return (
        _in_miniature if stem != "clone" and any(torch.Tag.pointwise in op.tags for op in overloads) else None
    )


class QuickShapes(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        rule = _rule(getattr(func, "__name__", ""))
        if rule and (str(kwargs.get("device")) == "meta" or any(map(_is_meta, leaves_of(args)))):
            try:
                return rule(func, *args, **kwargs)
            except (RuntimeError, LookupError, TypeError, ValueError, ArithmeticError):
                pass  # torch's own error names the real sizes
        return func(*args, **kwargs)
