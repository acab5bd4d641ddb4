"""`skip_padding`: a batch's kept tokens are laid end to end, wherever that changes none of them."""

import math
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Graph, Node

from mxops._fusion import nodes
from mxops._fusion.nodes import arguments_of, aten, emit, is_tensor, name_of, shape_of, value_of
from mxops._fusion.sizes import Sizes
from mxops._hybridize import kept_tokens

_RESHAPES = {"view", "reshape", "expand"}
_ALONG_AN_AXIS = {
    "slice",
    "select",
    "split",
    "split_with_sizes",
    "chunk",
    "unbind",
    "cat",
    "softmax",
    "unflatten",
}
_ON_THE_LAST_AXIS = {"_linears", "_normalize", "_rotate", "linear"}
_ON_ELEMENTS = {
    "to",
    "type_as",
    "contiguous",
    "clone",
    "_pointwise",
    "gelu",
    "silu",
    "getitem",
    "unsqueeze",
    "embedding",
    "quantized_rows",
}


def skip_padding(graph: Graph) -> str:
    """Returns what it did, for `explain`."""
    attentions = [node for node in graph.nodes if name_of(node) == "_attend" and arguments_of(node)["mask"]]
    masks = _ancestors(arguments_of(node)["mask"] for node in attentions)
    marks = [node for node in graph.find_nodes(op="placeholder") if node in masks and _has_only_tokens(node)]
    if not marks or any(map(nodes.written_by, graph.nodes)):
        return "no padding is skipped, since it " + (
            "writes in place" if marks else "has no attention with a mask of tokens"
        )
    batch, _, length, _ = shape_of(arguments_of(attentions[0])["query"])
    plan = _Plan(graph, batch, length, marks)
    if not plan.packed:
        return "no padding is skipped, since it could reach a result"
    plan.rewrite()
    return "padding is skipped"


def _has_only_tokens(node: Node) -> bool:
    return is_tensor(node) and value_of(node).dim() == 2 and not isinstance(shape_of(node)[1], int)


def _ancestors(starts: Iterable[Node], of: Any = lambda node: node.all_input_nodes) -> set[Node]:
    found, waiting = set(), list(starts)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += of(node)
    return found


