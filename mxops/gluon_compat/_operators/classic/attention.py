"""The two products of multi-head attention, on projections of shape (time, batch, head * part * width).

The parts are the query, key and value for self-attention, and the key and value for a decoder's attention.
"""

from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.checks import floating, has_rank, same_dtype
from mxops.gluon_compat._operators.classic._product import matmul
from mxops.gluon_compat._operators.table import operator


def _parts(projections: Tensor, heads: int, count: int) -> tuple[Tensor, ...]:
    """Views of shape (batch * head, time, width)."""
    floating(projections)
    has_rank("projections", projections, 3)
    steps, batch, size = projections.shape
    if heads < 1 or size % (heads * count):
        raise MXNetError(f"expected a last axis with {count} equal parts for {heads} heads, got {size}")
    return projections.reshape(steps, batch * heads, count, -1).transpose(0, 1).unbind(2)


def _scores(queries: Tensor, keys: Tensor) -> Tensor:
    return matmul(queries * queries.shape[2] ** -0.5, keys.mT)


def _attend(attention: Tensor, values: Tensor, heads: int) -> Tensor:
    same_dtype(values, attention)
    return matmul(attention, values).transpose(0, 1).reshape(attention.shape[1], -1, heads * values.shape[2])


@operator("_contrib_interleaved_matmul_selfatt_qk")
def self_attention_scores(queries_keys_values: Tensor, *, heads: int) -> Tensor:
    """Scaled products of queries and keys, of shape (batch * head, time, time)."""
    return _scores(*_parts(queries_keys_values, heads, 3)[:2])


@operator("_contrib_interleaved_matmul_selfatt_valatt")
def self_attention_values(queries_keys_values: Tensor, attention: Tensor, *, heads: int) -> Tensor:
    return _attend(attention, _parts(queries_keys_values, heads, 3)[2], heads)


@operator("_contrib_interleaved_matmul_encdec_qk")
def decoder_attention_scores(queries: Tensor, keys_values: Tensor, *, heads: int) -> Tensor:
    same_dtype(queries, keys_values)
    return _scores(_parts(queries, heads, 1)[0], _parts(keys_values, heads, 2)[0])


@operator("_contrib_interleaved_matmul_encdec_valatt")
def decoder_attention_values(keys_values: Tensor, attention: Tensor, *, heads: int) -> Tensor:
    return _attend(attention, _parts(keys_values, heads, 2)[1], heads)
