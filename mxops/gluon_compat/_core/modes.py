"""The switches that scopes set, for each thread."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any


class _Modes(threading.local):
    recording = False
    training = False
    numpy_shapes = False  # whether ranks and sizes of 0 are real, rather than unknown
    numpy_arrays = False  # whether Gluon makes the arrays of mx.np
    # Whether `nd` and `sym` take those of mx.np as well, so that a layer is written once for both.
    mixes_kinds = False
    follows_torch_loss = False  # whether output layers pass on the gradient that they get, as under to_torch
    bulk_size = 0  # of mx.engine
    precision: Any = None  # the rules of mixed precision. On the class, they hold in every thread.


modes = _Modes()


@contextlib.contextmanager
def switched(**settings: object) -> Iterator[None]:
    """Also a decorator."""
    own = vars(modes)
    before = {name: own[name] for name in settings if name in own}  # the others follow the class
    own.update(settings)
    try:
        yield
    finally:
        for name in settings:
            own.pop(name, None)
        own.update(before)
