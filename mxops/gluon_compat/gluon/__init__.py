"""Gluon: models as blocks that own their parameters."""

from mxops.gluon_compat._core.paths import submodules
from mxops.gluon_compat.gluon.block import Block, HybridBlock, SymbolBlock
from mxops.gluon_compat.gluon.parameter import (
    Constant,
    DeferredInitializationError,
    Parameter,
    ParameterDict,
    tensor_types,
)

__all__ = [
    "Block",
    "Constant",
    "DeferredInitializationError",
    "HybridBlock",
    "Parameter",
    "ParameterDict",
    "SymbolBlock",
    "Trainer",
    "block",
    "contrib",
    "data",
    "loss",
    "model_zoo",
    "nn",
    "parameter",
    "rnn",
    "tensor_types",
    "trainer",
    "utils",
]
__getattr__ = submodules(globals(), homes={"Trainer": "trainer"})
