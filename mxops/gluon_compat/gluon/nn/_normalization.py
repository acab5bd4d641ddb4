"""Normalisation layers."""

from typing import Any

import torch

from mxops.gluon_compat._core.dtypes import torch_dtype
from mxops.gluon_compat.gluon.block import HybridBlock
from mxops.gluon_compat.gluon.parameter import Parameter


def _vector(layer: HybridBlock, name: str, size: int, init: Any, learned: bool, **options: Any) -> Parameter:
    grad_req = "write" if learned else "null"
    return layer.params.get(
        name, grad_req=grad_req, shape=(size,), init=init, allow_deferred_init=True, **options
    )


def _describe(layer: HybridBlock, settings: dict[str, Any], **more: Any) -> str:
    listed = ", ".join(f"{key}={value!r}" for key, value in (settings | more).items())
    return f"{type(layer).__name__}({listed})"


class _BatchNorm(HybridBlock):
    fuse_relu = False

    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs: dict[str, Any] = {
            "axis": axis,
            "eps": epsilon,
            "momentum": momentum,
            "fix_gamma": not scale,
            "use_global_stats": use_global_stats,
        }
        if in_channels:
            self.in_channels = in_channels

        def vector(name: str, init: Any, learned: bool) -> Parameter:
            return _vector(self, name, in_channels, init, learned, differentiable=learned)

        self.gamma = vector("gamma", gamma_initializer, scale)
        self.beta = vector("beta", beta_initializer, center)
        self.running_mean = vector("running_mean", running_mean_initializer, False)
        self.running_var = vector("running_var", running_variance_initializer, False)

    def cast(self, dtype: Any) -> None:
        """For float16 and bfloat16 data, the parameters and statistics stay in float32."""
        super().cast("float32" if torch_dtype(dtype) in (torch.float16, torch.bfloat16) else dtype)

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        normalise = F.contrib.BatchNormWithReLU if self.fuse_relu else F.BatchNorm
        return normalise(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)

    def __repr__(self) -> str:
        return _describe(self, self._kwargs, in_channels=self.gamma.shape[0] or None)


class BatchNorm(_BatchNorm):
    """Normalises each channel over the batch while training, and by running statistics otherwise.

    Each forward pass in training keeps `momentum` of those statistics and takes the rest from the batch.
    """


class BatchNormReLU(_BatchNorm):
    """`BatchNorm`, then a ReLU."""

    fuse_relu = True


class _SampleNorm(HybridBlock):
    """What the layers that normalise within one sample share. `settings` has eps, center and scale."""

    def _configure(self, settings: dict[str, Any], size: int, gamma_init: Any, beta_init: Any) -> None:
        self._kwargs = settings
        self._epsilon, self._center, self._scale = settings["eps"], settings["center"], settings["scale"]
        self.gamma = _vector(self, "gamma", size, gamma_init, self._scale)
        self.beta = _vector(self, "beta", size, beta_init, self._center)

    def __repr__(self) -> str:
        return _describe(self, self._kwargs, in_channels=self.gamma.shape[0])


class InstanceNorm(_SampleNorm):
    """Normalises each channel of each sample. The channels are on `axis`."""

    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._axis = axis
        settings = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._configure(settings, in_channels, gamma_initializer, beta_initializer)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        def swapped(value: Any) -> Any:
            return value if self._axis == 1 else value.swapaxes(1, self._axis)

        return swapped(F.InstanceNorm(swapped(x), gamma, beta, eps=self._epsilon, name="fwd"))


class LayerNorm(_SampleNorm):
    """Normalises along `axis`."""

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._axis = axis
        settings = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._configure(settings, in_channels, gamma_initializer, beta_initializer)

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.LayerNorm(data, gamma, beta, axis=self._axis, eps=self._epsilon)


class GroupNorm(_SampleNorm):
    """Normalises groups of channels, with one scale and one shift for each group."""

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._num_groups = num_groups
        settings = {"eps": epsilon, "num_groups": num_groups, "center": center, "scale": scale}
        self._configure(settings, num_groups, gamma_initializer, beta_initializer)

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.GroupNorm(data, gamma, beta, num_groups=self._num_groups, eps=self._epsilon)

    def __repr__(self) -> str:
        return _describe(self, self._kwargs)
