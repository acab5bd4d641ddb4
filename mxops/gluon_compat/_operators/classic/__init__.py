"""MXNet's operators as functions on tensors, with a file for each family. Internal to mxops.gluon_compat."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__: list[str] = []
