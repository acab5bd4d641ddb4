"""Holds the interpreter's exit until the process group's threads have left our callbacks.

A callback lets backward return before it has itself returned. If the program then ends, Python stops that
thread inside torch's C++, which aborts the process.
"""

import atexit
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

_Callback = TypeVar("_Callback", bound=Callable[..., Any])
_PATIENCE_SECONDS = 2  # a collective with a dead rank never calls back

# torch drops a callback once it has run.
_unfinished: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()


def awaited_at_exit(callback: _Callback) -> _Callback:
    _unfinished.add(callback)
    return callback


@atexit.register
def _await_callbacks() -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while _unfinished and time.monotonic() < deadline:
        time.sleep(0.001)
