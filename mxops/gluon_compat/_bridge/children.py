"""The submodules of `to_torch`. Each stands for one child block, which a changed one takes over from."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from mxops.gluon_compat._core.paths import PACKAGE, publish
from mxops.gluon_compat.gluon.block import Block


class _Layer(torch.nn.Module):
    _run: Callable[..., Any] | None = None
    _kind = ""

    def forward(self, *args: Any) -> Any:
        if self._run is None:
            raise NotImplementedError(
                "this part of a to_torch module only holds weights: it is a copy of one layer, or lies in a "
                "block that runs as a whole"
            )
        return self._run(self, args)

    def extra_repr(self) -> str:
        return self._kind

    def __getstate__(self) -> dict[str, Any]:
        """The whole module gives it back."""
        return super().__getstate__() | {"_run": None}


class _Child(NamedTuple):
    parent: torch.nn.Module
    name: str
    layer: _Layer  # as it was made
    block: Block | None

    def is_changed(self) -> bool:
        layer = self.layer
        if getattr(self.parent, self.name, None) is not layer or layer.training != self.parent.training:
            return True
        return bool(
            layer._forward_hooks
            or layer._forward_pre_hooks
            or layer._backward_hooks
            or layer._backward_pre_hooks
        )


@contextlib.contextmanager
def routed(
    blocks: Sequence[Block], children: Sequence[_Child], through: Callable[[Any], Callable[..., Any]]
) -> Iterator[None]:
    """The changed children's blocks are called `through` the modules in their places, outside any graph."""
    routes: dict[Block, Any] = {}
    for child in filter(_Child.is_changed, children):
        module = getattr(child.parent, child.name, None)
        others = [getattr(one.parent, one.name, None) for one in children if one.block is child.block]
        if child.block is None or module is None or any(other is not module for other in others):
            raise NotImplementedError(
                f"to_torch: the submodule '{child.name}' has been removed or changed, and the block cannot "
                "follow that: it needs a module there, which stands for one child block in all its places"
            )
        routes[child.block] = module
    hybridized = [block for block in blocks if routes and getattr(block, "_active", False)]
    try:
        for block in hybridized:
            vars(block)["_active"] = False
        for block, module in routes.items():
            vars(block)["forward"] = through(module)
        yield
    finally:
        for block in hybridized:
            vars(block)["_active"] = True
        for block in routes:
            vars(block).pop("forward", None)


publish(PACKAGE, _Layer, _Child)
