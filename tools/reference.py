"""Writes docs/reference.md from the docstrings of the public names: make names"""

import inspect
import re
from pathlib import Path

import mxops
import mxops.gluon_compat

PAGE = Path(__file__).parents[1] / "docs/reference.md"
INTRODUCTION = """# Reference

Every public name, from its docstring; `make names` generates this page. The rest of `mxops.gluon_compat` has
[MXNet's names](mxnet.md).
"""
NAMES = {
    mxops: [name for name in mxops.__all__ if name != "nn"],
    mxops.nn: mxops.nn.__all__,
    mxops.ddp: mxops.ddp.__all__,
    mxops.gluon_compat: ["from_torch", "install", "to_source", "to_torch"],
}


def signature(thing):
    found = inspect.signature(thing)
    parameters = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def entry(name, thing):
    assert thing.__doc__, f"{name} has no docstring"
    call = signature(thing) if callable(thing) else ""
    text = re.sub(
        r"^    (\w+):", r"- `\1`:", inspect.cleandoc(thing.__doc__).replace("Args:\n", ""), flags=re.M
    )
    return f"**`{name}{call}`**  \n{text}\n"


def page():
    parts = [INTRODUCTION]
    for module, names in NAMES.items():
        parts.append(f"## `{module.__name__}`\n")
        for name in names:
            parts.append(entry(name, thing := getattr(module, name)))
            members = vars(thing).items() if inspect.isclass(thing) else ()
            parts += [
                entry(f"{name}.{key}", member)
                for key, member in members
                if key[0] != "_" and (callable(member) or isinstance(member, property)) and member.__doc__
            ]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page())
