"""The factor that keeps small gradients from vanishing in float16."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import torch

from mxops.gluon_compat._core.unstable import foreach_norm

__all__ = ["LossScaler"]

_LARGEST = 2.0**24


class LossScaler:
    """Starts at 2**16, halves after an overflow, and doubles after 2,000 steps without one."""

    def __init__(self) -> None:
        self._scaler = torch.amp.GradScaler("cpu")
        self._scaler.scale(torch.ones(()))  # it makes its state on first use

    @property
    def loss_scale(self) -> float:
        return self._scaler.get_scale()

    def has_overflow(self, params: Iterable[Any]) -> bool:
        """Whether any gradient is not finite. Call it once a step, since it also moves the scale."""
        arrays = [p.list_grad()[0] for p in params if p.grad_req != "null" and p._data is not None]
        tensors = [(array if array.stype == "default" else array.data)._tensor for array in arrays]
        tensors = [tensor for tensor in tensors if tensor.numel()] or [torch.zeros(1)]
        # The scaler sees one number for all, since it would unscale them in place and refuses float16.
        stand_in = torch.zeros(())
        stand_in.grad = torch.stack([peak.float() for peak in foreach_norm(tensors, torch.inf)]).max().cpu()
        overflows = not stand_in.grad.isfinite()
        self._scaler.unscale_(SimpleNamespace(param_groups=[{"params": [stand_in]}]))  # type: ignore[arg-type]
        self._scaler.update()
        if self.loss_scale > _LARGEST:
            self._scaler.update(_LARGEST)
        return overflows
