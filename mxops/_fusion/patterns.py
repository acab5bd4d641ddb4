"""The table of patterns. Each entry gives what replaces a match, or None to leave it. They apply in order."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from mxops._fusion import nodes
from mxops._fusion.layers import layer
from mxops._fusion.matching import Axis, Call, Named, Pattern, number, tensor
from mxops._fusion.nodes import are_alike, arguments_of, aten, dtype_of, emit, name_of, shape_of, value_of
from mxops.ops._registration import ops

_Replace = Callable[..., Node | None]


class Rule(NamedTuple):
    pattern: Pattern
    replace: _Replace


RULES: list[Rule] = []


def _rule(pattern: Pattern) -> Callable[[_Replace], _Replace]:
    def enter(replace: _Replace) -> _Replace:
        RULES.append(Rule(pattern, replace))
        return replace

    return enter


def _contiguous(root: Node, target: Any, *args: Any, **kwargs: Any) -> Node:
    node = emit(target, *args, before=root, like=root, **kwargs)
    node.meta["is relaid"] = not nodes.is_contiguous(root) or target is ops._convolve.default
    return node


def _changed(root: Node, fused: Node, **changes: Any) -> Node:
    return _contiguous(root, fused.target, **arguments_of(fused) | changes)


def _is_row_of(vector: Any, x: Node) -> bool:
    return dtype_of(vector) == dtype_of(x) and shape_of(vector) == shape_of(x)[-1:]


def _are_ints(*values: Any) -> bool:
    return all(type(each) is int for value in values for each in (value if isinstance(value, list) else [value]))


def _unshared(name: str, *operators: str, **settings: Any) -> Named:
    """A fused node with these arguments, whose result nothing else reads."""

    def fits(node: Node) -> bool:
        given = arguments_of(node)
        return len(node.users) == 1 and all(given.get(key, value) == value for key, value in settings.items())

    return Named(name, _Checked(Call(" ".join(operators)), fits))


class _Checked(Pattern):
    def __init__(self, pattern: Pattern, fits: Callable[[Node], bool]) -> None:
        self.pattern, self.fits = pattern, fits

    def matches(self, value: Any, found: dict[str, Any]) -> Any:
        return (more for more in self.pattern.matches(value, found) if self.fits(value))


x, weight, bias = tensor("x"), Named("weight"), Named("bias")


def _cast(pattern: Pattern) -> Pattern:
    return Call("to type_as _to_copy", pattern)


# Activations that models spell out.

_CUBIC = Call("tanh", (x + x**3 * 0.044715) * math.sqrt(2 / math.pi)) + 1.0
_ERF = Call("erf", x / math.sqrt(2) | x * math.sqrt(0.5)) + 1.0
for _function, _pattern in {
    "gelu_tanh": x * 0.5 * _CUBIC | x * _CUBIC * 0.5 | x * (_CUBIC * 0.5),
    "gelu": x * 0.5 * _ERF | x * _ERF * 0.5 | x * (_ERF * 0.5),
    "quick_gelu": x * Call("sigmoid", x * 1.702),
    "silu": x * Call("sigmoid", x),
}.items():

    @_rule(_pattern)
    def _spelled_out(root: Node, x: Node, function: str = _function) -> Node | None:
        return emit(ops._pointwise.default, x, function, before=root, like=root) if are_alike(x, root) else None


# Norms.


@_rule(Call("layer_norm rms_norm", x, [...], weight))
def _torchs_norm(root: Node, x: Node, weight: Node | None) -> Node | None:
    given = arguments_of(root)
    epsilon, bias = given["eps"], given.get("bias")
    if not isinstance(epsilon, float) or not all(each is None or _is_row_of(each, root) for each in (weight, bias)):
        return None
    return _contiguous(root, ops._normalize.default, x, weight, bias, epsilon, name_of(root) == "layer_norm")


_SPREAD = Call("mean", tensor("wide") ** 2, [Axis("wide", -1)], True, None) + number("epsilon")


@_rule(x * Call("rsqrt", _SPREAD) | x / Call("sqrt", _SPREAD) | x * Call("pow", _SPREAD, -0.5))
def _rms_norm(root: Node, x: Node, wide: Node, epsilon: float) -> Node | None:
    is_x = wide is x or (name_of(wide) == "to" and wide.args[0] is x and dtype_of(wide) == torch.float32)
    if not is_x or not are_alike(wide, root):
        return None
    return _contiguous(root, ops._normalize.default, wide, None, None, float(epsilon), False)


@_rule(Named("norm", Call("_normalize", x - Call("mean", x, [Axis("x", -1)], True, None), ..., ..., ..., False)))
def _centred_norm(root: Node, norm: Node, x: Node) -> Node:
    return _changed(root, norm, x=x, centres=True)


@_rule(_cast(Named("norm", Call("_normalize", _cast(x), None, None))))
def _norm_of_half_type(root: Node, norm: Node, x: Node) -> Node | None:
    return _changed(root, norm, x=x) if are_alike(x, root) and dtype_of(norm) == torch.float32 else None


@_rule(_unshared("norm", "_normalize", weight=None, bias=None) * weight)
def _norm_with_weight(root: Node, norm: Node, weight: Any) -> Node | None:
    return _changed(root, norm, weight=weight) if _is_row_of(weight, norm) else None


@_rule(_unshared("norm", "_normalize", bias=None) + bias)
def _norm_with_bias(root: Node, norm: Node, bias: Any) -> Node | None:
    return _changed(root, norm, bias=bias) if _is_row_of(bias, norm) else None


# Products. `layers.py` later joins those that share an input.


def _layer(root: Node, x: Node, weights: list[Node], bias: Node | None) -> Node | None:
    width = shape_of(root)[-1]
    if not _are_ints(width) or dtype_of(x) != dtype_of(root) or not (bias is None or _is_row_of(bias, root)):
        return None
    plain = {"activation": "identity", "residual": None, "gate": None}
    return _contiguous(root, layer, x=x, weights=weights, width=width, bias=bias, **plain)


_MATRIX = Named("weight", lambda node: nodes.is_tensor(node) and value_of(node).dim() == 2)
_PARTS = [tensor("codes"), tensor("scales"), tensor("profile")]
_DEQUANTIZED = Call("quantized_rows", Call("arange", number("rows"), None), *_PARTS, number("rows"))


@_rule(
    Call("quantized_linear", x, *_PARTS, ..., ..., bias, "identity")
    | Call("linear", x, _DEQUANTIZED, bias)
    | Call("matmul mm", x, Call("t numpy_T", _DEQUANTIZED))
)
def _quantized(root: Node, x: Node, codes: Node, scales: Node, profile: Node, **rest: Any) -> Node | None:
    return _layer(root, x, [codes, scales, profile], rest.get("bias"))


@_rule(Call("linear", x, _MATRIX, bias))
def _linear(root: Node, x: Node, weight: Node, bias: Node | None) -> Node | None:
    return _layer(root, x, [weight], bias)


@_rule(Call("addmm", bias, x, _MATRIX, 1, 1) | Call("matmul mm", x, _MATRIX) | Call("_product", x, _MATRIX, bias))
def _product(root: Node, x: Node, weight: Node, bias: Node | None = None) -> Node | None:
    if not _are_ints(*shape_of(weight)):
        return None
    rows: Any = weight.args[0] if name_of(weight) == "t" else emit(aten.t.default, weight, before=root)
    return _layer(root, x, [rows], bias)


@_rule(Call("view reshape", Named("flat", Call("layer", Call("view reshape flatten", x)))))
def _layer_on_flattened(root: Node, flat: Node, x: Node) -> Node | None:
    fits = shape_of(root) == (*shape_of(x)[:-1], shape_of(flat)[-1]) and shape_of(flat.kwargs["x"])[-1:] == shape_of(x)[-1:]
    return _changed(root, flat, x=x) if fits and len(flat.users) == 1 else None


@_rule(_unshared("fused", "layer", bias=None) + bias)
def _layer_with_bias(root: Node, fused: Node, bias: Any) -> Node | None:
    return _changed(root, fused, bias=bias) if _is_row_of(bias, fused) else None


# Convolutions.


def _pairs(*values: Any) -> list[list[int]] | None:
    if not all(isinstance(value, list) and _are_ints(value) for value in values):
        return None
    return [(value * 2)[:2] for value in values]


def _convolve(root: Node, x: Node, weight: Node, bias: Node | None, *window: Any, groups: int) -> Node | None:
    pairs, is_narrow = _pairs(*window), groups != 1 and shape_of(weight)[0] in range(8)
    if dtype_of(root) != torch.float32 or value_of(x).dim() != 4 or not pairs or is_narrow or not _are_ints(groups):
        return None
    return _contiguous(root, ops._convolve.default, x, weight, bias, *pairs, groups, [], 0.0)


_WINDOW = Named("stride"), Named("padding"), Named("dilation")


@_rule(
    Call("conv2d", x, weight, bias, *_WINDOW, Named("groups"))
    | Call("convolution", x, weight, bias, *_WINDOW, False, ..., Named("groups"))
)
def _conv2d(root: Node, x: Node, weight: Node, bias: Node | None, groups: int, **window: Any) -> Node | None:
    taps = shape_of(weight)[2:]
    if window["padding"] == "same" and _are_ints(*taps) and all(size % 2 for size in taps):
        window["padding"] = [size // 2 * step for size, step in zip(taps, window["dilation"] * 2, strict=False)]
    return _convolve(root, x, weight, bias, *window.values(), groups=groups)


@_rule(Call("conv1d", x, weight, bias, [number("stride")], [number("padding")], [number("dilation")], 1))
def _conv1d(root: Node, x: Node, weight: Node, bias: Node | None, stride: int, padding: int, dilation: int) -> Node | None:
    if value_of(x).dim() != 3 or dtype_of(root) != torch.float32:
        return None
    x, weight = (emit(aten.unsqueeze.default, each, 2, before=root) for each in (x, weight))
    window = [1, stride], [0, padding], [1, dilation]
    flat = emit(ops._convolve.default, x, weight, bias, *window, 1, [], 0.0, before=root, like=value_of(root).unsqueeze(2))
    flat.meta["is relaid"] = True
    return emit(aten.squeeze.dim, flat, 2, before=root, like=root)


@_rule(Call("batch_norm", _unshared("fused", "_convolve", norm=[]), weight, bias, tensor("mean"), tensor("variance"), False, ..., number("epsilon")))
def _batch_norm(root: Node, fused: Node, epsilon: float, **norm: Node | None) -> Node | None:
    if any(each is not None and dtype_of(each) != torch.float32 for each in norm.values()):
        return None
    return _changed(root, fused, norm=list(norm.values()), epsilon=float(epsilon))


# Epilogues, in the order in which the kernels apply them.

_BARE = _unshared("fused", "layer", "_convolve", activation="identity")


@_rule(_unshared("fused", "layer", "_convolve", residual=None) + tensor("residual"))
def _residual(root: Node, fused: Node, residual: Node) -> Node | None:
    return _changed(root, fused, residual=residual) if residual is not fused and are_alike(fused, residual) else None


@_rule(Call("relu silu tanh hardswish relu6 gelu _pointwise", _BARE) | Call("hardtanh clamp", _BARE, 0.0, 6.0))
def _activation(root: Node, fused: Node) -> Node:
    given, name = arguments_of(root), name_of(root)
    name = "gelu_tanh" if given.get("approximate") == "tanh" else {"hardtanh": "relu6", "clamp": "relu6"}.get(name, name)
    return _changed(root, fused, activation=given.get("function", name))


@_rule(_unshared("fused", "layer", gate=None) * _unshared("gate", "layer", activation="identity", residual=None, gate=None))
def _gate(root: Node, fused: Node, gate: Node) -> Node | None:
    fits = fused is not gate and fused.kwargs["x"] is gate.kwargs["x"] and are_alike(fused, gate)
    return _changed(root, fused, gate=[gate.kwargs["weights"], gate.kwargs["bias"]]) if fits else None


@_rule(Call("max_pool2d", Named("x", Call("_convolve")), Named("taps"), Named("stride"), Named("padding"), Named("dilation"), False))
def _max_pool(root: Node, x: Node, taps: Any, stride: Any, padding: Any, dilation: Any) -> Node | None:
    if not (pairs := _pairs(taps, stride or taps, padding, dilation)):
        return None
    pooled = emit(ops._max_pool.default, x, *pairs, before=root, like=root)
    pooled.meta["is relaid"] = True
    return pooled


# Attention.

_FIRST_HALF = Call("slice", x, Axis("x", -1), Named("start", lambda start: not start), Named("half"), 1)
_SECOND_HALF = Call("slice", x, Axis("x", -1), Named("half"), ..., 1)
_HALVES = Call("chunk", x, 2, Axis("x", -1))
_TURNED = Call(
    "cat concat",
    [Call("neg", Named("second", _SECOND_HALF | Call("getitem", _HALVES, 1))), _FIRST_HALF | Call("getitem", _HALVES, 0)],
    Axis("x", -1),
)


@_rule(x * tensor("cos") + Named("turned", _TURNED) * tensor("sin"))
def _rotary(root: Node, x: Node, cos: Node, sin: Node, turned: Node, second: Node, **_: Any) -> Node | None:
    shape = shape_of(x)
    if len(shape) != 4 or not are_alike(x, root) or not are_alike(x, turned) or 2 * shape_of(second)[3] != shape[3]:
        return None
    if any(dtype_of(each) != dtype_of(x) or shape_of(each)[-1:] != shape[-1:] for each in (cos, sin)):
        return None
    return _contiguous(root, ops._rotate.default, x, _with_four_axes(root, cos), _with_four_axes(root, sin))


def _with_four_axes(root: Node, x: Node) -> Node:
    return x if value_of(x).dim() == 4 else _with_four_axes(root, emit(aten.unsqueeze.default, x, 0, before=root))


def _attend(root: Node, query: Node, key: Node, value: Node, mask: Node | None, causal: Any, scale: Any) -> Node | None:
    q, k, v = map(shape_of, (query, key, value))
    if not len(q) == len(k) == len(v) == 4 or q[0] != k[0] or k[:2] != v[:2] or not _are_ints(q[1], k[1]) or q[1] % k[1]:
        return None
    if any(dtype_of(each) != dtype_of(root) for each in (query, key, value)) or not isinstance(causal, bool):
        return None
    if mask is not None and (causal or value_of(mask).dim() > 4):
        return None
    if scale is None and _are_ints(q[3]):
        scale = q[3] ** -0.5
    if not isinstance(scale, float):
        return None
    mask = None if mask is None else _with_four_axes(root, mask)
    turned = value_of(root).transpose(1, 2)
    result = emit(ops._attend.default, query, key, value, mask, causal, scale, before=root, like=turned)
    result.meta["is relaid"] = not nodes.is_contiguous(result)
    return emit(aten.transpose.int, result, 1, 2, before=root, like=root)


query, key, value = tensor("query"), tensor("key"), tensor("value")


@_rule(Call("scaled_dot_product_attention", query, key, value, Named("mask"), 0.0, Named("causal"), Named("scale")))
def _torchs_attention(root: Node, **inputs: Any) -> Node | None:
    return _attend(root, **inputs)


_KEY_COLUMNS = (
    Call("transpose", key, Axis("key", -1), Axis("key", -2))
    | Call("transpose", key, Axis("key", -2), Axis("key", -1))
    | Call("mT", key)
)
_PRODUCTS = Call("matmul", query, _KEY_COLUMNS)
_SCORES = _PRODUCTS * number("scale") | _PRODUCTS / number("divisor") | _PRODUCTS


@_rule(Named("scores", _SCORES) + tensor("first") + tensor("second"))
def _two_masks(root: Node, scores: Node, first: Node, second: Node, **_: Any) -> Node | None:
    """As a bias for positions, and a mask."""
    if not are_alike(scores, root) or not dtype_of(first) == dtype_of(second) == dtype_of(root) == torch.float32:
        return None
    earlier = (user for user in first.users if user.target is aten.add.Tensor and user.args == (first, second))
    mask = next((each for each in earlier if each.meta.get("is a mask") == root.meta["writes before"]), None)
    mask = mask or emit(aten.add.Tensor, first, second, before=root)
    mask.meta["is a mask"] = root.meta["writes before"]
    return emit(aten.add.Tensor, scores, mask, before=root, like=root)


_WEIGHTS = Named("weights", Call("softmax", Named("scores", _SCORES + tensor("mask") | _SCORES), Axis("scores", -1)))


@_rule(Call("matmul", Named("used", _WEIGHTS | _cast(_WEIGHTS)), value))
def _spelled_out_attention(root: Node, query: Node, key: Node, value: Node, **rest: Any) -> Node | None:
    mask, scale = rest.get("mask"), rest.get("scale", 1) / rest.get("divisor", 1)
    if len(rest["weights"].users) > 1 or len(rest["used"].users) > 1 or shape_of(key)[:2] != shape_of(query)[:2]:
        return None
    if dtype_of(rest["weights"]) not in (dtype_of(root), torch.float32) or dtype_of(mask) not in (None, dtype_of(root)):
        return None
    if not nodes.broadcasts_to(rest["scores"], (*shape_of(query)[:3], *shape_of(key)[2:3])):
        return None
    return _attend(root, query, key, value, mask, False, float(scale))


def _repeated(name: str) -> Pattern:
    return Call("reshape", Named(f"{name}s", Call("expand", Call("unsqueeze", tensor(name), 2))))


@_rule(Call("_attend", ..., _repeated("key"), _repeated("value")))
def _shared_heads(root: Node, key: Node, value: Node, keys: Node, values: Node) -> Node | None:
    def is_repeated(x: Node, expanded: Node, result: Node) -> bool:
        batch, heads, *rest = shape_of(x)
        times = shape_of(expanded)[2]
        return shape_of(expanded) == (batch, heads, times, *rest) and shape_of(result) == (batch, heads * times, *rest)

    given = arguments_of(root)
    if not is_repeated(key, keys, given["key"]) or not is_repeated(value, values, given["value"]):
        return None
    return _changed(root, root, key=key, value=value) if shape_of(key)[1] == shape_of(value)[1] else None


for _place, _name in enumerate(("query", "key", "value")):

    @_rule(Call("_attend", *[...] * _place, Call("contiguous", x)))
    def _read_in_place(root: Node, x: Node, name: str = _name) -> Node | None:
        is_copied_anyway = len(arguments_of(root)[name].users) > 1
        return None if is_copied_anyway else _changed(root, root, **{name: x})


@_rule(Call("transpose", Call("transpose", x, 1, 2), 1, 2))
def _turned_back(root: Node, x: Node) -> Node | None:
    return x if name_of(x) == "_attend" else None


# Its results have gaps, which only a caller that follows real strides can take.
GROWING_CACHE = Rule(
    Call("cat concat", [tensor("cache"), Call("contiguous", x) | x], Axis("x", 2)),
    lambda root, cache, x: _appended(root, cache, x),
)


def _appended(root: Node, cache: Node, x: Node) -> Node | None:
    is_empty, users = shape_of(cache) == (0,), {name_of(user) for user in root.users}
    if value_of(x).dim() != 4 or "output" not in users or len(users) < 2 or dtype_of(cache) != dtype_of(x):
        return None
    if not is_empty and (cache.op != "placeholder" or len(cache.users) > 1) or not _reaches_attention(root):
        return None
    appended = emit(ops._append.default, None if is_empty else cache, x, before=root, like=root)
    appended.meta["is relaid"] = True
    return appended


def _reaches_attention(node: Node) -> bool:
    return any(name_of(user) == "_attend" for user in node.users)
