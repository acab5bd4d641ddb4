"""What each parameter's gradients still owe: one float32 for each value, free of any loss scale."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from mxops.ddp._layout import zeros_as_in_bucket


def _check_fits(position: int, residual: Tensor, shape: torch.Size | None) -> None:
    if shape != residual.shape:
        found = "no such parameter" if shape is None else f"the shape {list(shape)}"
        raise ValueError(
            f"mxops.ddp: the loaded state is from another model: its parameter {position} has the shape "
            f"{list(residual.shape)}, and this model has {found}"
        )


class Residuals:
    """Keyed by the parameter's position in the model, since buckets change."""

    def __init__(self, saved: Mapping[int, Tensor] | None = None) -> None:
        self._saved = {position: tensor.detach().clone() for position, tensor in (saved or {}).items()}
        self._live: dict[int, Tensor] = {}

    def check_model(self, shapes: Sequence[torch.Size]) -> None:
        for position, residual in self._saved.items():
            _check_fits(position, residual, shapes[position] if 0 <= position < len(shapes) else None)

    def of(self, position: int, parameter: Tensor) -> Tensor:
        if position not in self._live:
            residual = zeros_as_in_bucket(parameter, torch.float32)
            if position in self._saved:
                _check_fits(position, self._saved[position], parameter.shape)
                residual.copy_(self._saved.pop(position))
            self._live[position] = residual
        return self._live[position]

    @property
    def has_saved(self) -> bool:
        return bool(self._saved)

    def take_saved(self, position: int, parameter: Tensor) -> Tensor | None:
        if position not in self._saved:
            return None
        self.of(position, parameter)
        return self._live.pop(position)

    def clear_if(self, condition: Tensor) -> None:
        """On an accelerator, a pass over the residuals costs less than waiting to learn the condition."""
        if condition.is_cpu and not condition:
            return
        for device in {residual.device for residual in self._live.values()}:
            here = [residual for residual in self._live.values() if residual.device == device]
            torch._foreach_mul_(here, (condition == 0).to(device, torch.float32))

    def copies(self) -> dict[int, Tensor]:
        return {
            position: tensor.to("cpu", copy=True)
            for position, tensor in sorted((self._saved | self._live).items())
        }
