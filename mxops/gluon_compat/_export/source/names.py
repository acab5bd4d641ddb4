"""Identifiers for the source. Nothing else of a graph's text reaches it."""

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Container, Sequence

from torch import nn

from mxops.gluon_compat._export.source import helpers

_LONGEST = 40
_TAKEN = {
    *keyword.kwlist,
    *dir(helpers),
    *["F", "I", "O", "Model", "Path", "Tensor", "l", "layer", "load", "nn", "self", "torch"],
}
_TAKEN_IN_MODULES = {*keyword.kwlist, *dir(nn.Module()), *dir(nn.Sequential)}


def _identifier(text: str, fallback: str) -> str:
    name = re.sub(r"[\W_]+", "_", text, flags=re.ASCII)[-_LONGEST:].strip("_")
    return name if name[:1].isalpha() else f"{fallback}_{name}".rstrip("_")


def last_word(name: str) -> str:
    """Gluon puts the names of all enclosing blocks before it."""
    words = re.findall(r"[A-Za-z]+", name)
    return words[-1].lower() if words else "weight"


def attribute(text: str) -> str:
    name = _identifier(text, "layer")
    return f"{name}_" if name in _TAKEN_IN_MODULES else name


def variable(text: str, fallback: str = "x") -> str:
    name = _identifier(text, fallback)
    return f"{name}_" if name in _TAKEN or hasattr(builtins, name) else name


def unused(name: str, taken: Container[str]) -> str:
    stem = f"{name}_" if name[-1].isdigit() else name
    number = 2
    while name in taken:
        name, number = f"{stem}{number}", number + 1
    return name


def numbered(names: Sequence[str]) -> list[str]:
    """Those that come several times become conv1, conv2, and so on."""
    counts, seen = Counter(names), Counter[str]()
    found: dict[str, None] = {}
    for name in names:
        seen[name] += 1
        wanted = name if counts[name] == 1 else f"{name}{'_' * name[-1].isdigit()}{seen[name]}"
        found[unused(wanted, found)] = None
    return list(found)


def snake_case(class_name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", class_name.replace("ReLU", "Relu")).lower()
