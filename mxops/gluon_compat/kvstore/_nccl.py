"""The store that sums over this process's GPUs through NCCL."""

import torch
import torch.cuda.nccl
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.unstable import HAS_NCCL
from mxops.gluon_compat.kvstore.kvstore import ByKey, KVStore


def _on_distinct_gpus(tensors: list[Tensor]) -> bool:
    return len(tensors) > 1 and torch.cuda.nccl.is_available(tensors)


class NcclStore(KVStore):
    def __init__(self, name: str) -> None:
        if not torch.cuda.is_available() or not HAS_NCCL:
            raise MXNetError(
                f"the store '{name}' needs a GPU and NCCL, and torch {torch.__version__} finds "
                f"{'no NCCL' if torch.cuda.is_available() else 'no GPU'}; use 'device' or 'local'"
            )
        super().__init__(name)

    def _add(self, tensors: list[Tensor], device: torch.device) -> Tensor:
        if not _on_distinct_gpus(tensors):
            return super()._add(tensors, device)
        root = next((place for place, tensor in enumerate(tensors) if tensor.device == device), 0)
        total = torch.empty_like(tensors[root])
        torch.cuda.nccl.reduce(tensors, total, root)
        return total.to(device)

    def _pull(self, outs: ByKey, ignore_sparse: bool) -> None:
        for key, arrays in outs.items():
            self._stored(key, arrays)
            tensors = [array._tensor for array in arrays if array.stype == "default"]
            alike = len(tensors) == len(arrays) and len({tensor.dtype for tensor in tensors}) == 1
            if alike and _on_distinct_gpus(tensors):
                super()._pull({key: arrays[:1]}, ignore_sparse)
                torch.cuda.nccl.broadcast(tensors, 0)
            else:
                super()._pull({key: arrays}, ignore_sparse)
