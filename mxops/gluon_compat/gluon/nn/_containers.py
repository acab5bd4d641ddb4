"""Blocks that run other blocks in turn, and blocks that wrap a function."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from mxops.gluon_compat import ndarray
from mxops.gluon_compat.gluon.block import Block, HybridBlock


class _Stack(Block):
    """The list-like side of the two sequential blocks."""

    _has_row_in_summary = False

    def add(self, *blocks: Block) -> None:
        for block in blocks:
            self.register_child(block)

    def __len__(self) -> int:
        return len(self._children)

    def __getitem__(self, key: int | slice) -> Any:
        """A slice is a new block of this type over the same layers."""
        chosen = list(self._children.values())[key]
        if not isinstance(chosen, list):
            return chosen
        part = type(self)(prefix=self.prefix)
        part.add(*chosen)
        return part

    def __repr__(self) -> str:
        lines = [f"  ({key}): " + repr(block).replace("\n", "\n  ") for key, block in self._children.items()]
        return "{}(\n{}\n)".format(type(self).__name__, "\n".join(lines))


class Sequential(_Stack):
    """Feeds each added block the result of the one before."""

    def forward(self, x: Any) -> Any:
        for block in self._children.values():
            x = block(x)
        return x

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        if self._children and all(isinstance(block, HybridBlock) for block in self._children.values()):
            warnings.warn(
                f"'{self.prefix}' holds only HybridBlocks: as a HybridSequential it would run as one graph",
                stacklevel=2,
            )
        super().hybridize(active, **kwargs)


class HybridSequential(_Stack, HybridBlock):
    """A `Sequential` of HybridBlocks, which hybridizes into one graph."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        for block in self._children.values():
            x = block(x)
        return x


def _function_name(function: str | Callable[..., Any]) -> str:
    """Also checks that it is a callable, or the name of an operator."""
    if isinstance(function, str):
        if not hasattr(ndarray, function):
            raise AssertionError(f"there is no operator called '{function}'")
        return function
    if not callable(function):
        raise ValueError(f"expected a callable or the name of an operator, got {function!r}")
    return getattr(function, "__name__", type(function).__name__)


class Lambda(Block):
    """Calls `function(*inputs)`, or the function of that name in `nd`."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        self._func_name = _function_name(function)
        self._func_impl = getattr(ndarray, function) if isinstance(function, str) else function

    def forward(self, *args: Any) -> Any:
        return self._func_impl(*args)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._func_name})"


def _call_by_name(name: str, F: Any, *args: Any) -> Any:
    return getattr(F, name)(*args)


class HybridLambda(HybridBlock):
    """Calls `function(F, *inputs)`, or the function of that name in `F`."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix=prefix)
        self._func_name = _function_name(function)
        self._func = partial(_call_by_name, function) if isinstance(function, str) else function

    def hybrid_forward(self, F: Any, x: Any, *args: Any) -> Any:
        return self._func(F, x, *args)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._func_name})"
