"""Finds what DDP does not pass to a hook: the DDP module, and the GradScaler. Neither is kept alive."""

import gc
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.amp import GradScaler
from torch.distributed._composable.replicate import DDP as Replicated
from torch.distributed._composable.replicate import replicate
from torch.nn.parallel import DistributedDataParallel
from torch.utils.hooks import RemovableHandle

_T = TypeVar("_T")

# While a state does not know its model, a global hook notes the modules that run forward.
_waiting: weakref.WeakSet[object] = weakref.WeakSet()
_noted: weakref.WeakSet[nn.Module] = weakref.WeakSet()
_global_hook: list[RemovableHandle] = []


def ddp_inside(module: nn.Module) -> DistributedDataParallel | None:
    """`replicate` makes its DDP module in the first forward pass."""
    if isinstance(module, Replicated):
        return getattr(replicate.state(module), "_ddp", None)
    return module if isinstance(module, DistributedDataParallel) else None


def hooks_of(model: DistributedDataParallel | None) -> list[tuple[Callable[..., Any], object]]:
    return getattr(model, "_comm_hooks", [])


def wait_for_model(state: object) -> None:
    _waiting.add(state)
    if not _global_hook:
        _global_hook.append(nn.modules.module.register_module_forward_pre_hook(_before_forward))


def stop_waiting(*states: object) -> None:
    for state in states:
        if state in _waiting:
            _waiting.remove(state)
    if _global_hook and not _waiting:
        _global_hook.pop().remove()


@torch.compiler.disable
def note(module: nn.Module) -> None:
    _noted.add(module)
    stop_waiting(*(state for _, state in hooks_of(ddp_inside(module))))


def _before_forward(module: nn.Module, _: object) -> None:
    if isinstance(module, (DistributedDataParallel, Replicated)):
        note(module)
    elif not torch.compiler.is_compiling() and not _waiting:
        stop_waiting()


def exists(group: dist.ProcessGroup) -> bool:
    try:
        dist.get_process_group_ranks(group)
    except (KeyError, ValueError):
        return False
    return True


def _instances(base: type[_T]) -> list[_T]:
    """Those that the garbage collector knows, which leaves out all from before a gc.freeze()."""
    classes = [base]
    for known in classes:
        classes.extend(known.__subclasses__())
    return [found for found in gc.get_referrers(*classes) if issubclass(type(found), base)]


def _owner(state: object, parameter: Tensor, modules: Iterable[nn.Module]) -> DistributedDataParallel | None:
    models = [model for model in map(ddp_inside, modules) if model is not None and hooks_of(model)]
    models = [model for model in models if any(own is parameter for own in model.parameters())]
    # These only settle ties: a wrapper may hide the state, and a destroyed group needs an error of its own.
    models = [model for model in models if exists(model.process_group)] or models
    models = [model for model in models if any(own is state for _, own in hooks_of(model))] or models
    return models[0] if len(models) == 1 else None


def find_model(state: object, parameter: Tensor) -> DistributedDataParallel | None:
    """The global hook misses a direct call of `forward`, and a state's second model."""
    stop_waiting(state)
    model = _owner(state, parameter, list(_noted))
    if model is None or not exists(model.process_group):
        model = _owner(state, parameter, [*{*_noted, *_instances(DistributedDataParallel)}])
    return model


def _scalers_in_use() -> list[GradScaler]:
    return [scaler for scaler in _instances(GradScaler) if getattr(scaler, "_scale", None) is not None]


def _is_heap_frozen() -> bool:
    return not any(found is GradScaler.__mro__ for found in gc.get_referrers(GradScaler))


def _find_scaler(is_vital: bool) -> GradScaler | None:
    in_use = []
    if _scalers_in_use():
        gc.collect()  # one that the program has dropped does not count
        in_use = _scalers_in_use()
    if len(in_use) > 1 or (is_vital and not in_use and _is_heap_frozen()):
        cause = "several GradScalers are in use" if in_use else "gc.freeze() hides any GradScaler"
        raise RuntimeError(
            f"mxops.ddp: residuals and a threshold have to follow the loss scale, but {cause}. "
            "Name this model's with grad_scaler=..., or pass GradScaler(enabled=False) if it has none."
        )
    return in_use[0] if in_use else None


class LossScale:
    """Looks for the scaler at its first use. It is vital to a threshold; residuals hardly suffer without."""

    def __init__(self, scaler: GradScaler | None, is_vital: bool) -> None:
        self._scaler: Callable[[], GradScaler | None] | None = weakref.ref(scaler) if scaler else None
        self._is_vital = is_vital

    def on(self, device: torch.device) -> Tensor | None:
        """As a tensor, since reading the number would wait for the device."""
        if self._scaler is None:
            found = _find_scaler(self._is_vital)
            self._scaler = weakref.ref(found) if found else lambda: None
        scaler = self._scaler()
        return scaler.scale(torch.ones((), dtype=torch.float32, device=device)) if scaler else None
