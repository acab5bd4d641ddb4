"""What a quantized layer's `.weight` gives: a tensor for reading, with no floats behind it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from mxops._quantize.matrix import QuantizedMatrix
from mxops.ops import quantized

_aten = torch.ops.aten
_ESCAPES = ("numpy", "__array__", "tolist", "__deepcopy__", "__reduce_ex__", "__dlpack__", "__repr__")
_READ_ONLY = "mxops: a quantized weight cannot be changed. Change the float model, and then quantize it"


class _Part(NamedTuple):
    """Adjacent rows of a matrix, which the kernel can multiply by as they lie."""

    matrix: QuantizedMatrix
    first: int
    rows: int
    is_transposed: bool

    def linear(self, x: Tensor, bias: Tensor | None) -> Tensor:
        panels = slice(self.first // 16, -(-(self.first + self.rows) // 16))
        codes, scales = self.matrix.codes[panels], self.matrix.scales[panels]
        return quantized.linear(x, codes, scales, self.matrix.profile, self.rows, self.matrix.columns, bias)


class QuantizedWeight(Tensor):
    """Products with it go to the kernel. Other operators get its values, which are made anew for each."""

    values_now: Callable[[], Tensor]
    part: _Part | None

    def __new__(
        cls, like: Tensor, device: torch.device, values: Callable[[], Tensor], part: _Part | None
    ) -> "QuantizedWeight":
        with torch.inference_mode(False):  # a view of it may be made in either mode
            weight = Tensor._make_wrapper_subclass(
                cls, like.shape, like.stride(), dtype=like.dtype, device=device
            )
        weight.values_now, weight.part = values, part
        return weight

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if args and isinstance(args[0], cls):
            if name == "__set__" or (name == "requires_grad_" and all([*args[1:], *kwargs.values()])):
                raise RuntimeError(_READ_ONLY)
            if name in _ESCAPES:
                return func(args[0].values_now(), *args[1:], **kwargs)
            if name == "data_ptr":  # C++ would read floats there
                raise RuntimeError("mxops: a quantized weight has no floats in memory; clone() makes them")
        if func is F.linear and not kwargs and (result := _product(*args)) is not None:
            return result
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        for place, parameter in enumerate(func._schema.arguments):
            argument = args[place] if place < len(args) else kwargs.get(parameter.name)
            if parameter.is_write and any(isinstance(leaf, cls) for leaf in tree_leaves(argument)):
                raise RuntimeError(_READ_ONLY)
        result = None
        if func is _aten.linear.default:
            result = _product(*args)
        elif func in (_aten.mm.default, _aten.bmm.default):
            result = _product(args[0], args[1], is_transposed=True)
        elif func is _aten.addmm.default and not kwargs:
            result = _product(args[1], args[2], args[0], is_transposed=True)
        elif func.is_view and isinstance(args[0], cls):
            result = _views(func, args, kwargs)
        return _on_values(func, args, kwargs) if result is None else result


def weight_of(matrix: QuantizedMatrix, is_transposed: bool) -> Tensor:
    def values() -> Tensor:
        return matrix.values().t() if is_transposed else matrix.values()

    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return values()
    like = torch.empty(matrix.rows, matrix.columns, dtype=matrix.dtype, device="meta")
    part = _Part(matrix, 0, matrix.rows, is_transposed)
    weight = QuantizedWeight(like.t() if is_transposed else like, matrix.codes.device, values, part)
    weight._is_param = True  # so that `get_parameter` finds it
    return weight


def _on_values(func: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = tree_map_only(QuantizedWeight, lambda weight: weight.values_now(), (args, kwargs))
    return func(*args, **kwargs)


def _product(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, is_transposed: bool = False
) -> Tensor | None:
    part = weight.part if isinstance(weight, QuantizedWeight) else None
    if part is None or part.is_transposed != is_transposed or isinstance(x, QuantizedWeight):
        return None
    if weight.dim() == 3 and (not is_transposed or len(x) != len(weight)):
        return None
    return part.linear(x, bias) if bias is None or bias.shape == (part.rows,) else None


def _views(func: Any, args: Any, kwargs: Any) -> Any:
    """They stay read-only, or a write to one would be lost in silence."""
    weight, part = args[0], args[0].part
    like = torch.empty_strided(weight.shape, weight.stride(), dtype=weight.dtype, device="meta")
    if func.overloadpacket is _aten.to or not _are_views(views := func(like, *args[1:], **kwargs), like):
        return None

    def wrapped(view: Tensor, number: int | None) -> QuantizedWeight:
        values = partial(_on_values, func, args, kwargs)
        pick = values if number is None else lambda: values()[number]
        return QuantizedWeight(view, weight.device, pick, part and _part_seen(part, view))

    if isinstance(views, Tensor):
        return wrapped(views, None)
    return [wrapped(view, number) for number, view in enumerate(views)]


def _are_views(results: Any, base: Tensor) -> bool:
    """In inference mode, operators such as `reshape` arrive whole, and may copy."""
    return all(result.untyped_storage() is base.untyped_storage() for result in tree_leaves(results))


def _part_seen(whole: _Part, view: Tensor) -> _Part | None:
    columns = whole.matrix.columns
    if view.dim() == 3 and (view.stride(0) == 0 or len(view) == 1) and len(view):  # as matmul expands it
        view = view[0]
    if view.dim() != 2 or view.dtype != whole.matrix.dtype or view.storage_offset() % (16 * columns):
        return None
    for is_transposed, rows in ((False, view), (True, view.t())):
        if len(rows) and rows.size(1) == columns and rows.stride() == (columns, 1):
            return _Part(
                whole.matrix, whole.first + view.storage_offset() // columns, len(rows), is_transposed
            )
    return None
