"""For MXNet's `NameManager.current` and its like."""

from collections.abc import Callable
from typing import Any


class Current:
    """A class attribute that is looked up anew each time, since it depends on the thread and its scopes."""

    def __init__(self, look_up: Callable[[], Any]) -> None:
        self._look_up = look_up

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self._look_up()
