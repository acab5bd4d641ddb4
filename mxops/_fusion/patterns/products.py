"""Linear layers. `join_layers` later joins those that share an input."""

from typing import Any

from torch.fx import Node

from mxops._fusion import nodes
from mxops._fusion.layers import layer
from mxops._fusion.matching import Call, Named, number, tensor
from mxops._fusion.nodes import aten, dtype_of, emit, name_of, shape_of, value_of
from mxops._fusion.patterns.rules import Rules, are_ints, bias, changed, fused_for, is_row_of, unshared, x

RULES = Rules()


def _layer(root: Node, x: Node, weights: list[Node], bias: Node | None) -> Node | None:
    width = shape_of(root)[-1]
    if not are_ints(width) or dtype_of(x) != dtype_of(root) or not (bias is None or is_row_of(bias, root)):
        return None
    plain = {"activation": "identity", "residual": None, "gate": None}
    return fused_for(root, layer, x=x, weights=weights, width=width, bias=bias, **plain)


_MATRIX = Named("weight", lambda node: nodes.is_tensor(node) and value_of(node).dim() == 2)
_PARTS = [tensor("codes"), tensor("scales"), tensor("profile")]
_DEQUANTIZED = Call("quantized_rows", Call("arange", number("rows"), None), *_PARTS, number("rows"))


@RULES.entry(
    Call("quantized_linear", x, *_PARTS, ..., ..., bias, "identity")
    | Call("linear", x, _DEQUANTIZED, bias)
    | Call("matmul mm", x, Call("t numpy_T", _DEQUANTIZED))
)
def _quantized(root: Node, x: Node, codes: Node, scales: Node, profile: Node, **rest: Any) -> Node | None:
    return _layer(root, x, [codes, scales, profile], rest.get("bias"))


@RULES.entry(
    Call(
        "linear", x, Named("part", Call("getitem", Call("chunk split split_with_sizes", _DEQUANTIZED))), bias
    )
)
def _quantized_part(root: Node, x: Node, part: Node, bias: Node | None, **whole: Any) -> Node | None:
    """Whole panels of rows, as attention takes from its one matrix for queries, keys and values."""
    (rows, columns), offset = shape_of(part), value_of(part).storage_offset()
    if not are_ints(rows, columns, offset) or value_of(part).stride(0) != columns or offset % (16 * columns):
        return None
    first = offset // (16 * columns)
    panels = [
        emit(aten.slice.Tensor, whole[name], 0, first, first + -(-rows // 16), before=root)
        for name in ("codes", "scales")
    ]
    return _layer(root, x, [*panels, whole["profile"]], bias)


@RULES.entry(Call("linear", x, _MATRIX, bias))
def _linear(root: Node, x: Node, weight: Node, bias: Node | None) -> Node | None:
    return _layer(root, x, [weight], bias)


@RULES.entry(
    Call("addmm", bias, x, _MATRIX, 1, 1) | Call("matmul mm", x, _MATRIX) | Call("_product", x, _MATRIX, bias)
)
def _product(root: Node, x: Node, weight: Node, bias: Node | None = None) -> Node | None:
    if not are_ints(*shape_of(weight)):
        return None
    rows: Any = weight.args[0] if name_of(weight) == "t" else emit(aten.t.default, weight, before=root)
    return _layer(root, x, [rows], bias)


@RULES.entry(Call("view reshape", Named("flat", Call("layer", Call("view reshape flatten", x)))))
def _layer_on_flattened(root: Node, flat: Node, x: Node) -> Node | None:
    fits = (
        shape_of(root) == (*shape_of(x)[:-1], shape_of(flat)[-1])
        and shape_of(flat.kwargs["x"])[-1:] == shape_of(x)[-1:]
    )
    return changed(root, flat, x=x) if fits and len(flat.users) == 1 else None


@RULES.entry(unshared("fused", "layer", bias=None) + bias)
def _layer_with_bias(root: Node, fused: Node, bias: Any) -> Node | None:
    return changed(root, fused, bias=bias) if is_row_of(bias, fused) else None
