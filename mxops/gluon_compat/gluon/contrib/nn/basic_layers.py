"""Parallel branches, sparse embeddings and sub-pixel upsampling."""

import math
from typing import Any

from mxops.gluon_compat import ndarray
from mxops.gluon_compat._core.context import num_gpus
from mxops.gluon_compat.gluon.block import HybridBlock
from mxops.gluon_compat.gluon.nn._containers import _Stack
from mxops.gluon_compat.gluon.nn._sizes import Sizes, per_axis
from mxops.gluon_compat.gluon.nn.basic_layers import BatchNorm, HybridSequential, Sequential, _Table

__all__ = [
    "Concurrent",
    "HybridConcurrent",
    "Identity",
    "PixelShuffle1D",
    "PixelShuffle2D",
    "PixelShuffle3D",
    "SparseEmbedding",
    "SyncBatchNorm",
]


class _Branches(_Stack):
    def __init__(self, axis: int = -1, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix=prefix, params=params)
        self.axis = axis

    def __getitem__(self, key: int | slice) -> Any:
        chosen = super().__getitem__(key)
        if isinstance(key, slice):
            chosen.axis = self.axis
        return chosen


class Concurrent(_Branches, Sequential):
    """Gives every added block the same input, and joins their results along `axis`."""

    def forward(self, x: Any) -> Any:
        return ndarray.concat(*[block(x) for block in self._children.values()], dim=self.axis)


class HybridConcurrent(_Branches, HybridSequential):
    """A `Concurrent` of HybridBlocks, which hybridizes into one graph."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.concat(*[block(x) for block in self._children.values()], dim=self.axis)


class Identity(HybridBlock):
    """Returns its input: the skip connection among the branches of a `HybridConcurrent`."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x


class SparseEmbedding(_Table):
    """An embedding whose weight is row-sparse too. It needs a Trainer, from which it fetches its rows."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._configure(input_dim, output_dim, dtype, weight_initializer, True, stype="row_sparse")

    def forward(self, x: Any) -> Any:
        return ndarray.Embedding(x, self.weight.row_sparse_data(x), **self._kwargs)


class SyncBatchNorm(BatchNorm):
    """`BatchNorm` on axis 1. It predicts with any `num_devices`, but trains only with one."""

    def __init__(
        self,
        in_channels: int = 0,
        num_devices: int | None = None,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        inits = beta_initializer, gamma_initializer, running_mean_initializer, running_variance_initializer
        super().__init__(1, momentum, epsilon, center, scale, use_global_stats, *inits, in_channels, **kwargs)
        del self._kwargs["axis"]
        self._kwargs |= {
            "ndev": self._get_num_devices() if num_devices is None else num_devices,
            "key": self.prefix,
        }

    def _get_num_devices(self) -> int:
        return max(num_gpus(), 1)

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        return F.contrib.SyncBatchNorm(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)


# In the shapes below, 0 keeps an axis, -3 joins two, and -4 splits one into the next two numbers.


class PixelShuffle1D(HybridBlock):
    """Turns (N, C * factor, W) into (N, C, W * factor)."""

    def __init__(self, factor: int) -> None:
        super().__init__()
        self._factor = int(factor)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        split = F.reshape(x, (0, -4, -1, self._factor, 0))
        return F.reshape(F.transpose(split, (0, 1, 3, 2)), (0, 0, -3))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._factor})"


class _PixelShuffle(HybridBlock):
    def __init__(self, factor: Sizes, rank: int) -> None:
        super().__init__()
        self._factors = tuple(map(int, per_axis(factor, rank, "factor")))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._factors})"


class PixelShuffle2D(_PixelShuffle):
    """Turns (N, C * f1 * f2, H, W) into (N, C, H * f1, W * f2)."""

    def __init__(self, factor: Sizes) -> None:
        super().__init__(factor, 2)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        blocks = F.reshape(x, (0, -4, -1, math.prod(self._factors), 0, 0))
        split = F.reshape(blocks, (0, 0, -4, *self._factors, 0, 0))
        return F.reshape(F.transpose(split, (0, 1, 4, 2, 5, 3)), (0, 0, -3, -3))


class PixelShuffle3D(_PixelShuffle):
    """Turns (N, C * f1 * f2 * f3, D, H, W) into (N, C, D * f1, H * f2, W * f3)."""

    def __init__(self, factor: Sizes) -> None:
        super().__init__(factor, 3)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        # One factor at a time, since MXNet, which may run the exported graph, transposes at most six axes.
        for axis in (2, 1, 0):
            order = [0, 1, 3, 4, 5]
            order.insert(3 + axis, 2)
            split = F.reshape(x, (0, -4, -1, self._factors[axis], 0, 0, 0))
            x = F.reshape(F.transpose(split, tuple(order)), (0,) * (2 + axis) + (-3,) + (0,) * (2 - axis))
        return x
