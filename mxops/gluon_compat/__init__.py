"""MXNet 1.9.1's interface on PyTorch. `install()` makes `import mxnet` give this package."""

import os
from typing import TYPE_CHECKING

import torch

from mxops.gluon_compat._core import paths as _paths
from mxops.gluon_compat._tools import alias as _alias
from mxops.gluon_compat._tools.alias import install
from mxops.gluon_compat.libinfo import __version__ as __version__

if TYPE_CHECKING:
    from mxops.gluon_compat.base import MXNetError
    from mxops.gluon_compat.context import Context, cpu, cpu_pinned, current_context, gpu, num_gpus

# A forked child would wait forever for OpenMP's threads, which it does not have.
os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))

_alias.keep_old_names()

_HOMES = {"AttrScope": "attribute", "MXNetError": "base"}
_HOMES |= dict.fromkeys(["Context", "cpu", "cpu_pinned", "current_context", "gpu", "num_gpus"], "context")
_HOMES |= dict.fromkeys(
    [
        "is_np_array",
        "is_np_shape",
        "np_shape",
        "np_array",
        "set_np_shape",
        "use_np",
        "use_np_array",
        "use_np_shape",
    ],
    "util",
)
# With the classes that their pickles name.
_HOMES |= dict.fromkeys(["to_torch", "BlockModule", "Lent", "Link"], "_bridge.block_module")
_HOMES |= dict.fromkeys(["from_torch", "TorchBlock", "_Call", "_SharedParameter"], "_bridge.module_block")
_HOMES |= dict.fromkeys(["_Layer", "_Child"], "_bridge.children") | {"to_source": "_export.source.live"}

__all__ = ["Context", "MXNetError", "cpu", "cpu_pinned", "current_context", "gpu", "install", "num_gpus"]
__getattr__ = _paths.submodules(globals(), _paths.SHORT_NAMES, _HOMES)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
