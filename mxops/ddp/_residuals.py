"""What each parameter's gradients still owe: one float32 for each value, free of any loss scale."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor


def _check_fits(position: int, residual: Tensor, parameter: Tensor | None) -> None:
    if parameter is None or parameter.shape != residual.shape:
        found = "no such parameter" if parameter is None else f"the shape {list(parameter.shape)}"
        raise ValueError(
            f"mxops.ddp: the loaded state is from another model: its parameter {position} has the shape "
            f"{list(residual.shape)}, and this model has {found}"
        )


class Residuals:
    """Keyed by the parameter's position in the model, since buckets change."""

    def __init__(self, saved: Mapping[int, Tensor] | None = None) -> None:
        self._saved = {position: tensor.detach().clone() for position, tensor in (saved or {}).items()}
        self._live: dict[int, Tensor] = {}

    def check_model(self, parameters: Sequence[Tensor]) -> None:
        for position, residual in self._saved.items():
            _check_fits(position, residual, parameters[position] if 0 <= position < len(parameters) else None)

    def of(self, position: int, parameter: Tensor) -> Tensor:
        """Laid out in memory as DDP lays out the parameter's gradient in a bucket."""
        if position not in self._live:
            residual = torch.zeros_like(parameter, dtype=torch.float32)
            if residual.stride() != parameter.stride():  # it has gaps, and its gradient is contiguous
                residual = residual.contiguous()
            if position in self._saved:
                _check_fits(position, self._saved[position], parameter)
                residual.copy_(self._saved.pop(position))
            self._live[position] = residual
        return self._live[position]

    def clear(self) -> None:
        self._saved.clear()
        for residual in self._live.values():
            residual.zero_()

    def copies(self) -> dict[int, Tensor]:
        return {
            position: tensor.to("cpu", copy=True)
            for position, tensor in sorted((self._saved | self._live).items())
        }
