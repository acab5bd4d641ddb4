"""How `torch.onnx.export` comes to see an operator's formula in its place."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode

_Formula = Callable[..., Any]
_TRACER: Any = torch._C._parse_dispatch_key("Tracer")  # DispatchKey has no member for it
_library = torch.library.Library("mxops", "FRAGMENT")


def _while_decomposing(formula: _Formula, mode: Any, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if not torch.onnx.is_in_onnx_export():
        return mode.__torch_dispatch__(op, types, args, kwargs)
    with mode:
        return formula(*args, **kwargs)


def _while_tracing(formula: _Formula, usual: Any, keys: torch.DispatchKeySet, *args: Any) -> Any:
    return formula(*args) if torch.onnx.is_in_onnx_export() else usual.call_boxed(keys, *args)


def show_to_exporters(operator: Any, formula: _Formula) -> None:
    """The exporter decomposes a graph from torch.export, or with dynamo=False it traces.

    torch's global table of decompositions would reach the first too, but torch.compile also reads that.
    """
    torch.library.register_torch_dispatch(
        operator, FunctionalTensorMode, partial(_while_decomposing, formula), lib=_library
    )
    usual = torch.library.get_kernel(operator, _TRACER)
    _library.impl(operator, partial(_while_tracing, formula, usual), "Tracer", with_keyset=True)
