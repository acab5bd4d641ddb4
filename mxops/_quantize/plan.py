"""Which of a model's weights get how many bits, and why the others stay.

It goes by shapes and structure alone, so that a model on the meta device gets the same plan.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from mxops._names import parameters_under, paths_named
from mxops._quantize.layers import is_transposed, weight_names
from mxops._quantize.matrix import is_worth_packing
from mxops.ops._registration import KERNEL_FLOATS


class Owner(NamedTuple):
    path: str  # of the parameter, in the model
    layer: nn.Module
    name: str


@dataclass
class Step:
    """For one parameter, which it does not hold: that is freed as soon as it is replaced."""

    owners: list[Owner]
    bits: int = 0
    reason: str = ""  # for leaving it

    @property
    def weight(self) -> Tensor:
        """With a row for each output."""
        _, layer, name = self.owners[0]
        weight = getattr(layer, name)
        return weight.t() if is_transposed(layer) else weight


def _owners(model: nn.Module) -> Iterator[tuple[Tensor, list[Owner]]]:
    found: dict[Tensor, list[Owner]] = {}
    for path, layer in model.named_modules(remove_duplicate=False):
        for name, parameter in layer.named_parameters(recurse=False, remove_duplicate=False):
            found.setdefault(parameter, []).append(Owner(f"{path}.{name}".removeprefix("."), layer, name))
    yield from found.items()


def _skipped(model: nn.Module, skip: object) -> set[str]:
    """The paths of the parameters that `skip` names, or that lie in modules which it names."""
    modules = dict(model.named_modules(remove_duplicate=False))
    is_several = isinstance(skip, Iterable) and not isinstance(skip, str | nn.Module)
    skipped: set[str] = set()
    for entry in skip if is_several else [skip]:  # type: ignore[attr-defined]
        if isinstance(entry, str):
            paths = paths_named(model, entry)
        elif isinstance(entry, nn.Module | type):
            paths = [
                path
                for path, module in modules.items()
                if module is entry or (isinstance(entry, type) and isinstance(module, entry))
            ]
        else:
            raise TypeError(
                f"mxops.quantize: expected skip to hold names, modules or classes, got {type(entry).__name__}"
            )
        if not paths:
            shown = repr(entry) if isinstance(entry, str | type) else f"a {type(entry).__name__}"
            raise ValueError(f"mxops.quantize: skip has {shown}, which matches nothing in the model")
        skipped |= set(parameters_under(model, paths))
    return skipped


def _obstacle(owner: Owner) -> str:
    layer = owner.layer
    if nn.utils.parametrize.is_parametrized(layer) or isinstance(
        layer, nn.utils.parametrize.ParametrizationList
    ):
        return "parametrized"
    if owner.name not in weight_names(layer):
        return f"no quantized form of {type(layer).__name__}.{owner.name}"
    if getattr(layer, "max_norm", None) is not None:
        return "max_norm changes it"
    if "forward" in vars(layer):
        return "its forward has been replaced"
    return ""


def _reason_to_leave(weight: Tensor, step: Step, skipped: set[str]) -> str:
    owners = step.owners
    if any(owner.path in skipped for owner in owners):
        return "in skip"
    if obstacle := next(filter(None, map(_obstacle, owners)), ""):
        return obstacle
    if is_lazy(weight):
        return "not initialised yet"
    if (
        type(weight) is not nn.Parameter
        or weight.is_sparse
        or weight.dtype not in KERNEL_FLOATS
        or weight.dim() != 2
    ):
        return "not a plain float matrix"
    if len({is_transposed(owner.layer) for owner in owners}) > 1:
        return "tied to its own transpose"
    return "" if is_worth_packing(*step.weight.shape) else "too small to gain"


def plan(model: nn.Module, bits: int, skip: object) -> list[Step]:
    skipped = _skipped(model, skip)
    vocabularies = {layer.num_embeddings for layer in model.modules() if isinstance(layer, nn.Embedding)}
    steps = []
    for weight, owners in _owners(model):
        if not is_lazy(weight) and weight.dim() < 2:
            continue
        step = Step(owners)
        step.reason = _reason_to_leave(weight, step, skipped)
        if not step.reason:
            step.bits = 8 if _is_sensitive(step, vocabularies) else bits
        steps.append(step)
    return steps


def _is_sensitive(step: Step, vocabularies: set[int]) -> bool:
    """Embeddings, and the head that maps back to their tokens: no later layer averages its errors out."""
    rows, columns = step.weight.shape
    is_head = rows in vocabularies and rows > 4 * columns
    return is_head or any(isinstance(owner.layer, nn.Embedding) for owner in step.owners)
