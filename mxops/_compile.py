"""`torch.compile(backend="mxops")`. torch finds it through the package's entry point.

mxops's operators go in as decompositions, so they also reach calls inside attention and other composites.
Broadcasting is left to Inductor, which fuses it with its neighbours.
"""

from collections.abc import Callable, Sequence
from functools import partialmethod
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch._guards import tracing
from torch._inductor import list_mode_options
from torch._inductor.compile_fx import compile_fx
from torch._inductor.decomposition import select_decomp_table
from torch.multiprocessing.reductions import StorageWeakRef

from mxops._build import build_key
from mxops._fusion.fuse import fuse
from mxops._fusion.layouts import restore_layouts
from mxops._fusion.nodes import Uncapturable
from mxops._fusion.tracing import fakes_of, trace
from mxops.ops._registration import KERNEL_FLOATS, native, ops

_aten = torch.ops.aten
_Decomposition = Callable[..., Any]


class _Traced:
    """Stand-ins in a form that can be traced, each under the name of the kernel that it replaces."""

    def __init__(self) -> None:
        self._draws: dict[StorageWeakRef, tuple[Tensor, float]] = {}

    def _softmax(self, x: Tensor, dim: int, to_float: bool) -> Tensor:
        return NotImplemented if to_float else ops.fast_softmax(x, dim)

    def _log_softmax(self, x: Tensor, dim: int, to_float: bool) -> Tensor:
        return NotImplemented if to_float else ops.fast_log_softmax(x, dim)

    def _softmax_backward_data(
        self, grad: Tensor, y: Tensor, dim: int, dtype: torch.dtype, log: bool = False
    ) -> Tensor:
        if not grad.dtype == y.dtype == dtype:
            return NotImplemented
        return ops._softmax_backward(grad, y, dim, 1.0, None, log)

    _log_softmax_backward_data = partialmethod(_softmax_backward_data, log=True)
    topk = staticmethod(ops.topk)

    def dropout(self, x: Tensor, p: float, training: bool | None) -> tuple[Tensor, Tensor]:
        """Backward draws the mask again from its seed, so the mask is dead code unless the model uses it."""
        if training is False or not 0 < p < 1:
            return NotImplemented
        seed = torch.randint(2**63 - 1, (), device=x.device)
        mask = ops._seeded_dropout(torch.ones_like(x), seed, p, []) != 0
        self._draws[StorageWeakRef(mask.untyped_storage())] = seed, p
        return ops._seeded_dropout(x, seed, p, []), mask

    def dropout_backward(self, grad: Tensor, mask: Tensor, scale: float) -> Tensor:
        seed, p = self._draws.get(StorageWeakRef(mask.untyped_storage()), (None, 0.0))
        if seed is None or scale != 1 / (1 - p):
            return NotImplemented
        return ops._seeded_dropout(grad, seed, p, [])

    def of(self, kernel: str) -> dict[Any, _Decomposition]:
        if kernel == "dropout":  # which tracing has already turned into these two
            return {
                _aten.native_dropout.default: self.dropout,
                _aten.native_dropout_backward.default: self.dropout_backward,
            }
        return {getattr(_aten, kernel).default: getattr(self, kernel)} if hasattr(self, kernel) else {}


def _before(ours: _Decomposition, inductors: _Decomposition | None) -> _Decomposition:
    def decompose(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        served = x.device.type == "cpu" and x.dtype in KERNEL_FLOATS and x.dim() > 0
        result = ours(x, *args, **kwargs) if served else NotImplemented
        return inductors(x, *args, **kwargs) if result is NotImplemented and inductors else result

    return decompose


class _Decompositions(dict[Any, _Decomposition]):
    def __init__(self) -> None:
        super().__init__(select_decomp_table())
        traced = _Traced()
        for kernel, _ in chain.from_iterable(native.stand_ins().values()):
            self.update({op: _before(ours, self.get(op)) for op, ours in traced.of(kernel).items()})

    def __reduce__(self) -> tuple[Any, ...]:
        """The cache pickles the table, and gives up on closures."""
        return _Decompositions, ()


def _fused(graph: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """For inference on the CPU, the graph with hybridize's patterns. Any other stays as it is."""
    if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
        return graph
    try:
        with tracing(None):  # whose fake mode is not that of the graph's own examples
            fused = trace(graph.forward, fakes_of(graph))
            fuse(fused.graph)
            restore_layouts(fused.graph)
    except Uncapturable:
        return graph
    if not any(str(node.target).startswith("mxops.") for node in fused.graph.nodes):
        return graph
    fused.recompile()
    return fused


def backend(
    graph: torch.fx.GraphModule,
    inputs: Sequence[Any],
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    settings = list_mode_options(mode or "default") | (options or {})
    # The caches ignore decompositions, and would mix our graphs up with plain Inductor's.
    tag = f"{torch.compiler.config.cache_key_tag} mxops {build_key()['sources']}"
    with torch.compiler.config.patch(cache_key_tag=tag):  # type: ignore[attr-defined]
        return compile_fx(_fused(graph), inputs, config_patches=settings, decompositions=_Decompositions())
