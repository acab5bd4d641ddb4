"""`torch.compile(backend="mxops")`. torch finds it through the package's entry point.

mxops's operators go in as decompositions, so they also reach calls inside attention and other composites.
Broadcasting is left to Inductor, which fuses it with its neighbours.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch import config as aot_config
from torch._inductor import list_mode_options
from torch._inductor.compile_fx import compile_fx
from torch._inductor.decomposition import select_decomp_table
from torch.multiprocessing.reductions import StorageWeakRef

from mxops.ops._registration import KERNEL_FLOATS, ops

_aten = torch.ops.aten
_Decomposition = Callable[..., Any]


def _softmax(op: _Decomposition) -> _Decomposition:
    return lambda x, dim, to_float: NotImplemented if to_float else op(x, dim)


def _softmax_backward(log: bool) -> _Decomposition:
    def backward(grad: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
        if not grad.dtype == y.dtype == dtype:
            return NotImplemented
        return ops._softmax_backward(grad, y, dim, 1.0, None, log)

    return backward


class _Dropout:
    """Backward draws the mask again from its seed, so the mask is dead code unless the model uses it."""

    def __init__(self) -> None:
        self._draws: dict[StorageWeakRef, tuple[Tensor, float]] = {}

    def forward(self, x: Tensor, p: float, training: bool | None) -> tuple[Tensor, Tensor]:
        if training is False or not 0 < p < 1:
            return NotImplemented
        seed = torch.randint(2**63 - 1, (), device=x.device)
        mask = ops._seeded_dropout(torch.ones_like(x), seed, p, []) != 0
        self._draws[StorageWeakRef(mask.untyped_storage())] = seed, p
        return ops._seeded_dropout(x, seed, p, []), mask

    def backward(self, grad: Tensor, mask: Tensor, scale: float) -> Tensor:
        seed, p = self._draws.get(StorageWeakRef(mask.untyped_storage()), (None, 0.0))
        if seed is None or scale != 1 / (1 - p):
            return NotImplemented
        return ops._seeded_dropout(grad, seed, p, [])


def _before(ours: _Decomposition, inductors: _Decomposition | None) -> _Decomposition:
    def decompose(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        served = x.device.type == "cpu" and x.dtype in KERNEL_FLOATS and x.dim() > 0
        result = ours(x, *args, **kwargs) if served else NotImplemented
        return inductors(x, *args, **kwargs) if result is NotImplemented and inductors else result

    return decompose


def backend(
    graph: torch.fx.GraphModule,
    inputs: Sequence[Any],
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    dropout, table = _Dropout(), dict(select_decomp_table())
    substitutes: dict[Any, _Decomposition] = {
        _aten._softmax.default: _softmax(ops.fast_softmax),
        _aten._log_softmax.default: _softmax(ops.fast_log_softmax),
        _aten._softmax_backward_data.default: _softmax_backward(log=False),
        _aten._log_softmax_backward_data.default: _softmax_backward(log=True),
        _aten.native_dropout.default: dropout.forward,
        _aten.native_dropout_backward.default: dropout.backward,
        _aten.topk.default: ops.topk,
    }
    for op, ours in substitutes.items():
        table[op] = _before(ours, table.get(op))
    settings = list_mode_options(mode or "default") | (options or {})
    # That cache ignores decompositions, and would mix our graphs up with plain Inductor's.
    with aot_config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False):
        return compile_fx(graph, inputs, config_patches=settings, decompositions=table)
