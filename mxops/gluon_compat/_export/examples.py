"""Inputs on which to trace a checkpoint and to try the result."""

import torch
from torch import Tensor

from mxops.gluon_compat._export.checkpoint import Checkpoint
from mxops.gluon_compat._export.input_shapes import Shapes

Dtypes = dict[str, torch.dtype]


def _roles(checkpoint: Checkpoint) -> dict[str, tuple[str, int]]:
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
                roles[source.name] = ("index", node.attributes["input_dim"]) if is_index else ("length", 2)
    return roles


def examples(checkpoint: Checkpoint, shapes: Shapes, dtypes: Dtypes) -> tuple[Tensor, ...]:
    roles, generator, made = _roles(checkpoint), torch.Generator().manual_seed(0), []
    image = max(shapes.values(), key=len)
    for name, shape in shapes.items():
        role, bound = roles.get(name, ("", 100))
        if role in ("index", "length") or not dtypes[name].is_floating_point:
            values = torch.randint(int(role == "length"), bound, shape, generator=generator)
        else:
            values = torch.rand(shape, generator=generator)
        if role == "rois" and shape[-1:] == (5,):
            values = (
                torch.cat([values[..., :1] * 0, values[..., 1:3], values[..., 1:3] + values[..., 3:]], -1)
                * bound
            )
        elif role == "im_info" and shape[-1:] == (3,) and len(image) == 4:
            values = torch.tensor([max(image[2], 64), max(image[3], 64), 1]).expand(shape).contiguous()
        made.append(values.to(dtypes[name]))
    return tuple(made)
