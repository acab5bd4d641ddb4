"""Convolutions that learn, with a second convolution, where to put their taps."""

import math
from typing import Any, ClassVar

from mxops.gluon_compat.gluon.block import HybridBlock
from mxops.gluon_compat.gluon.nn import Activation
from mxops.gluon_compat.gluon.nn._sizes import Sizes, check_layout, per_axis

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution"]


class _Deformable(HybridBlock):
    deformable_conv_weight: Any
    _usual_op_name: ClassVar[str]
    _channels_per_tap: ClassVar[int]
    _parameter_order: ClassVar[tuple[str, str]]

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes = (1, 1),
        strides: Sizes = (1, 1),
        padding: Sizes = (0, 0),
        dilation: Sizes = (1, 1),
        groups: int = 1,
        num_deformable_group: int = 1,
        layout: str = "NCHW",
        use_bias: bool = True,
        in_channels: int = 0,
        activation: str | None = None,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        offset_weight_initializer: Any = "zeros",
        offset_bias_initializer: Any = "zeros",
        offset_use_bias: bool = True,
        op_name: str | None = None,
        adj: Sizes | None = None,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix=prefix, params=params)
        check_layout(layout, "NCHW")
        if adj is not None:
            raise NotImplementedError(f"{type(self).__name__} with adj")
        self._channels, self._in_channels, self._op_name = (
            channels,
            in_channels,
            op_name or self._usual_op_name,
        )
        kernel: Any = per_axis(kernel_size, 2)
        taps = math.prod(kernel) * num_deformable_group
        self.offset_split_index = 2 * taps
        window = {
            "kernel": kernel,
            "stride": per_axis(strides, 2),
            "dilate": per_axis(dilation, 2),
            "pad": per_axis(padding, 2),
            "num_group": groups,
            "layout": layout,
        }
        offsets = self._channels_per_tap * taps
        self._kwargs_offset = window | {"num_filter": offsets, "no_bias": not offset_use_bias}
        self._kwargs_deformable_conv = window | {
            "num_filter": channels,
            "num_deformable_group": num_deformable_group,
            "no_bias": not use_bias,
        }
        parts = {
            "offset": (offsets, offset_weight_initializer, offset_use_bias, offset_bias_initializer),
            "deformable_conv": (channels, weight_initializer, use_bias, bias_initializer),
        }
        with self.name_scope():
            for part in self._parameter_order:
                filters, weight_init, has_bias, bias_init = parts[part]
                depth = in_channels // groups if part == "offset" else 0  # MXNet defers the other
                self._add_parameter(f"{part}_weight", (filters, depth, *kernel), weight_init)
                self._add_parameter(f"{part}_bias", (filters,) if has_bias else None, bias_init)
            self.act = Activation(activation, prefix=f"{activation}_") if activation else None

    def _add_parameter(self, name: str, shape: tuple[int, ...] | None, init: Any) -> None:
        setattr(self, name, shape and self.params.get(name, shape=shape, init=init, allow_deferred_init=True))

    def _deformation(self, F: Any, predicted: Any) -> list[Any]:
        return [predicted]

    def hybrid_forward(
        self,
        F: Any,
        x: Any,
        offset_weight: Any,
        deformable_conv_weight: Any,
        offset_bias: Any = None,
        deformable_conv_bias: Any = None,
    ) -> Any:
        predicted = F.Convolution(x, offset_weight, offset_bias, **self._kwargs_offset)
        inputs = x, *self._deformation(F, predicted), deformable_conv_weight, deformable_conv_bias
        result = getattr(F.contrib, self._op_name)(*inputs, name="fwd", **self._kwargs_deformable_conv)
        return result if self.act is None else self.act(result)


class DeformableConvolution(_Deformable):
    """A 2-D convolution whose taps move by offsets that it computes from the input."""

    _usual_op_name = "DeformableConvolution"
    _channels_per_tap = 2
    _parameter_order = ("offset", "deformable_conv")

    def _alias(self) -> str:
        return "deformable_conv"

    def __repr__(self) -> str:
        settings, (filters, channels, *_) = self._kwargs_deformable_conv, self.deformable_conv_weight.shape
        shown = {
            f"{channels or None} -> {filters}, kernel_size={settings['kernel']}": True,
            f"stride={settings['stride']}": True,
            f"padding={settings['pad']}": settings["pad"] != (0, 0),
            f"dilation={settings['dilate']}": settings["dilate"] != (1, 1),
            f"groups={settings['num_group']}": settings["num_group"] != 1,
            "bias=False": settings["no_bias"],
            repr(self.act): self.act is not None,
        }
        return f"{type(self).__name__}({', '.join(text for text, applies in shown.items() if applies)})"


class ModulatedDeformableConvolution(_Deformable):
    """A deformable convolution that also scales each tap, by a factor between 0 and 2."""

    _usual_op_name = "ModulatedDeformableConvolution"
    _channels_per_tap = 3
    _parameter_order = ("deformable_conv", "offset")

    def _alias(self) -> str:
        return "modulated_deformable_conv"

    def _deformation(self, F: Any, predicted: Any) -> list[Any]:
        offset = F.slice_axis(predicted, axis=1, begin=0, end=self.offset_split_index)
        mask = F.slice_axis(predicted, axis=1, begin=self.offset_split_index, end=None)
        return [offset, F.sigmoid(mask) * 2]
