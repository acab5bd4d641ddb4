"""What torch lacks. A written file gets the text of those that it uses, so they use only its imports."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def fixed_scale(norm: nn.BatchNorm2d) -> nn.BatchNorm2d:
    """The layer's scale stays at 1, and only its shift is learned."""
    norm.weight.requires_grad_(False)
    return norm


class FrozenBatchNorm2d(nn.BatchNorm2d):
    """Uses its running statistics in training too."""

    def forward(self, x: Tensor) -> Tensor:
        mean, var = self.running_mean, self.running_var
        return F.batch_norm(x, mean, var, self.weight, self.bias, eps=self.eps)


class SharedDropout(nn.Dropout):
    """Makes one choice for all positions along `dims`."""

    def __init__(self, p: float, dims: tuple[int, ...]) -> None:
        super().__init__(p)
        self.dims = dims

    def forward(self, x: Tensor) -> Tensor:
        sizes = [1 if dim in self.dims else size for dim, size in enumerate(x.shape)]
        return x * super().forward(x.new_ones(sizes))


def l2_normalize(x: Tensor, dims: tuple[int, ...], eps: float) -> Tensor:
    return x / (x.square().sum(dims, keepdim=True) + eps).sqrt()


def softmax_within(x: Tensor, lengths: Tensor, dim: int) -> Tensor:
    """Positions at or past each row's length get 0."""
    x = x.movedim(dim, -1)
    beyond = torch.arange(x.shape[-1], device=x.device) >= lengths[..., None]
    x = x.masked_fill(beyond, torch.finfo(x.dtype).min).softmax(-1)
    return x.masked_fill(beyond, 0).movedim(-1, dim)


def fill_padding(x: Tensor, lengths: Tensor, value: float, time_dim: int) -> Tensor:
    steps = torch.arange(x.shape[time_dim], device=x.device)
    is_padding = (steps[:, None] >= lengths).transpose(0, time_dim)
    return x.masked_fill(is_padding.reshape(*x.shape[:2], *[1] * (x.dim() - 2)), value)


def last_step(x: Tensor, lengths: Tensor, time_dim: int) -> Tensor:
    samples = torch.arange(len(lengths), device=x.device)
    return x.transpose(0, time_dim)[(lengths - 1).clamp(min=0), samples]


def reverse_steps(x: Tensor, lengths: Tensor) -> Tensor:
    """Of (time, batch, ...). The padding stays where it is."""
    steps = torch.arange(len(x), device=x.device)[:, None]
    sources = torch.where(steps < lengths, lengths - 1 - steps, steps)
    return x[sources, torch.arange(x.shape[1], device=x.device)]


def heads_of(x: Tensor, heads: int, parts: int) -> Tensor:
    """From (time, batch, head * part * width) to (part, batch * head, time, width)."""
    return x.reshape(len(x), x.shape[1] * heads, parts, -1).permute(2, 1, 0, 3)


def attention_scores(queries: Tensor, keys: Tensor) -> Tensor:
    return queries @ keys.mT / queries.shape[-1] ** 0.5


def join_heads(x: Tensor, heads: int) -> Tensor:
    """From (batch * head, time, width) to (time, batch, head * width)."""
    return x.transpose(0, 1).reshape(x.shape[1], -1, heads * x.shape[2])


def take(x: Tensor, index: Tensor, dim: int) -> Tensor:
    """An index out of range gives the nearest end."""
    return x[(slice(None),) * dim + (index.clamp(0, x.shape[dim] - 1),)]


def pick(x: Tensor, index: Tensor, dim: int) -> Tensor:
    """One element of each line along `dim`, which is left with size 1."""
    index = index.reshape(*x.shape[:dim], 1, *x.shape[dim + 1 :])
    return x.gather(dim, index.clamp(0, x.shape[dim] - 1))


def depth_to_space(x: Tensor, size: int) -> Tensor:
    """Like pixel_shuffle, with the place in the block before the channel."""
    x = x.unflatten(1, (size * size, -1)).transpose(1, 2)
    return F.pixel_shuffle(x.flatten(1, 2), size)


def decode_boxes(offsets: Tensor, anchors: Tensor, stds: tuple[float, ...]) -> Tensor:
    """Corners, from offsets to anchors that are given as centre and size."""
    offsets = offsets * offsets.new_tensor(stds)
    centre = offsets[..., :2] * anchors[..., 2:] + anchors[..., :2]
    half = offsets[..., 2:].exp() * anchors[..., 2:] / 2
    return torch.cat([centre - half, centre + half], -1)


def prior_boxes(x: Tensor, sizes: tuple[float, ...], ratios: tuple[float, ...]) -> Tensor:
    """Corners around the origin, for a feature map whose height is 1."""
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], r) for r in ratios[1:]]
    aspect = x.shape[2] / x.shape[3]
    half = x.new_tensor([(aspect * s * r**0.5 / 2, s / r**0.5 / 2) for s, r in kinds])
    return torch.cat([-half, half], 1)


def around_each_pixel(x: Tensor, boxes: Tensor, steps: tuple[float, float]) -> Tensor:
    rows = (torch.arange(x.shape[2]).to(x) + 0.5) * steps[0]
    columns = (torch.arange(x.shape[3]).to(x) + 0.5) * steps[1]
    centres = torch.stack(torch.meshgrid(columns, rows, indexing="xy") * 2, -1)
    return (centres[:, :, None] + boxes).reshape(1, -1, 4)


def survivors(boxes: Tensor, classes: Tensor, max_overlap: float) -> list[int]:
    """Non-maximum suppression within each class, of corners in order of score."""
    areas = (boxes[:, 2:] - boxes[:, :2]).clamp(min=0).prod(1)
    left, kept = torch.arange(len(boxes), device=boxes.device), []
    while len(left):
        best, left = left[0], left[1:]
        kept.append(int(best))
        low = torch.maximum(boxes[best, :2], boxes[left, :2])
        high = torch.minimum(boxes[best, 2:], boxes[left, 2:])
        shared = (high - low).clamp(min=0).prod(1)
        is_close = shared / (areas[best] + areas[left] - shared) > max_overlap
        left = left[~(is_close & (classes[left] == classes[best]))]
    return kept


def suppress_boxes(
    detections: Tensor,
    max_overlap: float,
    min_score: float,
    top: int | None,
    by_class: bool,
) -> Tensor:
    """For rows of class, score and corners. The best come first; the rest are -1."""
    results = []
    for rows in detections.reshape(-1, *detections.shape[-2:]):
        valid = rows[(rows[:, 1] > min_score) & (rows[:, 0] != -1)]
        best = valid[valid[:, 1].argsort(descending=True, stable=True)[:top]]
        classes = best[:, 0].long() * by_class
        kept = best[survivors(best[:, 2:6].detach(), classes, max_overlap)]
        results.append(F.pad(kept, (0, 0, 0, len(rows) - len(kept)), value=-1))
    return torch.stack(results).reshape(detections.shape)
