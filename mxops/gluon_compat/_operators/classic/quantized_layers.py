"""What `contrib.quantization` puts in a graph: layers on the matrices of `mxops.quantize`, in eight bits."""

import torch
from torch import Tensor

from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import floating
from mxops.gluon_compat._operators.classic.dense import as_rows
from mxops.gluon_compat._operators.table import Attributes, operator

PARTS = {"codes": torch.uint8, "scales": torch.bfloat16, "profile": torch.float32}


def parts_of(weight: Tensor) -> dict[str, Tensor]:
    return dict(zip(PARTS, torch.ops.mxops._quantize_weight(weight, 8), strict=True))


def _shapes(attributes: Attributes, data: Shape) -> dict[str, Shape]:
    parts = parts_of(torch.empty(attributes["rows"], attributes["columns"], device="meta"))
    return {name: tuple(part.shape) for name, part in parts.items()} | {"bias": (attributes["rows"],)}


@operator(
    "_mxops_quantized_dense",
    optional={"bias": lambda attributes: not attributes["no_bias"]},
    free_inputs=list(PARTS),
    shapes=_shapes,
    dtypes=lambda attributes, data: PARTS,
)
def quantized_dense(
    data: Tensor,
    codes: Tensor,
    scales: Tensor,
    profile: Tensor,
    bias: Tensor | None = None,
    *,
    rows: int,
    columns: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Tensor:
    floating(data)
    data = as_rows(data) if flatten else data
    if data.is_meta:  # shape inference does not know the dtypes
        return data.new_empty(*data.shape[:-1], rows)
    return torch.ops.mxops.quantized_linear(
        data, codes, scales.detach(), profile.detach(), rows, columns, bias
    )


@operator(
    "_mxops_quantized_embedding",
    free_inputs=["data", *PARTS],
    shapes=_shapes,
    dtypes=lambda attributes, data: PARTS,
)
def quantized_embedding(
    data: Tensor,
    codes: Tensor,
    scales: Tensor,
    profile: Tensor,
    *,
    rows: int,
    columns: int,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    if data.is_meta:
        return data.new_empty(*data.shape, columns, dtype=dtype)
    index = data.long().clamp(0, rows - 1)
    return torch.ops.mxops.quantized_rows(
        index, codes, scales.detach(), profile.detach(), rows, columns, dtype
    )
