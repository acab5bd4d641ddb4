"""Region proposals for two-stage detectors. Corners count pixels, so x2 - x1 is the width less 1."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Floats
from mxops.gluon_compat._operators.checks import floating, has_rank, has_shape
from mxops.gluon_compat._operators.classic import _boxes
from mxops.gluon_compat._operators.table import Attributes, operator


def _output_names(attributes: Attributes) -> tuple[str, ...]:
    return ("output", "score") if attributes["output_score"] else ("output",)


def _input_shapes(attributes: Attributes, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    return {"bbox_pred": (shape[0], 2 * shape[1], *shape[2:]), "im_info": (shape[0], 3)}


def _anchors(like: Tensor, stride: int, scales: Floats, ratios: Floats) -> Tensor:
    """Of shape (y, x, kind, 4)."""
    halves = []
    for ratio in ratios:
        width = math.floor(math.sqrt(math.floor(stride * stride / ratio)) + 0.5)
        height = math.floor(width * ratio + 0.5)
        halves += [((width * scale - 1) / 2, (height * scale - 1) / 2) for scale in scales]
    y, x = (torch.arange(size, device=like.device) * stride + (stride - 1) / 2 for size in like.shape[2:])
    centers = torch.stack(torch.meshgrid(x, y, indexing="xy") * 2, -1)
    return centers[:, :, None] + like.new_tensor([(-w, -h, w, h) for w, h in halves])


def _moved(anchors: Tensor, offsets: Tensor) -> Tensor:
    center, sizes = (anchors[..., :2] + anchors[..., 2:]) / 2, anchors[..., 2:] - anchors[..., :2] + 1
    return _boxes.to_corners(
        torch.cat([offsets[..., :2] * sizes + center, offsets[..., 2:].exp() * sizes - 1], -1)
    )


def candidates(
    cls_prob: Tensor,
    bbox_pred: Tensor,
    im_info: Tensor,
    stride: int,
    scales: Floats,
    ratios: Floats,
    min_size: int,
    iou_loss: bool,
) -> tuple[Tensor, Tensor]:
    """The box and the score of each anchor of each image. Boxes in the padding and small ones score -1."""
    anchors, info = _anchors(cls_prob, stride, scales, ratios), im_info.detach()[:, None, None, None]
    offsets = bbox_pred.detach().permute(0, 2, 3, 1).unflatten(3, (-1, 4))
    boxes = anchors + offsets if iou_loss else _moved(anchors, offsets)
    boxes = boxes.minimum(info[..., [1, 0, 1, 0]] - 1).clamp(min=0)
    y, x = (torch.arange(size, device=boxes.device) for size in cls_prob.shape[2:])
    cells, smallest = (info / stride).long(), min_size * info[..., 2:]
    is_padding = (y[:, None, None] >= cells[..., 0]) | (x[:, None] >= cells[..., 1])
    is_small = (boxes[..., 2:] - boxes[..., :2] + 1 < smallest).any(-1)
    boxes = boxes + is_small[..., None] * smallest * boxes.new_tensor([-0.5, -0.5, 0.5, 0.5])
    scores = cls_prob.detach()[:, anchors.shape[2] :].permute(0, 2, 3, 1)
    return boxes.flatten(1, 3), scores.masked_fill(is_padding | is_small, -1).flatten(1)


@operator("_contrib_MultiProposal", outputs=_output_names, shapes=_input_shapes)
def multi_proposal(
    cls_prob: Tensor,
    bbox_pred: Tensor,
    im_info: Tensor,
    *,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: Floats = (4.0, 8.0, 16.0, 32.0),
    ratios: Floats = (0.5, 1.0, 2.0),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """The best regions of each image, repeated as needed. `im_info` has rows of height, width and scale."""
    floating(cls_prob)
    has_rank("cls_prob", cls_prob, 4)
    (batch, _, height, width), kinds = cls_prob.shape, len(scales) * len(ratios)
    has_shape("cls_prob", cls_prob, (batch, 2 * kinds, height, width))
    has_shape("bbox_pred", bbox_pred, (batch, 4 * kinds, height, width))
    has_shape("im_info", im_info, (batch, 3))
    regions, region_scores = (cls_prob.new_empty(batch, rpn_post_nms_top_n, size) for size in (5, 1))
    places = torch.arange(rpn_post_nms_top_n, device=cls_prob.device)
    found = candidates(cls_prob, bbox_pred, im_info, feature_stride, scales, ratios, rpn_min_size, iou_loss)
    for image, (boxes, scores) in enumerate(() if cls_prob.is_meta else zip(*found, strict=True)):
        order = _boxes.best_first(scores, limit=rpn_pre_nms_top_n)
        outlines = boxes[order] + boxes.new_tensor([0, 0, 1, 1])
        kept = order[
            _boxes.survivors(outlines, None, lambda overlap: overlap > threshold, rpn_post_nms_top_n)
        ]
        kept = kept[places % len(kept)]
        regions[image, :, 0], regions[image, :, 1:], region_scores[image, :, 0] = (
            image,
            boxes[kept],
            scores[kept],
        )
    return (regions.flatten(0, 1), region_scores.flatten(0, 1)) if output_score else regions.flatten(0, 1)


@operator("_contrib_Proposal", outputs=_output_names, shapes=_input_shapes)
@functools.wraps(multi_proposal, assigned=())
def proposal(cls_prob: Tensor, *inputs: Tensor, **attributes: Any) -> Tensor | tuple[Tensor, Tensor]:
    """MultiProposal for one image."""
    if len(cls_prob) != 1:
        raise MXNetError(f"expected one image, got {len(cls_prob)}; MultiProposal takes a batch")
    return multi_proposal(cls_prob, *inputs, **attributes)
