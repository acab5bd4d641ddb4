"""`mxops.accelerate()`: unmodified torch code on mxops's kernels."""

import threading
import warnings
import weakref
from collections import Counter
from typing import NamedTuple

from mxops._loader import native


class _Request(NamedTuple):
    enabled: bool
    owner: weakref.ref["Acceleration"]


# The newest that has not been undone decides, so blocks may end in any order, as they do in threads.
_requests: list[_Request] = []
_lock = threading.RLock()


def _apply() -> None:
    if native.set_accelerated(bool(_requests) and _requests[-1].enabled):
        warnings.warn(
            "mxops.accelerate() ended after a checkpointed forward pass and before its backward pass, which "
            "would draw other dropout masks and give wrong gradients. Call backward() before it ends.",
            RuntimeWarning,
            stacklevel=4,
        )


class Acceleration:
    """What `accelerate()` returns. It is in force from the start, until `undo()` or the end of its block."""

    def __init__(self, enabled: bool = True) -> None:
        if not isinstance(enabled, bool):
            raise TypeError(
                f"mxops.accelerate: expected True or False, got {type(enabled).__name__}. "
                "It applies to all torch code in the process, and takes no model"
            )
        self._at_start = Counter(native.replaced_calls())
        self._at_end: Counter[str] | None = None
        with _lock:
            # Nobody can undo a request whose owner is gone, so older ones will never decide again.
            final = [i for i, request in enumerate(_requests) if request.owner() is None]
            del _requests[: max(final, default=0)]
            _requests.append(_Request(enabled, weakref.ref(self)))
            _apply()

    def undo(self) -> None:
        """Goes back to what held without this call."""
        with _lock:
            if self._at_end is None:
                self._at_end = Counter(native.replaced_calls())
                _requests[:] = [request for request in _requests if request.owner() is not self]
                _apply()

    def report(self) -> dict[str, int]:
        """How many calls of each of torch's operators have been replaced while this was in force."""
        now = Counter(native.replaced_calls()) if self._at_end is None else self._at_end
        return dict((now - self._at_start).most_common())

    def __enter__(self) -> "Acceleration":
        if self._at_end is not None:
            raise RuntimeError("mxops.accelerate: this one has been undone; call mxops.accelerate() again")
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        return f"<mxops.Acceleration, having replaced {self.report() or 'nothing'}>"


def accelerate(enabled: bool = True) -> Acceleration:
    """Makes torch use mxops's CPU kernels, in every thread, wherever they are faster.

    Call it as a switch, which `accelerate(False)` turns off, or use it in a `with` block. Dropout draws other
    masks than torch's, and top-k may order ties differently.
    """
    return Acceleration(enabled)
