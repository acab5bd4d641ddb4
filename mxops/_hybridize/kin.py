"""What the modules of one structure have in common."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

DECLINED = object()  # from a capture that has done nothing


@dataclass
class Kin:
    indices: list[tuple[str, ...]]  # where each keeps its number
    count: int
    stack: int  # the most like blocks in a row within one of them
    has_images: bool  # of the whole model
    skips_padding: bool
    captures: list[Any] = field(default_factory=list)
    failures: dict[Hashable, str] = field(default_factory=dict)  # by the kind of call

    def __reduce__(self) -> tuple[Any, ...]:
        return Kin, (self.indices, self.count, self.stack, self.has_images, self.skips_padding)
