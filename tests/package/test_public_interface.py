"""What is promised to keep working. A line of public_interface.txt may be added, or gain an argument with a
default at its end, but never go. Run this file to write the list. MXNet's own names and signatures are held
by gluon_compat/test_public_names.py."""

import argparse
import importlib
import inspect
from pathlib import Path

import torch

import mxops
import mxops.gluon_compat

LISTED = Path(__file__).with_name("public_interface.txt")
COMMANDS = {
    "bench": ("mxops._bench.command", "configure"),
    "scan": ("mxops.gluon_compat._tools.scan", "add_arguments"),
    "convert": ("mxops.gluon_compat._export.command", "add_arguments"),
}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])


def lines_for(path, thing):
    yield f"{path}{signature(thing)}"
    for name, member in vars(thing).items() if inspect.isclass(thing) else ():
        if not name.startswith("_"):
            yield f"{path}.{name}{signature(member) if callable(member) else ''}"


def interface():
    modules = {module: module.__all__ for module in (mxops, mxops.nn, mxops.ddp)}
    for module, names in (modules | {mxops.gluon_compat: ["from_torch", "install", "to_torch"]}).items():
        for name in names:
            if callable(thing := getattr(module, name)):
                yield from lines_for(f"{module.__name__}.{name}", thing)
    for name in sorted(torch._C._dispatch_get_all_op_names()):
        if name.startswith("mxops::") and name.removeprefix("mxops::") in mxops.__all__:
            yield str(torch._C._get_schema(name, ""))
    for command, (module, function) in COMMANDS.items():
        getattr(importlib.import_module(module), function)(parser := argparse.ArgumentParser(add_help=False))
        for action in parser._actions:
            yield f"python -m mxops {command} {' '.join(action.option_strings) or action.dest.upper()}"


def test_names_and_signatures_are_the_promised_ones():
    assert list(interface()) == LISTED.read_text().splitlines()


if __name__ == "__main__":
    LISTED.write_text("".join(f"{line}\n" for line in interface()))
