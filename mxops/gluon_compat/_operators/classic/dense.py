"""Layers that hold one matrix of weights: dense layers and embeddings."""

import math

import torch
from torch import Tensor
from torch.nn.functional import linear

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape
from mxops.gluon_compat._operators.checks import floating, has_shape, same_dtype
from mxops.gluon_compat._operators.classic._product import is_worth_our_kernel, product
from mxops.gluon_compat._operators.table import Attributes, operator


def _dense_shapes(attributes: Attributes, data: Shape) -> dict[str, Shape]:
    width = math.prod(data[1:]) if attributes["flatten"] else data[-1]
    return {"weight": (attributes["num_hidden"], width), "bias": (attributes["num_hidden"],)}


def as_rows(data: Tensor) -> Tensor:
    return data.flatten(1) if data.dim() > 1 else data.reshape(-1, 1)


@operator(
    "FullyConnected",
    "_sparse_FullyConnected",
    needs_one_dtype=True,
    optional={"bias": lambda attributes: not attributes["no_bias"]},
    shapes=_dense_shapes,
)
def fully_connected(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Tensor:
    """`data @ weight.T + bias`, over all axes but the first, or without `flatten` over the last."""
    floating(data)
    if flatten and data.dim() != 2:
        data = as_rows(data)
    if data.dtype is not weight.dtype or weight.shape != (num_hidden, data.shape[-1]):
        same_dtype(data, weight)
        has_shape("weight", weight, (num_hidden, data.shape[-1]))
    if bias is not None and (bias.dtype is not weight.dtype or bias.shape != (num_hidden,)):
        same_dtype(data, bias)
        if bias.shape != (num_hidden, 1):  # a column, so that it can be row-sparse
            has_shape("bias", bias, (num_hidden,))
        bias = bias[:, 0]
    if not is_worth_our_kernel(weight):
        return linear(data, weight, bias)
    if data.dim() == 2:
        return product(data, weight.t(), bias)
    return product(data.reshape(-1, weight.size(1)), weight.t(), bias).view(*data.shape[:-1], num_hidden)


_TABLE_RULES = {
    "shapes": lambda attributes, data: {"weight": (attributes["input_dim"], attributes["output_dim"])},
    "dtypes": lambda attributes, data: {"weight": attributes["dtype"]},
    "free_inputs": ["data"],
    "has_weight_dtype": True,
    "result_dtypes": lambda attributes, weight: [weight or attributes["dtype"]],
}


@operator("Embedding", "_sparse_Embedding", **_TABLE_RULES)
def embedding(
    data: Tensor,
    weight: Tensor,
    *,
    input_dim: int,
    output_dim: int,
    dtype: torch.dtype = torch.float32,
    sparse_grad: bool = False,
) -> Tensor:
    """The rows of `weight` that `data` names. Indices out of range give the first or the last row."""
    if input_dim < 1 or output_dim < 1:
        raise MXNetError(f"expected positive input_dim and output_dim, got {input_dim} and {output_dim}")
    has_shape("weight", weight, (input_dim, output_dim))
    return torch.embedding(weight, data.long().clamp(0, input_dim - 1), sparse=sparse_grad)


@operator("_contrib_SparseEmbedding", **_TABLE_RULES)
def sparse_embedding(
    data: Tensor,
    weight: Tensor,
    *,
    input_dim: int,
    output_dim: int,
    dtype: torch.dtype = torch.float32,
    sparse_grad: bool = False,
    deterministic: bool = False,
) -> Tensor:
    """`Embedding` with a gradient that is always row-sparse."""
    return embedding(data, weight, input_dim=input_dim, output_dim=output_dim, sparse_grad=True)
