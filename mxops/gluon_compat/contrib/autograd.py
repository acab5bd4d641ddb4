"""The first form of autograd, in which training and recording are one switch."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from mxops.gluon_compat import autograd
from mxops.gluon_compat.autograd import mark_variables
from mxops.gluon_compat.ndarray import NDArray, zeros_like

__all__ = [
    "NDArray",
    "TrainingStateScope",
    "backward",
    "compute_gradient",
    "grad",
    "grad_and_loss",
    "mark_variables",
    "set_is_training",
    "test_section",
    "train_section",
    "zeros_like",
]


def set_is_training(is_train: bool) -> bool:
    """Returns the previous state."""
    autograd.set_training(is_train)
    return autograd.set_recording(is_train)


class TrainingStateScope(autograd._Scope):
    def __init__(self, enter_state: bool) -> None:
        super().__init__(bool(enter_state), enter_state)


def train_section() -> AbstractContextManager[None]:
    return TrainingStateScope(True)


def test_section() -> AbstractContextManager[None]:
    return TrainingStateScope(False)


def backward(outputs: Any, out_grads: Any = None, retain_graph: bool = False) -> None:
    autograd.backward(outputs, out_grads, retain_graph)


def compute_gradient(outputs: Any) -> None:
    autograd.backward(outputs)


def grad_and_loss(func: Callable[..., Any], argnum: int | list[int] | None = None) -> Callable[..., Any]:
    """A function that gives a list of gradients, for all arguments or those at `argnum`, and the result."""

    @functools.wraps(func)
    def differentiated(*args: Any) -> tuple[list[NDArray | None], Any]:
        places = range(len(args)) if argnum is None else [argnum] if isinstance(argnum, int) else argnum
        for place in places:
            if not isinstance(args[place], NDArray):
                raise AssertionError(f"expected an NDArray as argument {place}, got {args[place]!r}")
            args[place].attach_grad()
        with autograd.record():
            result = func(*args)
        autograd.backward(result)
        return [args[place].grad for place in places], result

    return differentiated


def grad(func: Callable[..., Any], argnum: int | list[int] | None = None) -> Callable[..., Any]:
    """`grad_and_loss` without the result."""
    both = grad_and_loss(func, argnum)
    return functools.wraps(func)(lambda *args: both(*args)[0])
