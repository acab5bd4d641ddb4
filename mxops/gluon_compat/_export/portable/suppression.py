"""Non-maximum suppression, as a loop of torch's or as ONNX's own operator."""

import importlib
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._operators.classic import _boxes

_TILE = 128


@torch.library.custom_op("mxops_onnx::survivors", mutates_args=())
def onnx_survivors(boxes: Tensor, classes: Tensor, threshold: float) -> Tensor:
    """Stands for `in_onnx` while a graph is traced."""
    return _by_loop(boxes, classes, threshold)


onnx_survivors.register_fake(lambda boxes, classes, threshold: torch.empty_like(classes, dtype=torch.bool))


def in_onnx(boxes: Any, classes: Any, threshold: float) -> Any:
    from onnx import TensorProto

    op: Any = importlib.import_module("onnxscript").opset18  # its annotations refuse Python's numbers
    count = op.Shape(classes, start=1)
    ranks = op.Cast(op.Range(op.Squeeze(count), 0, -1), to=TensorProto.FLOAT)  # so that ties keep their order
    kinds = op.Unsqueeze(op.Range(0, op.Add(op.Max(op.ReduceMax(classes, keepdims=0), 0), 1), 1), [1])
    scores = op.Where(op.Equal(op.Unsqueeze(classes, [1]), kinds), ranks, -1.0)
    chosen = op.NonMaxSuppression(boxes, scores, count, [min(max(threshold, 0.0), 1.0)], [0.0])
    ones = op.Expand(1, op.Shape(chosen, end=1))
    marked = op.ScatterND(op.Mul(classes, 0), op.Gather(chosen, [0, 2], axis=1), ones)
    return op.Cast(marked, to=TensorProto.BOOL)


def _by_loop(boxes: Tensor, classes: Tensor, threshold: float) -> Tensor:
    """Of the first boxes that are still open, each round keeps those that no earlier one could suppress."""

    def step(is_open: Tensor, stays: Tensor) -> tuple[Tensor, Tensor]:
        places, turns = torch.arange(is_open.shape[1], device=boxes.device), is_open.cumsum(1) - 1
        in_tile = is_open & (turns < _TILE)
        tile = turns.new_zeros(turns.shape[0], _TILE + 1)
        tile = tile.scatter(1, turns.where(in_tile, _TILE), places.expand_as(turns))[:, :_TILE]
        is_real = torch.arange(_TILE, device=boxes.device) <= turns[:, -1:]
        conflicts = _boxes.overlaps(boxes.gather(1, tile[:, :, None].expand(-1, -1, 4)), boxes) > threshold
        conflicts = conflicts & (classes.gather(1, tile)[:, :, None] == classes[:, None])
        conflicts = conflicts & (tile[:, :, None] < places) & is_real[:, :, None]
        leads = in_tile & ~conflicts.any(1)
        is_suppressed = (conflicts & leads.gather(1, tile)[:, :, None]).any(1)
        return is_open & ~leads & ~is_suppressed, stays | leads

    return _boxes.repeat_while(lambda is_open, _: is_open.any(), step, classes >= 0, classes < -1)[1]


def survivors(
    boxes: Tensor, classes: Tensor | None, is_valid: Tensor, threshold: float, for_onnx: bool
) -> Tensor:
    """Which of (batch, N, 4) corners stay. They come by score, and overlap by at most `threshold`."""
    kinds = is_valid.long() - 1 if classes is None else classes.long()
    kinds = (kinds if classes is None else kinds - kinds.where(is_valid, 0).min()).where(is_valid, -1)
    if not for_onnx:
        return _by_loop(boxes.contiguous(), kinds, threshold)
    low = boxes[..., :2].float()  # ONNX would turn a box round, where MXNet gives it no area
    return onnx_survivors(torch.cat([low, boxes[..., 2:].float().maximum(low)], -1), kinds, threshold)
