"""What recording keeps beside torch's own graph.

torch computes the gradients. But MXNet also writes zeros to a variable that is reached only through, say,
`argmax`, and treats results as constants once backward has freed their graph. So each recorded array has an
origin: a `Variable`, or a list of its inputs' origins that backward empties. Such a list may end in a note
for `get_symbol`: a tuple of what was called, its attributes, each input's origin or id, and which result.
It may also hold `Losses`.
"""

from collections.abc import Iterable
from typing import Any, Protocol

from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError


class Variable:
    """An array's gradient buffer, and the leaf in torch's graph that stands for the array."""

    __slots__ = ("adds", "fresh", "grad", "leaf")

    def __init__(self, leaf: Tensor, grad: Any, adds: bool) -> None:
        self.leaf, self.grad, self.adds = leaf, grad, adds
        self.fresh = False  # whether backward has written since an optimizer last read


class Losses(list[Tensor]):
    """Results whose derivatives run in any backward that passes this step, even if no gradient does."""


Origin = Variable | list[Any] | None


class Recorded(Protocol):
    """What backward needs of an array."""

    _origin: Origin
    _node: Tensor

    def _dense(self) -> Tensor: ...

    @property
    def shape(self) -> tuple[int, ...]: ...


def walk(origins: Iterable[Origin]) -> tuple[list[Variable], list[list[Any]], list[Tensor]]:
    """The variables, the steps and the losses that lead to these origins, each once."""
    variables: dict[Variable, None] = {}
    steps: dict[int, list[Any]] = {}
    losses: list[Tensor] = []
    pending: list[Any] = list(origins)
    while pending:
        origin = pending.pop()
        if type(origin) is Variable:
            variables[origin] = None
        elif type(origin) is tuple:
            continue
        elif type(origin) is Losses:
            steps[id(origin)] = origin
            losses += origin
        elif not origin:
            raise MXNetError("an earlier backward has freed part of this graph; give it retain_graph=True")
        elif id(origin) not in steps:
            steps[id(origin)] = origin
            pending += origin
    return list(variables), list(steps.values()), losses
