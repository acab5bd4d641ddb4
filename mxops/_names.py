"""How users name the parts of a model."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from torch import nn


def parameters_under(model: nn.Module, paths: Iterable[str]) -> dict[str, nn.Parameter]:
    """Those at the paths, and those in the modules there."""
    prefixes = tuple(f"{path}." if path else "" for path in paths)
    everything = model.named_parameters(remove_duplicate=False)
    return {path: parameter for path, parameter in everything if f"{path}.".startswith(prefixes)}


def paths_named(model: nn.Module, name: str) -> list[str]:
    """Of the modules and parameters whose path is `name` or ends in it. It may hold wildcards."""
    parts = [*model.named_modules(remove_duplicate=False), *model.named_parameters(remove_duplicate=False)]
    return [path for path, _ in parts if fnmatchcase(path, name) or fnmatchcase(path, f"*.{name}")]
