"""Convolution and pooling layers."""

from typing import Any

from mxops.gluon_compat._core.dtypes import numeric_types
from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat._operators.classic.convolution import weight_shape
from mxops.gluon_compat.gluon.block import HybridBlock
from mxops.gluon_compat.gluon.nn._pooling import (
    AvgPool1D,
    AvgPool2D,
    AvgPool3D,
    GlobalAvgPool1D,
    GlobalAvgPool2D,
    GlobalAvgPool3D,
    GlobalMaxPool1D,
    GlobalMaxPool2D,
    GlobalMaxPool3D,
    MaxPool1D,
    MaxPool2D,
    MaxPool3D,
)
from mxops.gluon_compat.gluon.nn._sizes import Sizes, check_layout, per_axis
from mxops.gluon_compat.gluon.nn.basic_layers import _Affine

__all__ = [
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalAvgPool3D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPool3D",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
    "ReflectionPad2D",
]


class _Conv(_Affine):
    """With `in_channels=0`, the first input decides the weight's shape."""

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Sizes,
        padding: Sizes,
        dilation: Sizes,
        groups: int,
        layout: str,
        in_channels: int = 0,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        op_name: str = "Convolution",
        adj: Sizes | None = None,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        self._channels, self._in_channels, self._op_name = channels, in_channels, op_name
        rank = len(kernel_size)
        self._kwargs: dict[str, Any] = {
            "kernel": kernel_size,
            "stride": per_axis(strides, rank),
            "dilate": per_axis(dilation, rank),
            "pad": per_axis(padding, rank),
            "num_filter": channels,
            "num_group": groups,
            "no_bias": not use_bias,
            "layout": layout,
        }
        if adj is not None:
            self._kwargs["adj"] = self.outpad = adj
        sizes = tuple(map(int, kernel_size))
        transposed = op_name == "Deconvolution"
        shape = weight_shape(
            int(in_channels), int(channels), int(groups), sizes, layout[-1] == "C", transposed
        )
        self._configure(shape, channels, weight_initializer, use_bias, bias_initializer, activation)

    def _alias(self) -> str:
        return "conv"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        result = getattr(F, self._op_name)(x, weight, bias, name="fwd", **self._kwargs)
        return result if self.act is None else self.act(result)

    def __repr__(self) -> str:
        settings, shape = self._kwargs, self.weight.shape
        parts = [
            f"{shape[1] or None} -> {shape[0]}",
            "kernel_size={kernel}, stride={stride}".format(**settings),
        ]
        for label, key, usual in (("padding", "pad", 0), ("dilation", "dilate", 1)):
            if settings[key] != (usual,) * len(settings[key]):
                parts.append(f"{label}={settings[key]}")
        if settings["num_group"] != 1:
            parts.append(f"groups={settings['num_group']}")
        if self.bias is None:
            parts.append("bias=False")
        if self.act is not None:
            parts.append(repr(self.act))
        return f"{type(self).__name__}({', '.join(parts)})"


def _checked_kernel(kernel_size: Sizes, layout: str, *layouts: str) -> Sizes:
    check_layout(layout, *layouts)
    return per_axis(kernel_size, len(layout) - 2, "kernel_size")


class Conv1D(_Conv):
    """Convolution over sequences."""

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        layout: str = "NCW",
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        window = _checked_kernel(kernel_size, layout, "NCW"), strides, padding, dilation
        weights = use_bias, weight_initializer, bias_initializer
        super().__init__(channels, *window, groups, layout, in_channels, activation, *weights, **kwargs)


class Conv2D(_Conv):
    """Convolution over images."""

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = (1, 1),
        padding: Sizes = (0, 0),
        dilation: Sizes = (1, 1),
        groups: int = 1,
        layout: str = "NCHW",
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        window = _checked_kernel(kernel_size, layout, "NCHW", "NHWC"), strides, padding, dilation
        weights = use_bias, weight_initializer, bias_initializer
        super().__init__(channels, *window, groups, layout, in_channels, activation, *weights, **kwargs)


class Conv3D(_Conv):
    """Convolution over volumes."""

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = (1, 1, 1),
        padding: Sizes = (0, 0, 0),
        dilation: Sizes = (1, 1, 1),
        groups: int = 1,
        layout: str = "NCDHW",
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        window = _checked_kernel(kernel_size, layout, "NCDHW", "NDHWC"), strides, padding, dilation
        weights = use_bias, weight_initializer, bias_initializer
        super().__init__(channels, *window, groups, layout, in_channels, activation, *weights, **kwargs)


class Conv1DTranspose(_Conv):
    """The transpose of `Conv1D`."""

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        layout: str = "NCW",
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        window = _checked_kernel(kernel_size, layout, "NCW"), strides, padding, dilation
        weights = use_bias, weight_initializer, bias_initializer
        kwargs |= {"op_name": "Deconvolution", "adj": per_axis(output_padding, 1, "output_padding")}
        super().__init__(channels, *window, groups, layout, in_channels, activation, *weights, **kwargs)


class Conv2DTranspose(_Conv):
    """The transpose of `Conv2D`."""

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = (1, 1),
        padding: Sizes = (0, 0),
        output_padding: Sizes = (0, 0),
        dilation: Sizes = (1, 1),
        groups: int = 1,
        layout: str = "NCHW",
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        window = _checked_kernel(kernel_size, layout, "NCHW", "NHWC"), strides, padding, dilation
        weights = use_bias, weight_initializer, bias_initializer
        kwargs |= {"op_name": "Deconvolution", "adj": per_axis(output_padding, 2, "output_padding")}
        super().__init__(channels, *window, groups, layout, in_channels, activation, *weights, **kwargs)


class Conv3DTranspose(_Conv):
    """The transpose of `Conv3D`."""

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = (1, 1, 1),
        padding: Sizes = (0, 0, 0),
        output_padding: Sizes = (0, 0, 0),
        dilation: Sizes = (1, 1, 1),
        groups: int = 1,
        layout: str = "NCDHW",
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        window = _checked_kernel(kernel_size, layout, "NCDHW", "NDHWC"), strides, padding, dilation
        weights = use_bias, weight_initializer, bias_initializer
        kwargs |= {"op_name": "Deconvolution", "adj": per_axis(output_padding, 3, "output_padding")}
        super().__init__(channels, *window, groups, layout, in_channels, activation, *weights, **kwargs)


class ReflectionPad2D(HybridBlock):
    """Pads images with their mirror image: by one number on all sides, or by a `pad_width` of eight."""

    def __init__(self, padding: Sizes = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        widths = (0,) * 4 + (padding,) * 4 if isinstance(padding, numeric_types) else padding
        self._padding = per_axis(widths, 8, "padding")

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.pad(x, mode="reflect", pad_width=self._padding)


_publish(__name__)
