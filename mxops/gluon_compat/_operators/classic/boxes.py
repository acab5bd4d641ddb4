"""Operators on bounding boxes."""

from typing import Literal

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.checks import at_least_1d, floating, has_rank, has_shape, same_dtype
from mxops.gluon_compat._operators.classic import _boxes
from mxops.gluon_compat._operators.table import operator

_Format = Literal["center", "corner"]


def _check_boxes(**tensors: Tensor) -> None:
    for name, boxes in tensors.items():
        floating(boxes)
        if boxes.shape[-1:] != (4,):
            raise MXNetError(
                f"expected {name} with a last axis of size 4, got the shape {tuple(boxes.shape)}"
            )


def as_corners(boxes: Tensor, box_format: str) -> Tensor:
    boxes = boxes.detach().to(torch.promote_types(boxes.dtype, torch.float32))  # areas overflow in float16
    return boxes if box_format == "corner" else _boxes.to_corners(boxes)


def _check_matrices(data: Tensor) -> None:
    floating(data)
    if data.dim() < 2:
        raise MXNetError(f"expected data with at least 2 axes, got the shape {tuple(data.shape)}")


@operator(
    "_contrib_box_nms",
    "_contrib_box_non_maximum_suppression",
    outputs=("output0",),
    meta=lambda data, **attributes: data,
)
def box_nms(
    data: Tensor,
    *,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0.0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: _Format = "corner",
    out_format: _Format = "corner",
) -> Tensor:
    """Non-maximum suppression in (..., N, K). The rows that stay come first, by score; the rest are -1."""
    _check_matrices(data)
    count, width = data.shape[-2:]
    box = slice(coord_start, coord_start + 4)
    columns = [*range(box.start, box.stop), score_index, *[id_index] * (id_index >= 0)]
    if min(columns) < 0 or max(columns) >= width or len(set(columns)) < len(columns):
        raise MXNetError(f"expected separate columns below {width} for the box, score and id, got {columns}")
    if topk == 0 or not data.numel():
        return data
    samples = data.reshape(-1, count, width)
    kept = []
    for rows in samples.detach():
        is_valid = rows[:, score_index] > valid_thresh
        if id_index >= 0:
            is_valid &= rows[:, id_index] != background_id
        order = _boxes.best_first(rows[:, score_index], is_valid, topk)
        classes = None if force_suppress or id_index < 0 else rows[order, id_index].int()
        boxes = as_corners(rows[order, box], in_format)
        kept.append(order[_boxes.survivors(boxes, classes, lambda overlap: overlap > overlap_thresh)])
    sample = torch.cat([torch.full_like(rows, number) for number, rows in enumerate(kept)])
    place = torch.cat([torch.arange(len(rows), device=data.device) for rows in kept])
    chosen = samples[sample, torch.cat(kept)]
    if in_format != out_format:
        # As in MXNet, the gradient ignores the conversion, and a box with a negative x skips it.
        boxes = chosen.detach()[:, box]
        convert = _boxes.to_corners if out_format == "corner" else _boxes.to_centers
        boxes.copy_(boxes.where(boxes[:, :1] < 0, convert(boxes)))
    return samples.new_full(samples.shape, -1).index_put_((sample, place), chosen).reshape(data.shape)


@operator("_contrib_box_iou")
def box_iou(lhs: Tensor, rhs: Tensor, *, format: _Format = "corner") -> Tensor:
    """Intersection over union of every box of `lhs` with every box of `rhs`."""
    _check_boxes(lhs=lhs, rhs=rhs)
    same_dtype(lhs, rhs)
    pairs = _boxes.overlaps(as_corners(lhs.reshape(-1, 4), format), as_corners(rhs.reshape(-1, 4), format))
    return at_least_1d(pairs.to(lhs.dtype).reshape(lhs.shape[:-1] + rhs.shape[:-1]))


@operator("_contrib_box_encode", outputs=("output0", "output1"))
def box_encode(
    samples: Tensor, matches: Tensor, anchors: Tensor, refs: Tensor, means: Tensor, stds: Tensor
) -> tuple[Tensor, Tensor]:
    """The normalised offsets from each positive anchor to its match, and a mask of those anchors."""
    _check_boxes(anchors=anchors, refs=refs, means=means, stds=stds)
    has_rank("anchors", anchors, 3)
    has_rank("refs", refs, 3)
    has_shape("samples", samples, anchors.shape[:2])
    has_shape("matches", matches, anchors.shape[:2])
    same_dtype(samples, matches, anchors, refs, means, stds)
    is_positive = (samples > 0.5)[:, :, None].expand_as(anchors)
    matched = refs.gather(1, matches.long()[:, :, None].where(is_positive, 0))
    targets = (_boxes.encode(matched, anchors) - means) / stds
    return targets.detach().where(is_positive, 0), is_positive.to(anchors.dtype)


@operator("_contrib_box_decode")
def box_decode(
    data: Tensor,
    anchors: Tensor,
    *,
    std0: float = 1.0,
    std1: float = 1.0,
    std2: float = 1.0,
    std3: float = 1.0,
    clip: float = -1.0,
    format: _Format = "center",
) -> Tensor:
    """Corners from offsets to anchors. A positive `clip` bounds the log of the scale."""
    _check_boxes(data=data, anchors=anchors)
    has_rank("data", data, 3)
    has_shape("anchors", anchors, (1, *data.shape[1:]))
    same_dtype(data, anchors)
    offsets = data.detach() * data.new_tensor([std0, std1, std2, std3])
    if clip > 0:
        offsets[..., 2:].clamp_(max=clip)
    anchors = anchors.detach()
    return _boxes.decode(offsets, anchors if format == "center" else _boxes.to_centers(anchors))


@operator(
    "_contrib_bipartite_matching",
    outputs=("output0", "output1"),
    meta=lambda data, **attributes: (data[..., 0], data[..., 0, :]),
)
def bipartite_matching(
    data: Tensor, *, is_ascend: bool = False, threshold: float, topk: int = -1
) -> tuple[Tensor, Tensor]:
    """Pairs rows with columns greedily by score. It gives each row's column and each column's row, or -1."""
    _check_matrices(data)
    scores = data.detach().reshape(-1, *data.shape[-2:])
    if is_ascend:
        scores, threshold = -scores, -threshold
    by_row = _boxes.match_greedily(scores, scores > threshold)
    if topk > 0:
        matched = scores.gather(2, by_row.clamp(min=0)[:, :, None])[:, :, 0].masked_fill(
            by_row < 0, -torch.inf
        )
        # MXNet stops one match after topk.
        by_row = by_row.scatter(1, matched.argsort(dim=1, descending=True, stable=True)[:, topk + 1 :], -1)
    is_match = by_row[:, :, None] == torch.arange(scores.shape[2], device=scores.device)
    by_column = is_match.int().argmax(1).where(is_match.any(1), -1).to(data.dtype)
    return by_row.to(data.dtype).reshape(data.shape[:-1]), by_column.reshape(data[..., 0, :].shape)
