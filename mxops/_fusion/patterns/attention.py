"""Rotary embeddings, attention and its cache."""

from typing import Any

import torch
from torch.fx import Node

from mxops._fusion import nodes
from mxops._fusion.matching import Axis, Call, Named, Pattern, number, tensor
from mxops._fusion.nodes import are_alike, arguments_of, aten, dtype_of, emit, name_of, shape_of, value_of
from mxops._fusion.patterns.rules import Rules, are_ints, cast, changed, fused_for, x
from mxops.ops._registration import ops

RULES = Rules()

_FIRST_HALF = Call("slice", x, Axis("x", -1), Named("start", lambda start: not start), Named("half"), 1)
_SECOND_HALF = Call("slice", x, Axis("x", -1), Named("half"), ..., 1)
_HALVES = Call("chunk", x, 2, Axis("x", -1))
_TURNED = Call(
    "cat concat",
    [
        Call("neg", Named("second", _SECOND_HALF | Call("getitem", _HALVES, 1))),
        _FIRST_HALF | Call("getitem", _HALVES, 0),
    ],
    Axis("x", -1),
)


@RULES.entry(x * tensor("cos") + Named("turned", _TURNED) * tensor("sin"))
def _rotary(root: Node, x: Node, cos: Node, sin: Node, turned: Node, second: Node, **_: Any) -> Node | None:
    shape = shape_of(x)
    if (
        len(shape) != 4
        or not are_alike(x, root)
        or not are_alike(x, turned)
        or 2 * shape_of(second)[3] != shape[3]
    ):
        return None
    if any(dtype_of(each) != dtype_of(x) or shape_of(each)[-1:] != shape[-1:] for each in (cos, sin)):
        return None
    return fused_for(root, ops._rotate.default, x, _with_four_axes(root, cos), _with_four_axes(root, sin))


def _with_four_axes(root: Node, x: Node) -> Node:
    return (
        x
        if value_of(x).dim() == 4
        else _with_four_axes(root, emit(aten.unsqueeze.default, x, 0, before=root))
    )


def _attend(
    root: Node, query: Node, key: Node, value: Node, mask: Node | None, causal: Any, scale: Any
) -> Node | None:
    q, k, v = map(shape_of, (query, key, value))
    if (
        not len(q) == len(k) == len(v) == 4
        or q[0] != k[0]
        or k[:2] != v[:2]
        or not are_ints(q[1], k[1])
        or q[1] % k[1]
    ):
        return None
    if any(dtype_of(each) != dtype_of(root) for each in (query, key, value)) or not isinstance(causal, bool):
        return None
    if mask is not None and (causal or value_of(mask).dim() > 4):
        return None
    if scale is None and are_ints(q[3]):
        scale = q[3] ** -0.5
    if not isinstance(scale, float):
        return None
    mask = None if mask is None else _with_four_axes(root, mask)
    turned = value_of(root).transpose(1, 2)
    result = emit(ops._attend.default, query, key, value, mask, causal, scale, before=root, like=turned)
    result.meta["is relaid"] = not nodes.is_contiguous(result)
    return emit(aten.transpose.int, result, 1, 2, before=root, like=root)


query, key, value = tensor("query"), tensor("key"), tensor("value")


@RULES.entry(
    Call(
        "scaled_dot_product_attention", query, key, value, Named("mask"), 0.0, Named("causal"), Named("scale")
    )
)
def _torchs_attention(root: Node, **inputs: Any) -> Node | None:
    return _attend(root, **inputs)


_KEY_COLUMNS = (
    Call("transpose", key, Axis("key", -1), Axis("key", -2))
    | Call("transpose", key, Axis("key", -2), Axis("key", -1))
    | Call("mT", key)
)
_PRODUCTS = Call("matmul", query, _KEY_COLUMNS)
_SCORES = _PRODUCTS * number("scale") | _PRODUCTS / number("divisor") | _PRODUCTS


