"""The anchors, training targets and detections of single-shot detectors."""

import math

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Floats
from mxops.gluon_compat._operators.checks import floating, has_rank, has_shape, same_dtype
from mxops.gluon_compat._operators.classic import _boxes
from mxops.gluon_compat._operators.table import operator


def _check_count(name: str, values: Floats, count: int) -> None:
    if len(values) != count:
        raise MXNetError(f"expected {count} {name}, got {values}")


@operator("_contrib_MultiBoxPrior")
def multibox_prior(
    data: Tensor,
    *,
    sizes: Floats = (1.0,),
    ratios: Floats = (1.0,),
    clip: bool = False,
    steps: Floats = (-1.0, -1.0),
    offsets: Floats = (0.5, 0.5),
) -> Tensor:
    """Anchors around each pixel: every size at the first ratio, then the first size at the other ratios."""
    if data.dim() < 4:
        raise MXNetError(f"expected data of shape (batch, channel, y, x), got {tuple(data.shape)}")
    _check_count("steps", steps, 2)
    _check_count("offsets", offsets, 2)
    if not sizes or not ratios:
        raise MXNetError(f"expected at least one size and one ratio, got {sizes} and {ratios}")
    if not all(0 <= offset <= 1 for offset in offsets) or steps[0] * steps[1] < 0:
        raise MXNetError(f"expected offsets in [0, 1] and steps of one sign, got {offsets} and {steps}")
    height, width = data.shape[2:4]
    size = torch.stack(
        [torch.full((), count, dtype=torch.float64, device=data.device) for count in (height, width)]
    )
    pitch = (
        1 / size if min(steps) <= 0 else size.new_tensor(steps)
    ).float()  # as tensors, the sizes stay free in a trace
    y, x = (
        (torch.arange(count, device=data.device) + offset) * step
        for count, offset, step in zip((height, width), offsets, pitch, strict=True)
    )
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    halves = size.new_tensor(
        [(scale * math.sqrt(ratio) / 2, scale / math.sqrt(ratio) / 2) for scale, ratio in kinds]
    )
    halves = (halves * size[0] / size.flip(0)).float()
    centers = torch.stack(torch.meshgrid(x, y, indexing="xy") * 2, -1)
    anchors = (centers[:, :, None] + torch.cat([-halves, halves], 1)).reshape(1, -1, 4)
    return (anchors.clamp(0, 1) if clip else anchors).to(data.dtype)


def _hard_negatives(cls_pred: Tensor, is_candidate: Tensor, counts: Tensor) -> Tensor:
    """The candidates that the model least takes for background."""
    background = cls_pred.softmax(1)[:, 0].masked_fill(~is_candidate, torch.inf)
    order = background.argsort(dim=1, stable=True)
    is_early = torch.arange(order.shape[1], device=order.device) < counts[:, None]
    return is_candidate & torch.zeros_like(is_candidate).scatter_(1, order, is_early)


