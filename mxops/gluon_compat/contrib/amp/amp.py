"""Automatic mixed precision is not implemented. Libraries import it, and ask whether it is on."""

from typing import NoReturn

__all__: list[str] = []

_amp_initialized = False


class _Missing(NotImplementedError, AttributeError):
    """Also an AttributeError, so that `hasattr` gives an answer."""


def __getattr__(name: str) -> NoReturn:
    raise _Missing(
        f"mxnet.contrib.amp.{name}: mxops.gluon_compat has no automatic mixed precision; "
        "use Block.cast('float16') and an optimizer with multi_precision=True"
    )