@RULES.entry(Named("scores", _SCORES) + tensor("first") + tensor("second"))
def _two_masks(root: Node, scores: Node, first: Node, second: Node, **_: Any) -> Node | None:
    """As a bias for positions, and a mask."""
    if (
        not are_alike(scores, root)
        or not dtype_of(first) == dtype_of(second) == dtype_of(root) == torch.float32
    ):
        return None
    earlier = (
        user for user in first.users if user.target is aten.add.Tensor and user.args == (first, second)
    )
    mask = next((each for each in earlier if each.meta.get("is a mask") == root.meta["writes before"]), None)
    mask = mask or emit(aten.add.Tensor, first, second, before=root)
    mask.meta["is a mask"] = root.meta["writes before"]
    return emit(aten.add.Tensor, scores, mask, before=root, like=root)


_WEIGHTS = Named(
    "weights", Call("softmax", Named("scores", _SCORES + tensor("mask") | _SCORES), Axis("scores", -1))
)


@RULES.entry(Call("matmul", Named("used", _WEIGHTS | cast(_WEIGHTS)), value))
def _spelled_out_attention(root: Node, query: Node, key: Node, value: Node, **rest: Any) -> Node | None:
    mask, scale = rest.get("mask"), rest.get("scale", 1) / rest.get("divisor", 1)
    if (
        len(rest["weights"].users) > 1
        or len(rest["used"].users) > 1
        or shape_of(key)[:2] != shape_of(query)[:2]
    ):
        return None
    if dtype_of(rest["weights"]) not in (dtype_of(root), torch.float32) or dtype_of(mask) not in (
        None,
        dtype_of(root),
    ):
        return None
    if not nodes.broadcasts_to(rest["scores"], (*shape_of(query)[:3], *shape_of(key)[2:3])):
        return None
    return _attend(root, query, key, value, mask, False, float(scale))


def _repeated(name: str) -> Pattern:
    return Call("reshape", Named(f"{name}s", Call("expand", Call("unsqueeze", tensor(name), 2))))


@RULES.entry(Call("_attend", ..., _repeated("key"), _repeated("value")))
def _shared_heads(root: Node, key: Node, value: Node, keys: Node, values: Node) -> Node | None:
    def is_repeated(x: Node, expanded: Node, result: Node) -> bool:
        batch, heads, *rest = shape_of(x)
        times = shape_of(expanded)[2]
        return shape_of(expanded) == (batch, heads, times, *rest) and shape_of(result) == (
            batch,
            heads * times,
            *rest,
        )

    given = arguments_of(root)
    if not is_repeated(key, keys, given["key"]) or not is_repeated(value, values, given["value"]):
        return None
    return changed(root, root, key=key, value=value) if shape_of(key)[1] == shape_of(value)[1] else None


for _place, _name in enumerate(("query", "key", "value")):

    @RULES.entry(Call("_attend", *[...] * _place, Call("contiguous", x)))
    def _read_in_place(root: Node, x: Node, name: str = _name) -> Node | None:
        is_copied_anyway = len(arguments_of(root)[name].users) > 1
        return None if is_copied_anyway else changed(root, root, **{name: x})


@RULES.entry(Call("transpose", Call("transpose", x, 1, 2), 1, 2))
def _turned_back(root: Node, x: Node) -> Node | None:
    return x if name_of(x) == "_attend" else None


# Its results have gaps, which only a caller that follows real strides can take.
FOR_PROGRAMS = Rules()


@FOR_PROGRAMS.entry(Call("cat concat", [tensor("cache"), Call("contiguous", x) | x], Axis("x", 2)))
def _growing_cache(root: Node, cache: Node, x: Node) -> Node | None:
    is_empty, users = shape_of(cache) == (0,), {name_of(user) for user in root.users}
    if value_of(x).dim() != 4 or not users >= {"output", "_attend"} or dtype_of(cache) != dtype_of(x):
        return None
    if not is_empty and (cache.op != "placeholder" or len(cache.users) > 1):
        return None
    appended = emit(ops._append.default, None if is_empty else cache, x, before=root, like=root)
    appended.meta["is relaid"] = True
    return appended
