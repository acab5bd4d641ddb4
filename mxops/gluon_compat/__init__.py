"""MXNet 1.9.1's interface on PyTorch. `install()` makes `import mxnet` give this package."""

from mxops.gluon_compat._alias import install
from mxops.gluon_compat._lazy import submodules
from mxops.gluon_compat.base import MXNetError
from mxops.gluon_compat.context import Context, cpu, cpu_pinned, current_context, gpu, num_gpus

__version__ = "1.9.1"  # libraries test it, so it is the version of MXNet that this package stands for

_SHORT_NAMES = {
    "img": "image",
    "init": "initializer",
    "kv": "kvstore",
    "mod": "module",
    "nd": "ndarray",
    "np": "numpy",
    "npx": "numpy_extension",
    "rnd": "random",
    "sym": "symbol",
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

__all__ = ["Context", "MXNetError", "cpu", "cpu_pinned", "current_context", "gpu", "install", "num_gpus"]
__getattr__ = submodules(globals(), _SHORT_NAMES, _HOMES)
