"""The public functions, and the choice of which modules are captured as one."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import TypeVar

from torch import nn

from mxops._hybridize.kin import Kin
from mxops._hybridize.places import find_indices
from mxops._hybridize.region import Region

_Model = TypeVar("_Model", bound=nn.Module)
# More like blocks than this are captured once and called one by one, which keeps the start short.
_LONGEST_STACK = 6


def hybridize(model: _Model, active: bool = True, *, skip_padding: bool = False) -> _Model:
    """Makes `model` run its operators in bulk, from C++, whenever gradients are off. Changes it in place.

    The first calls capture it. What cannot be captured runs as before; `mxops.explain` tells what and why.

    Args:
        model: Any module. It keeps its class, its `state_dict` and its weights, of which no copy is made.
        active: False undoes it.
        skip_padding: Computes only the positions that the attention mask keeps, and gives zeros elsewhere.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"mxops.hybridize: expected an nn.Module, got {type(model).__name__}")
    if not isinstance(active, bool) or not isinstance(skip_padding, bool):
        raise TypeError(
            f"mxops.hybridize: expected active and skip_padding to be bools, got {active!r}, {skip_padding!r}"
        )
    for module in model.modules():
        if region := region_of(module):
            region.remove(module)
    if not active:
        return model
    structures: dict[nn.Module, Hashable] = {}
    alike: dict[Hashable, dict[str, nn.Module]] = defaultdict(dict)
    for name, module in model.named_modules():
        if module is model or is_worth_capturing(module):
            alike[_structure(module, structures)][name] = module
    has_images = any(isinstance(each, nn.Conv2d | nn.Conv3d) for each in model.modules())
    for blocks in alike.values():
        stack = _longest_stack(next(iter(blocks.values())), structures)
        # Only the whole model can show that padding reaches no result.
        skips_padding = skip_padding and "" in blocks
        if stack > _LONGEST_STACK and not skips_padding:
            continue
        kin = Kin(find_indices(blocks), len(blocks), stack, has_images, skips_padding)
        for module in blocks.values():
            if module._compiled_call_impl is None:  # or torch.compile has it
                Region(module, kin)
    return model


def region_of(module: nn.Module) -> Region | None:
    region = vars(module).get("_compiled_call_impl")
    return region if isinstance(region, Region) else None


def is_worth_capturing(module: nn.Module) -> bool:
    """One of torch's own layers alone would not repay its guards."""
    if type(module).forward is nn.Module.forward:
        return False
    return (
        bool(module._modules)
        or isinstance(module, nn.Linear)
        or not type(module).__module__.startswith("torch.")
    )


def _structure(module: nn.Module, known: dict[nn.Module, Hashable]) -> Hashable:
    if module not in known:
        known[module] = None  # a module may hold its own parent
        own = {**module._parameters, **module._buffers}
        weights = [
            (name, x.shape) for name, x in own.items() if x is not None and not nn.parameter.is_lazy(x)
        ]
        children = [(name, _structure(child, known)) for name, child in module.named_children()]
        known[module] = hash((type(module), *weights, *children))
    return known[module]


def _is_block(module: nn.Module) -> bool:
    return len(list(module.modules())) > 3


def _longest_stack(module: nn.Module, known: dict[nn.Module, Hashable]) -> int:
    counts = (
        Counter(known[block] for name, block in each.named_children() if name.isdigit() and _is_block(block))
        for each in module.modules()
    )
    return max((max(count.values(), default=0) for count in counts), default=0)
