"""What became of each part of a hybridized model."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from torch import Tensor, nn

from mxops._hybridize.hybridize import is_worth_capturing, region_of
from mxops._hybridize.region import Region

_FUSED = {
    "_linears": "linear",
    "_convolve": "convolution",
    "_normalize": "norm",
    "_rotate": "rotary",
    "_attend": "attention",
    "_append": "growing cache",
}


def explain(model: nn.Module) -> str:
    """Tells which parts of a hybridized `model` ran in bulk in their last call, and why others did not."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"mxops.explain: expected an nn.Module, got {type(model).__name__}")
    if not any(map(region_of, model.modules())):
        return "This model is not hybridized."
    parts = list(_parts(model, "", set()))
    lines = Counter(
        (re.sub(r"\b\d+\b", "*", name) or "the model", type(region.module).__name__, _story(region))
        for name, region in parts
    )
    in_bulk = _weights(region.module for _, region in parts if region.reason is None)
    # A lone layer of torch's, such as an embedding, is one operator as it is.
    lone = _weights(each for each in model.modules() if not each._modules and not is_worth_capturing(each))
    total = _size(_weights([model]) - lone | in_bulk)
    share = _size(in_bulk) / total if total else float(any(region.reason is None for _, region in parts))
    rows = [
        f"{name} ({kind}{f', {count} times' * (count > 1)}): {story}"
        for (name, kind, story), count in lines.items()
    ]
    return "\n".join([f"{share:.0%} of the weights are in captured modules.", *rows])


def _parts(module: nn.Module, name: str, seen: set[nn.Module]) -> Iterator[tuple[str, Region]]:
    """The outermost that were captured, and those around them that were called."""
    seen.add(module)
    region = region_of(module)
    if region and (region.reason != region.NOT_CALLED or not name):
        yield name, region
    for inner, child in module.named_children() if not region or region.reason else ():
        if child not in seen:
            yield from _parts(child, f"{name}.{inner}".removeprefix("."), seen)


def _weights(modules: Iterable[nn.Module]) -> set[Tensor]:
    return {each for module in modules for each in (*module.parameters(), *module.buffers())}


def _size(weights: set[Tensor]) -> int:
    return sum(each.numel() * each.element_size() for each in weights if not nn.parameter.is_lazy(each))


def _story(region: Region) -> str:
    if region.reason:
        return f"runs in Python: {region.reason}"
    program, count = region.entrances[0].capture.captured.program, len(region.entrances)
    fused = ", ".join(f"{times} {name}" for key, name in _FUSED.items() if (times := program.operators[key]))
    left = f"{program.operators.total()} ({fused})" if fused else program.operators.total()
    facts = [
        "captured once" if count == 1 else f"captured {count} times",
        f"{program.traced} operators became {left}",
        program.remark,
    ]
    return "; ".join(filter(None, facts))
