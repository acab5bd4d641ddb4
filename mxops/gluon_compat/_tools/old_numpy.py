"""Finds what NumPy has removed from its arrays. Unlike its functions, their methods cannot be put back."""

import ast
import re
from collections.abc import Iterator

_METHODS = {"tostring": "tobytes", "itemset": "an assignment"}
_PLACEHOLDER = re.compile(r"%[-+ #.\d]*([a-zA-Z])")
_AS_NUMBER = "an array with one element as a number (NumPy 2.4 needs .item(), or pin numpy<2.4)"


def _is_from_asnumpy(node: ast.AST) -> bool:
    """MXNet's `nd` has no 0-d arrays, so even a sum comes out with an axis."""
    match node:
        case ast.Call(func=ast.Attribute(attr="asnumpy")):
            return True
        case ast.BinOp(left=left, right=right):
            return any(isinstance(side, ast.Call) and _is_from_asnumpy(side) for side in (left, right))
    return False


def find_old_numpy(tree: ast.Module) -> Iterator[tuple[int, str]]:
    """Each line, and what to say of it."""
    for node in ast.walk(tree):
        match node:
            # With an argument, `tostring` is that of an XML library.
            case ast.Call(func=ast.Attribute(attr=name), args=args) if name in _METHODS and bool(args) == (
                name == "itemset"
            ):
                yield node.lineno, f"numpy.ndarray.{name} (removed from NumPy; use {_METHODS[name]})"
            case ast.Call(func=ast.Name(id="float" | "int"), args=[value]) if _is_from_asnumpy(value):
                yield node.lineno, _AS_NUMBER
            case ast.BinOp(left=ast.Constant(value=str(text)), op=ast.Mod(), right=right):
                values = right.elts if isinstance(right, ast.Tuple) else [right]
                for kind, value in zip(_PLACEHOLDER.findall(text.replace("%%", "")), values, strict=False):
                    if kind not in "sra" and _is_from_asnumpy(value):
                        yield value.lineno, _AS_NUMBER
