"""Geometry and greedy selection for the detection operators. A box is the last axis, of size 4."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_TILE = 512  # boxes that are compared with each other at once


def to_corners(boxes: Tensor) -> Tensor:
    center, half = boxes[..., :2], boxes[..., 2:] / 2
    return torch.cat([center - half, center + half], -1)


def to_centers(boxes: Tensor) -> Tensor:
    low, high = boxes[..., :2], boxes[..., 2:]
    return torch.cat([(low + high) / 2, high - low], -1)


def encode(boxes: Tensor, anchors: Tensor) -> Tensor:
    """The shift in anchor sizes and the log of the scale that turn anchors into boxes, both as corners."""
    boxes, anchors = to_centers(boxes), to_centers(anchors)
    sizes = anchors[..., 2:]
    return torch.cat([(boxes[..., :2] - anchors[..., :2]) / sizes, (boxes[..., 2:] / sizes).log()], -1)


def decode(offsets: Tensor, centered_anchors: Tensor) -> Tensor:
    """Corners."""
    center, sizes = centered_anchors[..., :2], centered_anchors[..., 2:]
    return to_corners(torch.cat([offsets[..., :2] * sizes + center, offsets[..., 2:].exp() * sizes], -1))


def overlaps(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union for each pair: corners (..., N, 4) and (..., M, 4) give (..., N, M)."""
    a, b = first.movedim(-1, 0).contiguous()[..., None], second.movedim(-1, 0).contiguous()[..., None, :]
    width, height = (
        torch.minimum(a[axis + 2], b[axis + 2]).sub_(torch.maximum(a[axis], b[axis])).clamp_(min=0)
        for axis in (0, 1)
    )
    shared = width.mul_(height)
    areas = [(box[2] - box[0]).clamp_(min=0) * (box[3] - box[1]).clamp_(min=0) for box in (a, b)]
    return shared.div_((areas[0] + areas[1]).sub_(shared)).nan_to_num_(0)


def best_first(scores: Tensor, is_valid: Tensor | None = None, limit: int = -1) -> Tensor:
    """The indices of the highest valid scores, with ties in their own order."""
    chosen = torch.arange(len(scores), device=scores.device) if is_valid is None else is_valid.nonzero()[:, 0]
    scores = scores[chosen]
    if 0 < limit < len(scores):
        is_high = ~(scores < scores.topk(limit, sorted=False).values.min())
        chosen, scores = chosen[is_high], scores[is_high]
    return chosen[scores.argsort(descending=True, stable=True)[: limit if limit > 0 else None]]


def survivors(
    boxes: Tensor, classes: Tensor | None, too_close: Callable[[Tensor], Tensor], enough: int | None = None
) -> Tensor:
    """Non-maximum suppression of corners in order of score. It gives the indices of those that stay."""

    def conflicts(rows: Tensor, columns: Tensor) -> Tensor:
        found = too_close(overlaps(boxes[rows], boxes[columns]))
        return found if classes is None else found.logical_and_(classes[rows, None] == classes[columns])

    indices = torch.arange(len(boxes), device=boxes.device)
    kept = indices[:0]
    for tile in indices.split(_TILE):
        for earlier in kept.split(_TILE) if len(kept) else ():
            tile = tile[~conflicts(earlier, tile).any(0)]
        # A box stays if no earlier one that stays conflicts with it. Each round settles one more, at least.
        suppresses = conflicts(tile, tile).float().triu_(1)
        stays = suppresses.new_ones(len(tile))
        while not torch.equal(stays, updated := (stays @ suppresses == 0).float()):
            stays = updated
        kept = torch.cat([kept, tile[stays.bool()]])
        if enough is not None and len(kept) >= enough:
            break
    return kept[:enough]


def repeat_while(goes_on: Callable[..., Tensor], step: Callable[..., Any], *state: Tensor) -> Any:
    """A loop that `torch.export` can follow."""
    if torch.compiler.is_exporting():
        return torch.while_loop(goes_on, step, state)
    while goes_on(*state):
        state = step(*state)
    return state


def match_greedily(scores: Tensor, is_allowed: Tensor) -> Tensor:
    """Pairs rows with columns of (batch, N, M), highest score first. It gives each row's column, or -1."""

    def step(scores: Tensor, matches: Tensor) -> tuple[Tensor, Tensor]:
        # A score that leads both its row and its column is reached before any of its rivals.
        (best, choices), leaders = scores.max(2), scores.argmax(1)
        rows, columns = (torch.arange(size, device=scores.device) for size in scores.shape[1:])
        is_paired = (leaders.gather(1, choices) == rows) & (best > -torch.inf)
        is_taken = is_paired.gather(1, leaders) & (choices.gather(1, leaders) == columns)
        rest = scores.masked_fill(is_paired[:, :, None] | is_taken[:, None], -torch.inf)
        return rest, choices.where(is_paired, matches)

    scores = scores.masked_fill(~is_allowed | scores.isnan(), -torch.inf).contiguous()
    unmatched = torch.full(scores.shape[:2], -1, device=scores.device)
    return repeat_while(lambda scores, _: (scores > -torch.inf).any(), step, scores, unmatched)[1]
