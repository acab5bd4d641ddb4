"""Modules that make their names at run time hide a misspelt one from the type checker."""

import ast
import functools
import importlib
import inspect

import pytest

import mxops.gluon_compat as mx

from support import ROOT


def chains(tree):
    for node in ast.walk(tree):
        names = []
        while isinstance(node, ast.Attribute):
            names, node = [node.attr, *names], node.value
        if names and isinstance(node, ast.Name):
            yield node.id, names


def exists(owner, names):
    for name in names:
        if not inspect.ismodule(owner):
            return True
        if not hasattr(owner, name):
            return False
        owner = getattr(owner, name)
    return True


def test_every_name_that_we_look_up_in_our_own_modules_exists():
    absent, tried = [], 0
    for path in (ROOT / "mxops/gluon_compat").rglob("*.py"):
        if path.parent.name == "path":  # importing that file installs the alias
            continue
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        tree, names = ast.parse(path.read_text()), vars(importlib.import_module(name))
        rebound = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        rebound |= {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        for root, chain in chains(tree):
            owner = (
                mx.nd if root == "F" and "F" not in names else None if root in rebound else names.get(root)
            )
            if inspect.ismodule(owner) and owner.__name__.startswith("mxops"):
                tried += 1
                absent += (
                    []
                    if exists(owner, chain) or (root == "F" and exists(mx.sym, chain))
                    else [(name, root, chain)]
                )
    assert tried > 300 and not absent


@pytest.mark.parametrize("path", ["np.zerros", "npx.softmx", "contrib.amp.innit", "nd.rellu", "io.io.Iter"])
def test_a_misspelt_name_is_refused_at_once(path):
    with pytest.raises(AttributeError, match=path.rpartition(".")[2]):
        functools.reduce(getattr, path.split("."), mx)
