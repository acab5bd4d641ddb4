"""Runs the kernel tests on another device, with their inputs and references staying on the CPU."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


def _bytes_of(tensor):
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


class KernelsOn(TorchDispatchMode):
    """Moves the arguments of each mxops kernel to `device`, with their strides and alignment, and back."""

    def __init__(self, device):
        super().__init__()
        self.device = device

    def _moved(self, tensor):
        storage = _bytes_of(tensor).to(self.device, copy=True).untyped_storage()
        moved = torch.empty(0, dtype=tensor.dtype, device=self.device)
        return moved.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
        if func.namespace != "mxops" or not all(t.is_cpu and t.layout == torch.strided for t in tensors):
            return func(*args, **kwargs or {})
        parameters = func._schema.arguments
        moved = [
            arg if parameter.name == "table" else tree_map_only(torch.Tensor, self._moved, arg)
            for parameter, arg in zip(parameters, args)
        ]
        result = func(*moved, **kwargs or {})
        for parameter, before, after in zip(parameters, args, moved):
            if parameter.is_write:
                for target, source in zip(tree_leaves(before), tree_leaves(after)):
                    target.detach().copy_(source)
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, result)
