"""What `mx.np` needs beyond numpy: the operators of neural networks, contexts, files and the switch."""

from mxops.gluon_compat._core.context import (
    Context,
    cpu,
    cpu_pinned,
    current_context,
    gpu,
    gpu_memory_info,
    num_gpus,
)
from mxops.gluon_compat._numpy import namespaces as _namespaces
from mxops.gluon_compat.ndarray import waitall
from mxops.gluon_compat.ndarray._numpy_array import ndarray as _ndarray
from mxops.gluon_compat.numpy_extension import image, random
from mxops.gluon_compat.numpy_extension._files import load, save
from mxops.gluon_compat.util import get_cuda_compute_capability, is_np_array, is_np_shape, reset_np, set_np

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "gpu_memory_info", "num_gpus"]
__all__ += ["get_cuda_compute_capability", "is_np_array", "is_np_shape", "reset_np", "set_np"]
__all__ += ["image", "load", "random", "save", "waitall"]
__getattr__ = _namespaces.fill(globals(), _namespaces.operators(_ndarray, _namespaces.EXTENSION))
