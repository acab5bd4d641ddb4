"""How an array's values reach Python, numpy and other libraries."""

from typing import Any

import numpy as np
import torch

from mxops.gluon_compat._dtypes import to_numpy
from mxops.gluon_compat._expression import Expression


class Export(Expression):
    __slots__ = ()

    def asnumpy(self) -> np.ndarray:
        """A copy."""
        return to_numpy(self._tensor)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        # Without this, numpy would descend through x[0][0]..., which never ends in a number.
        if copy is False:
            raise ValueError("numpy can only be given a copy of an NDArray")
        return np.asarray(self.asnumpy(), dtype)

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

    def wait_to_read(self) -> None:
        """Only a GPU has anything to wait for."""
        if (device := self._ctx._device).type == "cuda":
            torch.cuda.synchronize(device)

    def to_dlpack_for_read(self) -> Any:
        """A DLPack capsule on this array's memory."""
        return torch.to_dlpack(self._tensor)

    def to_dlpack_for_write(self) -> Any:
        """A DLPack capsule on this array's memory."""
        return torch.to_dlpack(self._tensor)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    def as_nd_ndarray(self) -> Any:
        return self

    def as_np_ndarray(self) -> Any:
        raise NotImplementedError("NDArray.as_np_ndarray: mxops.gluon_compat does not have mxnet.numpy")
