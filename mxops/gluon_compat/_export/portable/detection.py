"""Operators that choose among boxes."""

import numpy as np
import torch
from torch import Tensor

from mxops.gluon_compat._export.portable.suppression import survivors
from mxops.gluon_compat._export.portable.table import Options, form
from mxops.gluon_compat._operators.classic import _boxes, multibox, proposals
from mxops.gluon_compat._operators.classic.boxes import as_corners


def _rows_at(rows: Tensor, order: Tensor) -> Tensor:
    return rows.gather(1, order[:, :, None].expand(-1, -1, rows.shape[2]))


def _best(rows: Tensor, scores: Tensor, is_valid: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """The first `limit` rows by score, and which of those are valid."""
    order = scores.masked_fill(~is_valid, -torch.inf).sort(dim=1, descending=True, stable=True).indices
    if limit > 0:  # unlike a slice, this does not ask whether there are that many
        order = order.index_select(1, torch.arange(torch.sym_min(limit, order.shape[1]), device=order.device))
    return _rows_at(rows, order), is_valid.gather(1, order)


def _packed(rows: Tensor, stays: Tensor, count: int) -> Tensor:
    """The rows that stay, and then rows of -1 up to `count`."""
    places = (stays.long().cumsum(1) - 1).where(stays, count).clamp(max=count)
    spare = rows.new_full((rows.shape[0], count + 1, rows.shape[2]), -1)
    return spare.scatter(1, places[:, :, None].expand_as(rows), rows)[:, :count]


@form("_contrib_box_nms")
def box_nms(o: Options, data: Tensor) -> Tensor:
    if o.topk == 0:
        return data
    rows, start = data.reshape(-1, *data.shape[-2:]), o.coord_start
    is_valid = rows[..., o.score_index] > o.valid_thresh
    if o.id_index >= 0:
        is_valid = is_valid & (rows[..., o.id_index] != o.background_id)
    rows, is_valid = _best(rows, rows[..., o.score_index], is_valid, o.topk)
    boxes, classes = (
        rows[..., start : start + 4],
        None if o.force_suppress or o.id_index < 0 else rows[..., o.id_index],
    )
    stays = survivors(as_corners(boxes, o.in_format), classes, is_valid, o.overlap_thresh, o.for_onnx)
    if o.in_format != o.out_format:
        converted = _boxes.to_corners(boxes) if o.out_format == "corner" else _boxes.to_centers(boxes)
        rows = torch.cat(
            [rows[..., :start], boxes.where(boxes[..., :1] < 0, converted), rows[..., start + 4 :]], -1
        )
    return _packed(rows, stays, data.shape[-2]).reshape(data.shape)


@form("_contrib_MultiBoxDetection")
def multibox_detection(o: Options, cls_prob: Tensor, loc_pred: Tensor, anchor: Tensor) -> Tensor:
    rows = multibox.candidates(cls_prob, loc_pred, anchor, o.variances, o.clip)
    is_valid, count = rows[..., 1] >= o.threshold, rows.shape[1]
    unsorted = _packed(rows, is_valid, count)
    if not 0 < o.nms_threshold <= 1:
        return unsorted
    rows, is_valid = _best(rows, rows[..., 1], is_valid, o.nms_topk)
    just_below = float(np.nextafter(np.float32(o.nms_threshold), np.float32(0)))  # a tie suppresses here
    stays = survivors(
        rows[..., 2:], None if o.force_suppress else rows[..., 0], is_valid, just_below, o.for_onnx
    )
    best = _packed(torch.cat([rows[..., :1].where(stays[..., None], -1), rows[..., 1:]], -1), is_valid, count)
    # MXNet leaves the unsorted rows behind the best ones, without their class.
    is_best = torch.arange(count, device=rows.device) < is_valid.sum(1, keepdim=True)
    return torch.cat([best[..., :1], best[..., 1:].where(is_best[..., None], unsorted[..., 1:])], -1)


@form("_contrib_MultiProposal", "_contrib_Proposal")
def proposal(
    o: Options, cls_prob: Tensor, bbox_pred: Tensor, im_info: Tensor
) -> Tensor | tuple[Tensor, Tensor]:
    settings = o.feature_stride, o.scales, o.ratios, o.rpn_min_size, o.iou_loss
    boxes, scores = proposals.candidates(cls_prob, bbox_pred, im_info, *settings)
    rows = torch.cat([boxes, scores[..., None]], -1)
    rows, is_valid = _best(rows, scores, torch.ones_like(scores, dtype=torch.bool), o.rpn_pre_nms_top_n)
    stays = survivors(rows[..., :4] + rows.new_tensor([0, 0, 1, 1]), None, is_valid, o.threshold, o.for_onnx)
    turns = torch.arange(o.rpn_post_nms_top_n, device=rows.device) % stays.sum(1, keepdim=True)
    rows = _rows_at(_packed(rows, stays, o.rpn_post_nms_top_n), turns)
    images = torch.arange(rows.shape[0], device=rows.device).to(rows.dtype)[:, None, None]
    regions = torch.cat([images.expand_as(rows[..., :1]), rows[..., :4]], -1).flatten(0, 1)
    return (regions, rows[..., 4:].flatten(0, 1)) if o.output_score else regions
