"""What a program that skips padding does around its packed part, on each call."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_library = torch.library.Library("mxops_padding", "DEF")
_HIDDEN = -5000  # added to a score, it leaves a weight of zero


def _operator(function: Callable[..., Any]) -> Any:
    name = _library.define(torch.library.infer_schema(function, mutates_args=(), op_name=function.__name__))
    _library.impl(name, function, "CPU")
    return getattr(torch.ops.mxops_padding, name).default


@_operator
def find(
    marks: Sequence[Tensor],
    masks: Sequence[Tensor],
    shape: Sequence[int],
    picked: Sequence[int],
    zero_is_padding: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each sequence's span, the places of all spans' tokens, and which of all tokens are kept.

    Marks are believed only if the masks agree with them. Otherwise every token is kept.
    """
    guesses = [each != 0 for each in marks if list(each.shape) == list(shape)]
    guesses += [] if zero_is_padding else [~each for each in guesses]
    fitting = (each for each in guesses if each[:, picked].all() and each.any() and _is_closed(each, masks))
    kept = next(fitting, torch.ones(shape, dtype=torch.bool))
    has_begun, has_more = kept.cumsum(1) > 0, kept.flip(1).cumsum(1).flip(1) > 0
    within = has_begun & has_more
    spans = torch.stack([(~has_begun).sum(1) % shape[1], within.sum(1)], 1)
    return spans, within.flatten().nonzero()[:, 0], kept


def _is_closed(kept: Tensor, masks: Sequence[Tensor]) -> bool:
    """Whether each kept token sees some kept one, and no other."""
    if kept.all():
        return True
    for mask in masks:
        visible = (mask if mask.dtype == torch.bool else ~(mask < _HIDDEN)).view(torch.uint8)
        sees_padding, sees_any = (visible & (~kept[:, None, None]).view(torch.uint8)).amax(3), visible.amax(3)
        if (kept[:, None] & (sees_padding >= sees_any)).any():
            return False
    return True


@_operator
def pack(x: Tensor, index: Tensor, shape: Sequence[int], axis: int, rank: int) -> Tensor:
    """`x` broadcasts to a tensor of that rank, with the batch first and the tokens on `axis`."""
    x = x[(None,) * (rank - x.dim())].movedim(axis, 1)
    rows, columns = (index // shape[1]) % x.size(0), (index % shape[1]) % x.size(1)
    return x.flatten(0, 1).index_select(0, rows * x.size(1) + columns)[None].movedim(1, axis)


@_operator
def pad(x: Tensor, index: Tensor, kept: Tensor, axis: int) -> Tensor:
    tokens = x.movedim(axis, 1)[0]
    padded = tokens.new_zeros(kept.numel(), *tokens.shape[1:]).index_copy_(0, index, tokens)
    padded.index_fill_(0, index[~kept.flatten()[index]], 0)  # holes within a span
    return padded.unflatten(0, kept.shape).movedim(1, axis)
