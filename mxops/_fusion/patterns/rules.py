"""What the patterns share."""

from collections.abc import Callable
from typing import Any

from torch.fx import Node

from mxops._fusion.matching import Call, Named, Pattern, tensor
from mxops._fusion.nodes import arguments_of, dtype_of, emit, is_contiguous, shape_of
from mxops.ops._registration import ops

Replace = Callable[..., Node | None]
x, weight, bias = tensor("x"), Named("weight"), Named("bias")


class Rules(list[tuple[Pattern, Replace]]):
    def entry(self, pattern: Pattern) -> Callable[[Replace], Replace]:
        """The function gets a match's root and its names. It returns what replaces the root, or None."""

        def enter(replace: Replace) -> Replace:
            self.append((pattern, replace))
            return replace

        return enter


def fused_for(root: Node, target: Any, *args: Any, **kwargs: Any) -> Node:
    """Convolutions give channels-last, and the others contiguous results."""
    node = emit(target, *args, before=root, like=root, **kwargs)
    node.meta["is relaid"] = not is_contiguous(root) or target in (
        ops._convolve.default,
        ops._max_pool.default,
    )
    return node


def changed(root: Node, fused: Node, **changes: Any) -> Node:
    return fused_for(root, fused.target, **arguments_of(fused) | changes)


def unshared(name: str, *operators: str, **settings: Any) -> Named:
    """A fused node with these arguments, whose result nothing else reads."""

    def fits(node: Node) -> bool:
        given = arguments_of(node)
        return len(node.users) == 1 and all(given.get(key, value) == value for key, value in settings.items())

    return Named(name, Call(" ".join(operators), fits=fits))


def cast(pattern: Pattern) -> Pattern:
    return Call("to type_as _to_copy", pattern)


def is_row_of(vector: Any, matrix: Node) -> bool:
    return dtype_of(vector) == dtype_of(matrix) and shape_of(vector) == shape_of(matrix)[-1:]


def are_ints(*values: Any) -> bool:
    return all(
        type(each) is int for value in values for each in (value if isinstance(value, list) else [value])
    )