@operator("_contrib_MultiBoxTarget", outputs=("loc_target", "loc_mask", "cls_target"))
def multibox_target(
    anchor: Tensor,
    label: Tensor,
    cls_pred: Tensor,
    *,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1.0,
    negative_mining_ratio: float = -1.0,
    negative_mining_thresh: float = 0.5,
    minimum_negative_samples: int = 0,
    variances: Floats = (0.1, 0.1, 0.2, 0.2),
) -> tuple[Tensor, Tensor, Tensor]:
    """For each anchor: offsets to its object, a mask for those, and its class, where 0 is the background.

    A row of `label` is a class and four corners. The rows end at the first class of -1.
    """
    floating(anchor)
    same_dtype(anchor, label, cls_pred)
    for name, tensor in (("anchor", anchor), ("label", label), ("cls_pred", cls_pred)):
        has_rank(name, tensor, 3)
    batch, count = label.shape[0], anchor.shape[1]
    has_shape("anchor", anchor, (1, count, 4))
    has_shape("label", label, (batch, label.shape[1], 5))
    has_shape("cls_pred", cls_pred, (batch, cls_pred.shape[1], count))
    _check_count("variances", variances, 4)
    if anchor.is_meta:
        return (
            anchor.new_empty(batch, 4 * count),
            anchor.new_empty(batch, 4 * count),
            anchor.new_empty(batch, count),
        )
    anchor, label = anchor.detach(), label.detach()
    is_object = (label[:, :, 0] == -1).long().cumsum(1) == 0
    if not torch.compiler.is_compiling():
        longest = max(int(is_object.sum(1).max()), 1)
        label, is_object = label[:, :longest], is_object[:, :longest]
    overlap = _boxes.overlaps(anchor, label[:, :, 1:]).masked_fill_(~is_object[:, None], -1)

    # Each object gets an anchor, and then the other anchors get any object that is close enough.
    matches = _boxes.match_greedily(overlap, overlap > 1e-6)
    best_overlap, nearest = overlap.max(2)
    if overlap_threshold > 0:
        matches = nearest.where((matches < 0) & (best_overlap > overlap_threshold), matches)
    is_positive = matches >= 0
    is_negative = ~is_positive & is_object[:, :1]
    if negative_mining_ratio > 0:
        if negative_mining_thresh <= 0:
            raise MXNetError(f"expected a positive negative_mining_thresh, got {negative_mining_thresh}")
        wanted = (is_positive.sum(1) * negative_mining_ratio).long().clamp(min=minimum_negative_samples)
        is_negative = _hard_negatives(
            cls_pred.detach(), is_negative & (best_overlap < negative_mining_thresh), wanted
        )

    objects = label.gather(1, matches.clamp(min=0)[:, :, None].expand(-1, -1, 5))
    offsets = _boxes.encode(objects[:, :, 1:], anchor) / anchor.new_tensor(variances)
    mask = is_positive[:, :, None].expand_as(offsets)
    classes = (objects[:, :, 0] + 1).where(is_positive, ignore_label).masked_fill_(is_negative, 0)
    return offsets.where(mask, 0).flatten(1), mask.to(anchor.dtype).flatten(1), classes


def candidates(cls_prob: Tensor, loc_pred: Tensor, anchor: Tensor, variances: Floats, clip: bool) -> Tensor:
    """A row of class, score and corners for each anchor."""
    scores, classes = cls_prob.detach()[:, 1:].max(1)
    offsets = loc_pred.detach().unflatten(1, (-1, 4)) * anchor.new_tensor(variances)
    boxes = _boxes.decode(offsets, _boxes.to_centers(anchor.detach()))
    heads = torch.stack([classes.to(scores.dtype), scores], 2)
    return torch.cat([heads, boxes.clamp(0, 1) if clip else boxes], 2)


@operator("_contrib_MultiBoxDetection")
def multibox_detection(
    cls_prob: Tensor,
    loc_pred: Tensor,
    anchor: Tensor,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Floats = (0.1, 0.1, 0.2, 0.2),
    nms_topk: int = -1,
) -> Tensor:
    """Rows of class, score and corners, best first. Those that are dropped have the class -1."""
    floating(cls_prob)
    same_dtype(cls_prob, loc_pred, anchor)
    has_rank("cls_prob", cls_prob, 3)
    batch, _, count = cls_prob.shape
    has_shape("loc_pred", loc_pred, (batch, 4 * count))
    has_shape("anchor", anchor, (1, count, 4))
    _check_count("variances", variances, 4)
    if background_id != 0:
        raise NotImplementedError(
            f"background_id={background_id}: MXNet always takes class 0 for the background"
        )
    result = cls_prob.new_full((batch, count, 6), -1)
    if cls_prob.is_meta:
        return result
    for rows, out in zip(candidates(cls_prob, loc_pred, anchor, variances, clip), result, strict=True):
        rows = rows[rows[:, 1] >= threshold]
        out[: len(rows)] = rows
        if 0 < nms_threshold <= 1:
            rows = rows[_boxes.best_first(rows[:, 1], limit=nms_topk)]
            by_class = None if force_suppress else rows[:, 0]
            kept = _boxes.survivors(rows[:, 2:], by_class, lambda overlap: overlap >= nms_threshold)
            out[: len(rows)] = rows
            out[:, 0] = -1
            out[kept, 0] = rows[kept, 0]
    return result
