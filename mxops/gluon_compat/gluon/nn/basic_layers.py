"""Containers, dense layers, embeddings, dropout and normalisation."""

from typing import Any

from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat.gluon.block import Block, HybridBlock
from mxops.gluon_compat.gluon.nn._containers import (
    HybridLambda,
    HybridSequential,
    Lambda,
    Sequential,
    _call_by_name,
)
from mxops.gluon_compat.gluon.nn._normalization import (
    BatchNorm,
    BatchNormReLU,
    GroupNorm,
    InstanceNorm,
    LayerNorm,
)
from mxops.gluon_compat.gluon.nn.activations import Activation

__all__ = [
    "BatchNorm",
    "BatchNormReLU",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GroupNorm",
    "HybridLambda",
    "HybridSequential",
    "InstanceNorm",
    "Lambda",
    "LayerNorm",
    "Sequential",
]


class _Affine(HybridBlock):
    """A layer with a weight, and perhaps a bias and an activation."""

    def _configure(
        self,
        shape: tuple[int, ...],
        outputs: int,
        weight_init: Any,
        use_bias: bool,
        bias_init: Any,
        activation: str | None,
        **options: Any,
    ) -> None:
        options["allow_deferred_init"] = True
        self.weight = self.params.get("weight", shape=shape, init=weight_init, **options)
        self.bias = self.params.get("bias", shape=(outputs,), init=bias_init, **options) if use_bias else None
        with self.name_scope():
            self.act = None if activation is None else Activation(activation, prefix=f"{activation}_")


class Dense(_Affine):
    """`activation(x @ weight.T + bias)`, over all axes but the first, or without `flatten` over the last.

    With `in_units=0`, the first input decides the weight's width.
    """

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._flatten, self._units, self._in_units = flatten, units, in_units
        self._configure(
            (units, in_units), units, weight_initializer, use_bias, bias_initializer, activation, dtype=dtype
        )

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        result = F.FullyConnected(
            x, weight, bias, no_bias=bias is None, num_hidden=self._units, flatten=self._flatten, name="fwd"
        )
        return result if self.act is None else self.act(result)

    def __repr__(self) -> str:
        units, in_units = self.weight.shape
        return f"{type(self).__name__}({in_units or None} -> {units}, {self.act or 'linear'})"


class Dropout(HybridBlock):
    """In training, zeroes a share `rate` of the input and scales up the rest, alike along `axes`."""

    def __init__(self, rate: float, axes: tuple[int, ...] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rate, self._axes = rate, axes

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if self._rate > 0:
            return F.Dropout(x, p=self._rate, axes=self._axes, cudnn_off=False, name="fwd")
        return F.identity(x)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p = {self._rate}, axes={self._axes})"


class _Table(Block):
    """A layer whose weight has a row for each index."""

    def _configure(
        self, rows: int, width: int, dtype: Any, init: Any, sparse_grad: bool, **options: Any
    ) -> None:
        self._kwargs = {"input_dim": rows, "output_dim": width, "dtype": dtype, "sparse_grad": sparse_grad}
        options["grad_stype"] = "row_sparse" if sparse_grad else "default"
        self.weight = self.params.get("weight", shape=(rows, width), init=init, dtype=dtype, **options)

    def __repr__(self) -> str:
        return "{}({input_dim} -> {output_dim}, {dtype})".format(type(self).__name__, **self._kwargs)


class Embedding(_Table, HybridBlock):
    """Looks up a learned vector for each index. With `sparse_grad`, the weight's gradient is row-sparse."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._configure(
            input_dim, output_dim, dtype, weight_initializer, sparse_grad, allow_deferred_init=True
        )

    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        return F.Embedding(x, weight, name="fwd", **self._kwargs)


class Flatten(HybridBlock):
    """Joins all axes but the first."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Flatten(x)

    def __repr__(self) -> str:
        return type(self).__name__


_publish(__name__, _call_by_name)
