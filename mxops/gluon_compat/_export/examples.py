"""Inputs on which to trace a checkpoint and to try the result."""

from typing import NamedTuple

import torch
from torch import Tensor

from mxops.gluon_compat._export.checkpoint import Checkpoint
from mxops.gluon_compat._export.input_shapes import Shapes

Dtypes = dict[str, torch.dtype]


class Spread(NamedTuple):
    """Normal about 0 if it is signed, and otherwise uniform from 0."""

    scale: float
    is_signed: bool

    def draw(self, shape: tuple[int, ...], dtype: torch.dtype, generator: torch.Generator) -> Tensor:
        values = (torch.randn if self.is_signed else torch.rand)(shape, generator=generator)
        if dtype is torch.bool:
            return values > 0.5
        if dtype.is_floating_point:
            return values * max(self.scale, 16 * torch.finfo(dtype).tiny)
        return (values * max(self.scale, 100)).clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)


PLAIN = Spread(1, False)
EXTREMES = {
    "signed": Spread(1, True),
    "tiny": Spread(1e-6, False),
    "large": Spread(255, False),
    "huge": Spread(1e4, True),
}


def roles_of(checkpoint: Checkpoint) -> dict[str, tuple[str, int]]:
    """The inputs whose values cannot be just any, each with what it stands for and a bound."""
    roles = {}
    for node in checkpoint.nodes:
        for role, (source, _) in node.named_inputs():
            if role in ("rois", "im_info") and source.op is None:
                roles[source.name] = role, int(8 / (node.attributes.get("spatial_scale") or 1))
            is_index = role == "data" and node.op and node.op.name.endswith("Embedding")
            if is_index or role.endswith(("length", "lengths")):
                while source.inputs:
                    source = source.inputs[0][0]
                found = ("index", node.attributes["input_dim"]) if is_index else ("length", 2)
                roles[source.name] = min(found, roles.get(source.name, found))  # it may meet several tables
    return roles


def examples(
    checkpoint: Checkpoint, shapes: Shapes, dtypes: Dtypes, spread: Spread = PLAIN
) -> tuple[Tensor, ...]:
    roles, generator, made = roles_of(checkpoint), torch.Generator().manual_seed(0), []
    image = max(shapes.values(), key=len)
    for name, shape in shapes.items():
        role, bound = roles.get(name, ("", 0))
        if role in ("index", "length"):
            values = torch.randint(int(role == "length"), bound, shape, generator=generator)
        else:
            values = (PLAIN if role else spread).draw(shape, dtypes[name], generator)
        if role == "rois" and shape[-1:] == (5,):
            values = (
                torch.cat([values[..., :1] * 0, values[..., 1:3], values[..., 1:3] + values[..., 3:]], -1)
                * bound
            )
        elif role == "im_info" and shape[-1:] == (3,) and len(image) == 4:
            values = torch.tensor([max(image[2], 64), max(image[3], 64), 1]).expand(shape).contiguous()
        made.append(values.to(dtypes[name]))
    return tuple(made)
