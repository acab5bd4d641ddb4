"""The base classes of layers and models."""

from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat.gluon.block._block import Block
from mxops.gluon_compat.gluon.block._hybrid import HybridBlock
from mxops.gluon_compat.gluon.block._nesting import _flatten, _regroup  # noqa: F401
from mxops.gluon_compat.gluon.block._scope import _BlockScope
from mxops.gluon_compat.gluon.block._symbol_block import SymbolBlock
from mxops.gluon_compat.gluon.parameter import (  # noqa: F401
    DeferredInitializationError,
    Parameter,
    ParameterDict,
)
from mxops.gluon_compat.gluon.utils import HookHandle, _indent  # noqa: F401

__all__ = ["Block", "HybridBlock", "SymbolBlock"]
_publish(__name__, _BlockScope)
