"""How an array's values become numbers and text."""

from typing import Any

import numpy as np
import torch

from mxops.gluon_compat._arrays.array import Array
from mxops.gluon_compat._core.dtypes import to_numpy


class Reading(Array, is_mixin=True):
    __slots__ = ()

    def asscalar(self) -> Any:
        """The only element, as a numpy scalar."""
        tensor = self._tensor
        if tensor.numel() != 1:
            raise ValueError(f"expected an array of one element, got the shape {self.shape}")
        return (np.float32 if tensor.dtype is torch.bfloat16 else self.dtype)(tensor.item())

    def __bool__(self) -> bool:
        if self.size > 1:
            raise ValueError(f"an NDArray of shape {self.shape} is neither true nor false")
        return self.size == 1 and bool(self._tensor)

    __nonzero__ = __bool__

    def __repr__(self) -> str:
        tensor = self._tensor
        values = to_numpy(tensor.float() if tensor.dtype is torch.bfloat16 else tensor)
        return f"\n{values!s}\n<{type(self).__name__} {'x'.join(map(str, self.shape))} @{self._ctx}>"

    def as_nd_ndarray(self) -> Any:
        return self

    def as_np_ndarray(self) -> Any:
        """On the same memory, and in the same graph."""
        raise NotImplementedError  # the subclass fills this in
