"""What the hook has to know about the DDP module that calls it."""

import weakref

import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from mxops.ddp._discovery import exists


def choose_group(named: dist.ProcessGroup | None, own: dist.ProcessGroup) -> dist.ProcessGroup:
    """Between the group that the user named and the model's own. A named one lapses once it is destroyed."""
    if not exists(own):
        raise RuntimeError("mxops.ddp: the model's process group has been destroyed; wrap the model again")
    if named is None or not exists(named):
        return own
    ours, expected = map(dist.get_process_group_ranks, (named, own))
    if sorted(ours) != sorted(expected):
        raise ValueError(f"mxops.ddp: expected a process_group of the model's ranks {expected}, got {ours}")
    return named


class Surroundings:
    def __init__(self, model: DistributedDataParallel | None, named: dist.ProcessGroup | None) -> None:
        self._model = None if model is None else weakref.ref(model)
        # Tensors hash by identity.
        self._positions: dict[Tensor, int] = {}
        if model is not None:
            self._positions = {own: position for position, own in enumerate(model.parameters())}
            self._models_group = model.process_group
            self.group = choose_group(named, model.process_group)
        elif named is not None and exists(named):
            self.group = named
        else:
            raise RuntimeError(
                "mxops.ddp: cannot tell which DistributedDataParallel is calling the hook, and so which "
                "ranks to average over. Use mxops.ddp.compress(model), or pass process_group."
            )

    @property
    def _live_model(self) -> DistributedDataParallel | None:
        return None if self._model is None else self._model()

    @property
    def is_outdated(self) -> bool:
        """Elastic runs and trainers make their group, or their DDP module, anew."""
        if (
            self._model is not None
            and getattr(self._model(), "process_group", None) is not self._models_group
        ):
            return True
        return not exists(self.group)

    def position(self, parameter: Tensor) -> int:
        """In the model, or else in the order of first appearance."""
        if self._model is not None and parameter not in self._positions:
            raise ValueError(
                "mxops.ddp: this CompressionState already serves another model; give each its own"
            )
        return self._positions.setdefault(parameter, len(self._positions))

    @property
    def delivers_every_bucket(self) -> bool:
        return not getattr(self._live_model, "skip_all_reduce_unused_params", True)

    @property
    def divides_by_active_ranks(self) -> bool:
        """Set by Join(..., divide_by_initial_world_size=False)."""
        return not getattr(self._live_model, "_divide_by_initial_world_size", True)
