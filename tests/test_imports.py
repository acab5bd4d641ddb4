"""Imports run one way. Those inside a function, which MXNet's methods need here and there, load nothing at
import time and so count only for the layers."""

import ast
import graphlib

import pytest

from support import ROOT

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text()
    )
    for path in ROOT.glob("mxops/**/*.py")
}
COMPAT = "mxops.gluon_compat"
BELOW_ARRAYS = [
    f"{COMPAT}.{name}" for name in ("_dtypes", "_modes", "base", "context", "formats", "operators")
]
# What each part may import besides itself. The first match counts, and "mxops" alone is the public interface.
LAYERS = {
    "mxops._build": [],
    "mxops._loader": ["mxops._build"],
    "mxops.ops": ["mxops._loader"],
    "mxops.ddp": ["mxops", "mxops.ops"],
    f"{COMPAT}.formats.states": [COMPAT],  # pickles of optimizers
    f"{COMPAT}.formats": BELOW_ARRAYS[:-1],
    f"{COMPAT}.operators": ["mxops", *BELOW_ARRAYS],
    f"{COMPAT}._graph": BELOW_ARRAYS,
    f"{COMPAT}.kvstore": ["mxops", "mxops.ddp", COMPAT],
    COMPAT: ["mxops", "mxops._loader"],
}


def imports(node, deferred):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import):
            yield from (alias.name for alias in child.names)
        elif isinstance(child, ast.ImportFrom):
            names = (f"{child.module}.{alias.name}" for alias in child.names)
            yield from (name if name in MODULES else child.module for name in names)
        elif isinstance(child, ast.If) and "TYPE_CHECKING" in ast.dump(child.test):
            continue
        elif deferred or not isinstance(child, ast.FunctionDef):
            yield from imports(child, deferred)


def ours(module, deferred):
    return set(imports(MODULES[module], deferred)) & MODULES.keys() - {module}


def is_in(module, part):
    return module == part or (part != "mxops" and module.startswith(f"{part}."))


def test_no_cycle():
    order = graphlib.TopologicalSorter({module: ours(module, deferred=False) for module in MODULES})
    assert set(order.static_order()) == set(MODULES)


@pytest.mark.parametrize("layer", LAYERS)
def test_layers(layer):
    members = [m for m in MODULES if next((part for part in LAYERS if is_in(m, part)), None) == layer]
    allowed = [layer, *LAYERS[layer]]
    assert members
    assert not [
        (module, other)
        for module in members
        for other in ours(module, deferred=True)
        if not any(is_in(other, part) for part in allowed)
    ]


def test_nothing_else_imports_the_mxnet_interface():
    outside = [module for module in MODULES if not is_in(module, COMPAT)]
    assert not [(m, other) for m in outside for other in ours(m, deferred=True) if is_in(other, COMPAT)]
