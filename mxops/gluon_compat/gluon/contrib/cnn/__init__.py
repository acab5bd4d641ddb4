"""Deformable convolution layers."""

from mxops.gluon_compat.gluon.contrib.cnn import conv_layers
from mxops.gluon_compat.gluon.contrib.cnn.conv_layers import (
    DeformableConvolution,
    ModulatedDeformableConvolution,
)

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution", "conv_layers"]
