"""Automatic mixed precision, which is never on."""

import importlib

__all__: list[str] = []

__getattr__ = importlib.import_module(f"{__name__}.amp").__getattr__