class _Plan:
    def __init__(self, graph: Graph, batch: Any, length: Any, marks: list[Node]) -> None:
        self.graph, self.batch, self.length, self.marks = graph, batch, length, marks
        self.packed: set[Node] = set()
        for node in reversed(graph.nodes):
            if self._is_by_token(node) and (
                self._masked_by(node) or all(self._takes(user, node) for user in node.users)
            ):
                self.packed.add(node)
        self.attentions = [node for node in graph.nodes if node in self.packed and name_of(node) == "_attend"]
        before = _ancestors(self.attentions, lambda node: self.packed.intersection(node.all_input_nodes))
        after = _ancestors(before, lambda node: self.packed.intersection(node.users))
        self.packed = after

    def _axis(self, value: Any) -> int | None:
        """That of the tokens, if the first is the batch and all others are fixed."""
        if isinstance(value := value_of(value), list | tuple):
            axes = set(map(self._axis, value))
            return axes.pop() if len(axes) == 1 else None
        shape = shape_of(value) if isinstance(value, torch.Tensor) else ()
        free = [axis for axis, size in enumerate(shape) if axis and not isinstance(size, int)]
        return free[0] if len(free) == 1 and (shape[0], shape[free[0]]) == (self.batch, self.length) else None

    def _operands(self, node: Node) -> list[Node]:
        """The inputs that have a value for each token, or for each sequence."""
        mask = arguments_of(node)["mask"] if name_of(node) == "_attend" else None
        return [
            each
            for each in node.all_input_nodes
            if each is not mask
            and (
                self._axis(each)
                or (is_tensor(each) and not all(isinstance(size, int) for size in shape_of(each)))
            )
        ]

    def _is_by_token(self, node: Node) -> bool:
        if node.op != "call_function" or not (axis := self._axis(node)):
            return False
        name, given, operands = name_of(node), arguments_of(node), self._operands(node)
        if _broadcasts(node):
            return name != "_rotate" or axis != 3
        if not operands or not all(map(self._axis, operands)):
            return False
        source = operands[0]
        own = self._axis(source)
        if name == "_attend":
            return given["mask"] is not None and all(
                self._axis(given[each]) == 2 for each in ("query", "key", "value")
            )
        if name in _RESHAPES:
            return (
                own == axis
                if name == "expand"
                else math.prod(shape_of(source)[1:own]) == math.prod(shape_of(node)[1:axis])
            )
        if name in _ALONG_AN_AXIS:
            sizes = [each for each in node.all_input_nodes if isinstance(value_of(each), nodes.SYMBOLIC)]
            return given["dim"] % value_of(source).dim() not in (0, own) and not sizes
        if name in ("transpose", "permute"):
            return 0 not in (given.get("dim0"), given.get("dim1")) and given.get("dims", [0])[0] == 0
        if name in _ON_THE_LAST_AXIS:
            return own != value_of(source).dim() - 1
        return name in _ON_ELEMENTS or (name == "_append" and given["cache"] is None)

    def _masked_by(self, node: Node) -> Node | None:
        """The marks by which it is multiplied. Its padding is then zero anyway."""
        for factor in node.all_input_nodes if name_of(node) == "mul" else ():
            is_aligned = (
                is_tensor(factor)
                and shape_of(factor)[1:2] != (1,)
                and value_of(factor).dim() == value_of(node).dim()
            )
            while name_of(factor) in ("to", "type_as", "expand", "expand_as") or (
                name_of(factor) == "unsqueeze" and factor.args[1] in (-1, 2)
            ):
                factor = factor.args[0]  # type: ignore[assignment]
            if is_aligned and factor is self.marks[0] and self._axis(node) == 1:
                return factor
        return None

    def _takes(self, user: Node, node: Node) -> bool:
        """Whether zeros at the padding do for this user."""
        if user in self.packed:
            return node in self._operands(user)
        return is_tensor(node) and (user.op == "output" or self._position_picked(user) is not None)

    def _position_picked(self, user: Node) -> Any:
        picks = (
            name_of(user) == "select"
            and user.args[1] == self._axis(user.args[0])
            and isinstance(user.args[2], int)
        )
        return user.args[2] if picks else None

    def rewrite(self) -> None:
        graph, sizes = self.graph, Sizes(self.graph)
        order = [node for node in graph.nodes if node in self.packed]
        masks = list(dict.fromkeys(arguments_of(node)["mask"] for node in self.attentions))
        needed, is_late = _ancestors(masks), False
        for node in list(graph.nodes):
            is_late |= node is order[0]
            if is_late and node in needed:
                order[0].prepend(node)
        exits = {node: [user for user in node.users if user not in self.packed] for node in order}
        picked = {self._position_picked(user) for users in exits.values() for user in users} - {None}
        is_masked = any(users and self._masked_by(node) for node, users in exits.items())
        shape = [sizes.node_for(self.batch), sizes.node_for(self.length)]
        with graph.inserting_before(order[0]):
            marks = self.marks[:1] if is_masked else self.marks
            spans = graph.call_function(kept_tokens.find, (marks, masks, shape, sorted(picked), is_masked))
            spans, index, kept = (graph.call_function(operator.getitem, (spans, place)) for place in range(3))
            total = graph.call_function(aten.sym_size.int, (index, 0))
        for node in order:
            self._pack(node, spans, index, shape, total)
        for node, users in exits.items():
            if users:
                padded = emit(
                    kept_tokens.pad, node, index, kept, self._axis(node), before=node.next, like=node
                )
                padded.meta["is relaid"] = True
                for user in users:
                    user.replace_input_with(node, padded)

    def _pack(self, node: Node, spans: Node, index: Node, shape: list[Any], total: Node) -> None:
        for each in self._operands(node):
            if each not in self.packed:
                like = node if _broadcasts(node) else each
                place = self._axis(like), value_of(like).dim()
                node.replace_input_with(
                    each, emit(kept_tokens.pack, each, index, shape, *place, before=node, like=each)
                )
        if name_of(node) == "_attend":
            node.args, node.kwargs = (), arguments_of(node) | {"spans": spans}
        elif name_of(node) in _RESHAPES:
            sizes = [1, *(size if isinstance(size, int) else total for size in shape_of(node)[1:])]
            node.target = node.target if name_of(node) == "expand" else aten.reshape.default
            node.args, node.kwargs = (node.args[0], sizes), {}


def _broadcasts(node: Node) -> bool:
    is_pointwise = nodes.is_operator(node) and torch.Tag.pointwise in node.target.tags  # type: ignore[union-attr]
    return (is_pointwise and is_tensor(node) and not nodes.draws(node)) or name_of(node) == "_rotate"
