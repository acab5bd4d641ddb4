"""Keeps a Gluon parameter and a torch tensor on one piece of memory."""

import torch
from torch import Tensor

from mxops.gluon_compat._core.context import context_of
from mxops.gluon_compat._core.dtypes import NUMPY_TYPES, torch_dtype
from mxops.gluon_compat.gluon.parameter import Parameter
from mxops.gluon_compat.gluon.parameter._parameter import _place
from mxops.gluon_compat.ndarray._array import NDArray, wrap


class Lent(list[NDArray]):
    """Stands in for a parameter's own arrays during one call."""


class Link:
    """Either side may get new memory, as by a cast. `renew` then brings the other along."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self._shared: Tensor | None = None  # what the parameter held when both last agreed

    def renew(self, parameter: Parameter) -> bool:
        """Returns whether they had parted."""
        arrays = parameter._data
        if type(arrays) is Lent or arrays is None:
            return False
        memory = arrays[0]._tensor
        if memory.data_ptr() == self.tensor.data_ptr() or self.tensor.is_meta:
            return False
        if self._shared is not None and memory.data_ptr() == self._shared.data_ptr():
            self.follow_tensor(parameter)
        else:
            self.follow_parameter(parameter)
        return True

    def follow_parameter(self, parameter: Parameter) -> None:
        self._shared = memory = parameter._data[0]._tensor
        tensor = self.tensor
        tensor.data = memory.view(tensor.shape)
        if (grad := tensor.grad) is not None:
            grad.data = grad.data.to(memory.device, memory.dtype)

    def follow_tensor(self, parameter: Parameter) -> None:
        tensor = self.tensor
        if not tensor.is_contiguous():
            tensor.data = tensor.data.contiguous()
        self._shared = memory = torch.atleast_1d(tensor.data)
        contexts = parameter._ctx_list
        if not contexts or contexts[0]._device != memory.device:
            contexts = [context_of(memory.device)]
        if torch_dtype(parameter.dtype) != memory.dtype:
            parameter._dtype, parameter._var = NUMPY_TYPES[memory.dtype], None
        first = wrap(memory, contexts[0])
        parameter._data = [first, *(first.copyto(ctx) for ctx in contexts[1:])]
        if contexts is not parameter._ctx_list:
            parameter._ctx_list = contexts
            parameter._ctx_map = {_place(contexts[0]): 0}
        parameter._init_grad()
        parameter._outdate_kvstore(dtype_changed=True)
