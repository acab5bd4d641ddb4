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
    anchors, places = _anchors(cls_prob, feature_stride, scales, ratios), torch.arange(rpn_post_nms_top_n)
    for image, (image_height, image_width, scale) in enumerate([] if im_info.is_meta else im_info.tolist()):
        offsets = bbox_pred.detach()[image].permute(1, 2, 0).reshape(anchors.shape)
        boxes = anchors + offsets if iou_loss else _moved(anchors, offsets)
        boxes = boxes.minimum(boxes.new_tensor([image_width - 1, image_height - 1] * 2)).clamp(min=0)
        # Boxes in the padding and small ones go last.
        scores = cls_prob.detach()[image, kinds:].permute(1, 2, 0).clone()
        scores[int(image_height / feature_stride) :] = scores[:, int(image_width / feature_stride) :] = -1
        smallest = rpn_min_size * scale
        is_small = (boxes[..., 2:] - boxes[..., :2] + 1 < smallest).any(-1)
        boxes = boxes + is_small[..., None] * boxes.new_tensor([-smallest, -smallest, smallest, smallest]) / 2
        boxes, scores = boxes.reshape(-1, 4), scores.masked_fill(is_small, -1).flatten()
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
