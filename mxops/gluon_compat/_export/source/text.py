"""Puts the file together."""

import ast
import inspect
import itertools
import re
from collections.abc import Collection, Iterator, Sequence

from mxops.gluon_compat._export.source import helpers
from mxops.gluon_compat._export.source.classes import Class, construction
from mxops.gluon_compat._export.source.steps import Layer, Weight

WEIGHTS_SUFFIX = ".weights.pt"
_WIDTH = 88

_LOAD = f'''def load() -> Model:
    """With its weights, and in evaluation mode."""
    model = Model()
    path = Path(__file__).with_suffix("{WEIGHTS_SUFFIX}")
    model.load_state_dict(torch.load(path, weights_only=True))
    return model.eval()'''


def _lists_in(line: str) -> Iterator[tuple[int, list[int]]]:
    """For each call or list, how deep it lies, and where its brackets and commas are."""
    open_lists: list[list[int]] = []
    for at, character in enumerate(line):
        if character in "([":
            open_lists.append([at])
        elif character == "," and open_lists:
            open_lists[-1].append(at)
        elif character in ")]":
            marks = [*open_lists.pop(), at]
            follows_name = bool(re.match(r"[\w)\]]", line[marks[0] - 1]))
            is_generator = (
                re.fullmatch(r"[^*].* for _ in range\(\d+\)", line[marks[0] + 1 : at]) and len(marks) == 2
            )
            if follows_name == (character == ")") and at > marks[0] + 1 and not is_generator:
                yield len(open_lists), marks


def _wrapped(line: str, indent: int) -> list[str]:
    if indent + len(line) > _WIDTH and re.fullmatch(r"return \w+(, \w+)+", line):
        first, *others = _wrapped(f"return({line.removeprefix('return ')})", indent)
        return [first.replace("(", " ("), *others]
    lists = [(marks[0] - marks[-1], depth, marks) for depth, marks in _lists_in(line)]
    if indent + len(line) <= _WIDTH or not lists or line.lstrip().startswith(("#", '"')):
        return [" " * indent + line]
    indent += len(line) - len(line.lstrip())
    marks = min(lists)[2]
    items = [line[begin + 1 : end].strip() + "," for begin, end in itertools.pairwise(marks)]
    inside = [" " * (indent + 4) + " ".join(items).removesuffix(",")]
    if len(inside[0]) > _WIDTH:
        inside = [wrapped for item in items for wrapped in _wrapped(item, indent + 4)]
    return [" " * indent + line[: marks[0] + 1].lstrip(), *inside, " " * indent + line[marks[-1] :]]


def _method(head: str, lines: Sequence[str]) -> str:
    return "\n".join([*_wrapped(head, 4), *(wrapped for line in lines for wrapped in _wrapped(line, 8))])


def _class(made: Class, last_in_init: Sequence[str] = (), notes: Sequence[str] = ()) -> str:
    instance, head = made.first, f"def __init__({', '.join(['self', *made.signature])}):"
    if instance.chain:
        call = construction(instance.chain, made.parameters).replace("nn.Sequential", "super().__init__", 1)
        return f"class {made.name}(nn.Sequential):\n{_method(head, [call])}"
    lines = [
        f"self.{name} = {construction(layer, made.parameters)}" for name, layer in instance.layers.items()
    ]
    methods = [_method(head, ["super().__init__()", *lines, *last_in_init])] * bool(lines)
    body = [*instance.lines[:-1], *(f"# {note}" for note in notes), instance.lines[-1]]
    methods.append(_method(f"def forward({', '.join(['self', *instance.inputs.values()])}):", body))
    return f"class {made.name}(nn.Module):\n" + "\n\n".join(methods)


def weights_of(model: Class) -> dict[tuple[str, ...], Weight]:
    return dict(Layer("Model", "", parts=model.first.layers).all_weights())


def _ties_and_frozen(model: Class, frozen: Collection[str]) -> Iterator[str]:
    first_places: dict[object, str] = {}
    for path, weight in weights_of(model).items():
        place = "self" + "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in path)
        if (first := first_places.setdefault(weight.identity, place)) != place:
            yield f"{place} = {first}"
        elif weight.entry[0].name in frozen and not weight.entry[0].op and weight.part != "fixed":
            yield f"{place}.requires_grad_(False)"


def _helpers_for(code: str) -> list[str]:
    used = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    texts = []
    for name, helper in vars(helpers).items():
        if name in used and getattr(helper, "__module__", None) == helpers.__name__:
            text = inspect.getsource(helper).strip()
            texts += [*_helpers_for(text), text]
    return list(dict.fromkeys(texts))


def source(classes: list[Class], inputs: Sequence[str], notes: Sequence[str], frozen: Collection[str]) -> str:
    """`inputs` describes each input, and `notes` go before the model's results."""
    *blocks, model = classes
    code = "\n\n\n".join(
        [*map(_class, blocks), _class(model, list(_ties_and_frozen(model, frozen)), notes), _LOAD]
    )
    code = "\n\n\n".join([*_helpers_for(code), code])
    used = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    pairs = zip(model.first.inputs.values(), inputs, strict=True)
    described = "".join(f"{name}: {description}\n" for name, description in pairs)
    imports = [
        "from pathlib import Path\n",
        "import torch",
        *["import torch.nn.functional as F"] * ("F" in used),
    ]
    imports.append(f"from torch import {'Tensor, ' * ('Tensor' in used)}nn")
    opening = f'"""A converted model, which takes these inputs:\n\n{described}"""\n\n'
    return opening + "\n".join(imports) + f"\n\n\n{code}\n"
