"""MXNet 1.9.1's interface on PyTorch. `install()` makes `import mxnet` give this package."""

import os

import torch

from mxops.gluon_compat._alias import install
from mxops.gluon_compat._lazy import submodules
from mxops.gluon_compat.base import MXNetError
from mxops.gluon_compat.context import Context, cpu, cpu_pinned, current_context, gpu, num_gpus

__version__ = "1.9.1"  # libraries test it, so it is the version of MXNet that this package stands for

# A forked child would wait forever for OpenMP's threads, which it does not have.
os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))

_SHORT_NAMES = {
    "img": "image",
    "init": "initializer",
    "kv": "kvstore",
    "mod": "module",
    "mon": "monitor",
    "nd": "ndarray",
    "np": "numpy",
    "npx": "numpy_extension",
    "rnd": "random",
    "sym": "symbol",
    "viz": "visualization",
}
_HOMES = {"AttrScope": "attribute"} | dict.fromkeys(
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
_HOMES |= {"from_torch": "_bridge.module_block", "to_torch": "_bridge.block_module"}

__all__ = ["Context", "MXNetError", "cpu", "cpu_pinned", "current_context", "gpu", "install", "num_gpus"]
__getattr__ = submodules(globals(), _SHORT_NAMES, _HOMES)
