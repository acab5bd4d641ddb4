"""Two pretend GPUs, whose tensors compute on the CPU and refuse what CUDA's refuse.

They take torch's one spare backend for good, so only a process of its own may call `plug_in`.
"""

import re
import types

import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from mxops.gluon_compat._core import context

KIND = "pretend"
_CPU = torch.device("cpu")


def _operators(names):
    return {getattr(torch.ops.aten, name) for name in names.split()}


_CROSS_DEVICES = _operators("copy_ _foreach_copy_")
_TAKE_CPU_INDICES = _operators("index index_put index_put_ _index_put_impl_")
_ASSERT_ON_DEVICE = _TAKE_CPU_INDICES | _operators(
    "index_select index_add index_add_ index_copy_ gather scatter scatter_ scatter_add scatter_add_ "
    "embedding take"
)
_FLOATS_ONLY = _operators(
    "mm addmm bmm baddbmm mv addmv dot convolution avg_pool2d avg_pool3d max_pool2d_with_indices "
    "max_pool3d_with_indices"
)
_library = torch.library.Library("aten", "IMPL")


class PretendTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return args[0].place if op is torch.ops.prim.device.default else _run(op, args, kwargs or {})

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {self.place} device type tensor to numpy")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.detach().cpu().tolist()


def _placed(values, device):
    with no_dispatch():
        tensor = torch.Tensor._make_subclass(
            PretendTensor, values, dispatch_device=True, device_for_backend_keys=device
        )
    tensor.place = torch.device(KIND, device.index or 0)
    tensor.sparse_values = None if values.layout == torch.strided else values
    return tensor


def _values(tensor):
    """A CPU tensor on the same memory."""
    if tensor.sparse_values is not None:
        return tensor.sparse_values
    with no_dispatch():
        values = torch.empty(0, dtype=tensor.dtype)
        values.set_(tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride())
    torch._C._set_conj(values, tensor.is_conj())
    torch._C._set_neg(values, tensor.is_neg())
    return values


# An operator's tensors are at most one list deep, and pytrees would double the time of a test.
def _mapped(change, value):
    if isinstance(value, list | tuple):
        return type(value)([change(item) if isinstance(item, torch.Tensor) else item for item in value])
    return change(value) if isinstance(value, torch.Tensor) else value


def _check(op, args, tensors):
    if op.overloadpacket in _CROSS_DEVICES:
        return
    if op.overloadpacket in _TAKE_CPU_INDICES and isinstance(args[0], PretendTensor):
        tensors = [t for t in tensors if all(t is not index for index in args[1])]
    # A number on the CPU may join in, unless it is what gets written.
    is_written = lambda tensor: op._schema.is_mutable and tensor is args[0]  # noqa: E731
    devices = {t.device for t in tensors if isinstance(t, PretendTensor) or t.dim() or is_written(t)}
    if len(devices) > 1:
        raise RuntimeError(f"{op} expected all tensors on one device, got {sorted(map(str, devices))}")
    if op.overloadpacket in _FLOATS_ONLY and not (args[0].is_floating_point() or args[0].is_complex()):
        raise NotImplementedError(f"{op} is not implemented for {args[0].dtype} on a GPU")


def _run(op, args, kwargs):
    originals, tensors = {}, []

    def unwrap(tensor):
        values = _values(tensor) if isinstance(tensor, PretendTensor) else tensor
        tensors.append(tensor)
        originals[id(values)] = tensor, values
        return values

    cpu_args = [_mapped(unwrap, value) for value in args]
    cpu_kwargs = {name: _mapped(unwrap, value) for name, value in kwargs.items()}
    _check(op, args, tensors)
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{op} expected a generator on the GPU")
    device = kwargs.get("device") or next(t.place for t in tensors if isinstance(t, PretendTensor))
    if kwargs.get("device"):
        cpu_kwargs["device"] = _CPU
    try:
        result = op(*cpu_args, **cpu_kwargs)
    except (IndexError, RuntimeError) as error:
        if op.overloadpacket in _ASSERT_ON_DEVICE and re.search("ind.*out of", str(error)):
            raise SystemError(f"{op} would end all work on the GPU with a device-side assert") from error
        raise

    def wrap(values):
        if not op._schema.is_mutable or id(values) not in originals:
            return _placed(values, device) if device.type == KIND else values
        tensor = originals[id(values)][0]
        is_dense_twin = tensor is not values and values.layout == torch.strided
        if is_dense_twin and not values.is_set_to(_values(tensor)):  # resized, or given other strides
            with no_dispatch():
                tensor.data = _placed(values, tensor.place)
        return tensor

    return _mapped(wrap, result)


def _allocating(allocate):
    def kernel(*sizes, device, **options):
        return _placed(allocate(*sizes, device=_CPU, **options), device)

    return kernel


def _lstm_cell(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    gates = sum(term for term in (input_gates, hidden_gates, input_bias, hidden_bias) if term is not None)
    entry, forget, candidate, exit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + entry.sigmoid() * candidate.tanh()
    return exit.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(input_gates, hidden_gates, hidden, input_bias=None, hidden_bias=None):
    inputs = (input_gates if input_bias is None else input_gates + input_bias).chunk(3, 1)
    hiddens = (hidden_gates if hidden_bias is None else hidden_gates + hidden_bias).chunk(3, 1)
    reset, update = (inputs[0] + hiddens[0]).sigmoid(), (inputs[1] + hiddens[1]).sigmoid()
    return (inputs[2] + reset * hiddens[2]).tanh().lerp(hidden, update), hidden_gates


def plug_in():
    """From now on `mx.gpu(0)` and `mx.gpu(1)` are pretend."""
    module = types.SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: True,
        current_device=lambda: 0,
        device_count=lambda: 2,
        _is_in_bad_fork=lambda: False,
        manual_seed_all=lambda seed: None,
    )
    _setup_privateuseone_for_python_backend(KIND, module)
    for name in "empty.memory_format", "empty_strided", "tril_indices", "triu_indices":
        _library.impl(name, _allocating(getattr(torch, name.partition(".")[0])), "PrivateUse1")
    # Off the CPU, torch's recurrent layers call fused cells that the CPU lacks.
    _library.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradPrivateUse1")
    _library.impl("_thnn_fused_gru_cell", _gru_cell, "AutogradPrivateUse1")
    torch._C._set_only_lift_cpu_tensors(True)  # or torch.tensor would copy with the subclass turned off
    torch.autograd.set_multithreading_enabled(False)
    context._GPU_TYPE = KIND
