"""`mxops.accelerate()`: unmodified torch code on mxops's kernels."""

import functools
import inspect
import os
import sys
import threading
import weakref
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, NamedTuple, TypeVar, cast, overload

import torch
from torch.utils._contextlib import context_decorator

from mxops._loader import cuda_kernels, has_cuda_kernels, native
from mxops._memory import default_cap

_Names = str | Iterable[str]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_MEMORY = "memory"
_NAMES = frozenset([*native.stand_ins(), _MEMORY])


class _Request(NamedTuple):
    names: frozenset[str]
    memory_cap: int
    cuda: bool
    owner: weakref.ref["Acceleration"]


# The newest that has not been undone decides, so blocks may end in any order, as they do in threads.
_requests: list[_Request] = []
_lock = threading.RLock()
# A fork waits for the lock, so a child never finds it held by a thread that is gone.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def _apply() -> None:
    names, memory_cap, cuda = _requests[-1][:3] if _requests else (frozenset(), 0, False)
    native.set_serves_cuda(cuda)
    native.set_accelerated(names)
    native.set_memory_cap(memory_cap if _MEMORY in names else 0)


def _served() -> Counter[str]:
    return Counter({name: sum(calls.values()) for name, calls in native.stand_ins().items()})


def _named(argument: str, given: _Names) -> frozenset[str]:
    """A name brings its backward with it."""
    if not isinstance(given, Iterable):
        raise TypeError(f"mxops.accelerate: expected {argument} to be names, got {type(given).__name__}")
    names = [given] if isinstance(given, str) else list(given)
    for name in names:
        if not isinstance(name, str) or name not in _NAMES:
            raise ValueError(
                f"mxops.accelerate: {argument} has {name!r}, which is none of: {', '.join(sorted(_NAMES))}"
            )
    return _NAMES & {*names, *(f"{name} backward" for name in names)}


def _checked_cap(memory_cap: int | None) -> int:
    if memory_cap is None:
        return default_cap()
    if not isinstance(memory_cap, int) or isinstance(memory_cap, bool):
        raise TypeError(f"mxops.accelerate: expected memory_cap to be an int of bytes, got {memory_cap!r}")
    if memory_cap < 0:
        raise ValueError(f"mxops.accelerate: expected a memory_cap of at least 0, got {memory_cap}")
    return min(memory_cap, sys.maxsize)


def _checked_cuda(cuda: bool | None) -> bool:
    if not isinstance(cuda, bool | None):
        raise TypeError(f"mxops.accelerate: expected cuda to be True or False, got {cuda!r}")
    # Without a GPU there is nothing to miss, so one program can serve both kinds of machine.
    if cuda and torch.cuda.is_available() and not has_cuda_kernels():
        raise RuntimeError(f"mxops.accelerate: cuda=True needs the CUDA kernels. They were {cuda_kernels()}")
    return bool(cuda)


def _is_function(thing: object) -> bool:
    return callable(thing) and not isinstance(thing, type | torch.nn.Module)


def _decorated(function: Callable[..., Any], switch: Callable[[], "Acceleration"]) -> Callable[..., Any]:
    async def awaited(*args: Any, **kwargs: Any) -> Any:
        with switch():
            return await function(*args, **kwargs)

    async def streamed(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        with switch():
            async for item in function(*args, **kwargs):
                yield item

    if inspect.iscoroutinefunction(function):
        return functools.wraps(function)(awaited)
    if inspect.isasyncgenfunction(function):
        return functools.wraps(function)(streamed)
    return context_decorator(switch, function)


class Acceleration:
    """What `accelerate()` returns. It is in force from the start, until `undo()` or the end of its block."""

    def __init__(
        self,
        enabled: bool = True,
        *,
        only: _Names | None = None,
        skip: _Names | None = None,
        memory_cap: int | None = None,
        cuda: bool | None = False,
    ) -> None:
        if not isinstance(enabled, bool):
            raise TypeError(
                f"mxops.accelerate: expected True or False, got {type(enabled).__name__}. "
                "It applies to all torch code in the process, and takes no model"
            )
        wanted = _NAMES if only is None else _named("only", only)
        unwanted = _named("skip", () if skip is None else skip)
        request = _Request(
            wanted - unwanted if enabled else frozenset(),
            _checked_cap(memory_cap),
            _checked_cuda(cuda),
            weakref.ref(self),
        )
        self._again = functools.partial(
            Acceleration, enabled, only=wanted, skip=unwanted, memory_cap=memory_cap, cuda=cuda
        )
        self._at_start = _served()
        self._at_end: Counter[str] | None = None
        with _lock:
            # Nobody can undo a request whose owner is gone, so older ones will never decide again.
            final = [i for i, older in enumerate(_requests) if older.owner() is None]
            del _requests[: max(final, default=0)]
            _requests.append(request)
            _apply()

    def undo(self) -> None:
        """Goes back to what held without this call."""
        with _lock:
            if self._at_end is None:
                self._at_end = _served()
                _requests[:] = [request for request in _requests if request.owner() is not self]
                _apply()

    def report(self) -> dict[str, int]:
        """How many calls of each of torch's operators have been replaced while this was in force."""
        now = _served() if self._at_end is None else self._at_end
        return dict((now - self._at_start).most_common())

    def __enter__(self) -> "Acceleration":
        if self._at_end is not None:
            raise RuntimeError("mxops.accelerate: this one has been undone; call mxops.accelerate() again")
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __call__(self, function: _Function) -> _Function:
        """As a decorator, it is in force only while the function runs."""
        self.undo()
        if not _is_function(function):
            raise TypeError(
                f"mxops.accelerate: expected a function to decorate, got {type(function).__name__}. "
                "For a model, decorate its forward, or call it in a with block"
            )
        return cast(_Function, _decorated(function, self._again))

    def __repr__(self) -> str:
        return f"<mxops.Acceleration, having replaced {self.report() or 'nothing'}>"


@overload
def accelerate(
    enabled: bool = True,
    *,
    only: _Names | None = None,
    skip: _Names | None = None,
    memory_cap: int | None = None,
    cuda: bool | None = False,
) -> Acceleration: ...
@overload
def accelerate(enabled: _Function, /) -> _Function: ...
def accelerate(
    enabled: Any = True,
    *,
    only: _Names | None = None,
    skip: _Names | None = None,
    memory_cap: int | None = None,
    cuda: bool | None = False,
) -> Any:
    """Makes torch use mxops's kernels, in every thread, wherever they are faster.

    It stays on until `accelerate(False)`. It also works as a `with` block and as a decorator.
    Dropout and `multinomial` draw other numbers than torch's, and top-k may order ties differently.

    `only` and `skip` take the names that `report()` uses, and "memory" for the reuse of freed memory. At most
    `memory_cap` bytes of that are kept, by default a quarter of what the process may use.

    `cuda=True` also replaces softmax, dropout, top-k and sparse multiplication on a GPU.
    """
    switch = functools.partial(Acceleration, only=only, skip=skip, memory_cap=memory_cap, cuda=cuda)
    return switch()(enabled) if _is_function(enabled) else switch(enabled)
