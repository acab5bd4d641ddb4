"""Loads submodules on first use, so that a program pays only for those it needs."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def submodules(
    package: dict[str, Any], short_names: Mapping[str, str] = {}, homes: Mapping[str, str] = {}
) -> Callable[[str], Any]:
    """The `__getattr__` for a package's `globals()`. `homes` gives the submodule that defines a name."""

    def load(name: str) -> Any:
        path = f"{package['__name__']}.{homes.get(name) or short_names.get(name, name)}"
        try:
            module = importlib.import_module(path)
        except ModuleNotFoundError as error:
            if error.name != path:
                raise
            public_name = package["__name__"].replace("mxops.gluon_compat", "mxnet")
            raise AttributeError(f"mxops.gluon_compat does not have {public_name}.{name}") from None
        package[name] = getattr(module, name) if name in homes else module
        return package[name]

    return load
