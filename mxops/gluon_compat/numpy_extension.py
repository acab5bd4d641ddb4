"""`mx.npx` is not implemented. It has the contexts, and calling anything else in it says so."""

from typing import Any

from mxops.gluon_compat._core.context import cpu, current_context, gpu, num_gpus
from mxops.gluon_compat._core.paths import missing
from mxops.gluon_compat.util import _numpy_name

__all__ = ["cpu", "current_context", "gpu", "num_gpus"]

_NAMES = """
    Context activation arange_like batch_dot batch_flatten batch_norm cast constraint_check convolution
    cpu_pinned deconvolution dropout embedding erf erfinv fully_connected gamma gammaln gather_nd
    get_cuda_compute_capability gpu_memory_info image is_np_array is_np_shape layer_norm leaky_relu load
    log_softmax multibox_detection multibox_prior multibox_target nonzero one_hot pick pooling random relu
    reset_np reshape reshape_like rnn roi_pooling save sequence_mask set_np shape_array sigmoid slice
    smooth_l1 softmax topk waitall
"""


def __getattr__(name: str) -> Any:
    if name not in _NAMES.split():
        raise missing(__name__, name)
    return _numpy_name("npx", name)
