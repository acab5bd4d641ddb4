"""Neural-network layers."""

from mxops.gluon_compat.gluon.block import Block, HybridBlock, SymbolBlock
from mxops.gluon_compat.gluon.nn import activations, basic_layers, conv_layers
from mxops.gluon_compat.gluon.nn.activations import *  # noqa: F403
from mxops.gluon_compat.gluon.nn.basic_layers import *  # noqa: F403
from mxops.gluon_compat.gluon.nn.conv_layers import *  # noqa: F403

__all__ = ["Block", "HybridBlock", "SymbolBlock"]
__all__ += activations.__all__
__all__ += basic_layers.__all__
__all__ += conv_layers.__all__
