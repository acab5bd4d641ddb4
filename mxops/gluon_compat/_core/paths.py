"""The public paths of modules and classes."""

import importlib
import re
import sys
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any

PACKAGE = "mxops.gluon_compat"
SHORT_NAMES = {
    "img": "image",
    "init": "initializer",
    "kv": "kvstore",
    "mod": "module",
    "mon": "monitor",
    "nd": "ndarray",
    "np": "numpy",
    "npx": "numpy_extension",
    "rnd": "random",
    "sym": "symbol",
    "viz": "visualization",
}


def missing(module: str, name: str) -> AttributeError:
    return AttributeError(f"{PACKAGE} does not have {module.replace(PACKAGE, 'mxnet')}.{name}")


def publish(module: str, *helpers: Any) -> None:
    """Makes a module the home that pickles name for what it offers from private ones, which may move.

    `helpers` are private classes and functions that such pickles hold as well.
    """
    names = vars(sys.modules[module])
    names.update({helper.__name__: helper for helper in helpers})
    for name in (*names.get("__all__", ()), *(helper.__name__ for helper in helpers)):
        thing = names.get(name)
        if isinstance(thing, type | FunctionType) and re.match(rf"{PACKAGE}.*\._", thing.__module__):
            thing.__module__, thing.__qualname__ = module, name


def submodules(
    package: dict[str, Any], short_names: Mapping[str, str] = {}, homes: Mapping[str, str] = {}
) -> Callable[[str], Any]:
    """A package's `__getattr__`, which loads submodules on first use. `homes` says which defines a name."""

    def load(name: str) -> Any:
        path = f"{package['__name__']}.{homes.get(name) or short_names.get(name, name)}"
        try:
            module = importlib.import_module(path)
        except ModuleNotFoundError as error:
            if error.name != path:
                raise
            raise missing(package["__name__"], name) from None
        package[name] = getattr(module, name) if name in homes else module
        return package[name]

    return load
