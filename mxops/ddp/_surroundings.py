"""What the hook has to know about the program around it, and that DDP does not pass to a hook.

The DDP module and the GradScaler are each looked up once, among the live instances of their classes. Nothing
is patched, and neither is kept alive. If one is not found, the hook falls back on what is safe without it.
"""

import gc
import math
import warnings
import weakref
from typing import TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch.amp import GradScaler
from torch.nn.parallel import DistributedDataParallel

_T = TypeVar("_T")


def _instances(base: type[_T]) -> list[_T]:
    classes = [base]
    for known in classes:
        classes.extend(known.__subclasses__())
    return [found for found in gc.get_referrers(*classes) if issubclass(type(found), base)]


def _find_model(state: object, parameter: Tensor) -> DistributedDataParallel | None:
    def has_hook(model: DistributedDataParallel) -> bool:
        return any(registered is state for _, registered in model._comm_hooks)

    models = [model for model in _instances(DistributedDataParallel) if getattr(model, "_comm_hooks", None)]
    models = [model for model in models if any(own is parameter for own in model.parameters())]
    # The state may have been registered inside a wrapper, so it only settles ties.
    models = [model for model in models if has_hook(model)] or models
    return models[0] if len(models) == 1 else None


def _scalers_in_use() -> list[GradScaler]:
    return [scaler for scaler in _instances(GradScaler) if getattr(scaler, "_scale", None) is not None]


def _find_scaler() -> GradScaler | None:
    if not _scalers_in_use():
        return None
    gc.collect()  # one that the program has dropped does not count
    in_use = _scalers_in_use()
    if len(in_use) > 1:
        warnings.warn(
            "mxops.ddp: several GradScalers are in use, so residuals will not follow the loss scale. "
            "Name this model's with CompressionState(grad_scaler=...).",
            stacklevel=1,
        )
    return in_use[0] if len(in_use) == 1 else None


class Surroundings:
    def __init__(
        self, state: object, parameter: Tensor, group: dist.ProcessGroup | None, scaler: GradScaler | None
    ) -> None:
        model = _find_model(state, parameter)
        scaler = scaler or _find_scaler()
        self._model = weakref.ref(model) if model is not None else lambda: None
        self._scaler = weakref.ref(scaler) if scaler is not None else lambda: None
        self._model_found = model is not None
        # Tensors hash by identity.
        self._positions: dict[Tensor, int] = {
            own: i for i, own in enumerate(model.parameters() if model else ())
        }

        theirs = cast(dist.ProcessGroup, dist.group.WORLD if model is None else model.process_group)
        self.group: dist.ProcessGroup = theirs if group is None else group
        ours, expected = map(dist.get_process_group_ranks, (self.group, theirs))
        if model is not None and sorted(ours) != sorted(expected):
            raise ValueError(
                f"mxops.ddp: expected a process_group of the model's ranks {expected}, got {ours}"
            )

    @property
    def parameters(self) -> list[Tensor] | None:
        """In order of position, if the model is known."""
        return list(self._positions) if self._model_found else None

    def position(self, parameter: Tensor) -> int:
        """In the model, or else in the order of first appearance."""
        if self._model_found and parameter not in self._positions:
            raise ValueError(
                "mxops.ddp: this CompressionState already serves another model; give each its own"
            )
        return self._positions.setdefault(parameter, len(self._positions))

    @property
    def delivers_every_bucket(self) -> bool:
        model = self._model()
        return model is not None and not model.skip_all_reduce_unused_params

    @property
    def divides_by_active_ranks(self) -> bool:
        """Set by Join(..., divide_by_initial_world_size=False)."""
        return not getattr(self._model(), "_divide_by_initial_world_size", True)

    def loss_scale(self) -> float:
        scaler = self._scaler()
        scale = 1.0 if scaler is None else scaler.get_scale()
        # After a long run of overflows, the scale itself can leave float32's range.
        return scale if torch.finfo(torch.float32).tiny <= scale < math.inf else 1.0
