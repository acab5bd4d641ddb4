"""Carries batches from workers through blocks of shared memory that are used again and again.

Passing a new block for each array, as torch does, costs a connection and fresh pages every time, and a file
descriptor for as long as the batch is kept. Copying out of a block that stays mapped is faster.
"""

import io
import math
import pickle
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mxops.gluon_compat._arrays.array import new_array
from mxops.gluon_compat.gluon.data._batches import DENSE, SHARED
from mxops.gluon_compat.ndarray._array import NDArray


class Parcel(NamedTuple):
    block_name: Hashable
    new_block: Tensor | None
    sizes: list[int]  # of the pickle and its buffers, which lie one after the other in the block


def _rebuild(kind: type[NDArray], buffer: np.ndarray, dtype: torch.dtype, shape: tuple[int, ...]) -> NDArray:
    if not math.prod(shape):
        return new_array(kind, torch.empty(shape, dtype=dtype), SHARED)
    return new_array(kind, torch.from_numpy(buffer).view(dtype).view(shape), SHARED)


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if type(item) not in DENSE:
            return NotImplemented
        values = item._tensor.cpu().view(-1).view(torch.uint8).numpy()
        return _rebuild, (type(item), pickle.PickleBuffer(values.data), item._tensor.dtype, item.shape)


class Blocks:
    """One end of the transport. A name may be packed again once the other end has unpacked it."""

    def __init__(self) -> None:
        self._blocks: dict[Hashable, np.ndarray] = {}

    def pack(self, name: Hashable, batch: Any) -> Parcel:
        stream, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        _Pickler(stream, 5, buffer_callback=buffers.append).dump(batch)
        parts = [np.frombuffer(part, np.uint8) for part in (stream.getbuffer(), *(b.raw() for b in buffers))]
        sizes = [len(part) for part in parts]
        total, new_block = sum(sizes), None
        if name not in self._blocks or len(self._blocks[name]) < total:
            # Some room to spare, for batches whose size varies.
            new_block = torch.empty(total + total // 8, dtype=torch.uint8).share_memory_()
            self._blocks[name] = new_block.numpy()
        np.concatenate(parts, out=self._blocks[name][:total])
        return Parcel(name, new_block, sizes)

    def unpack(self, parcel: Parcel) -> list[np.ndarray]:
        """Copies, for `load`."""
        if parcel.new_block is not None:
            self._blocks[parcel.block_name] = parcel.new_block.numpy()
        block, parts = self._blocks[parcel.block_name], []
        for size in parcel.sizes:
            parts.append(block[:size].copy())
            block = block[size:]
        return parts


def load(parts: list[np.ndarray]) -> Any:
    return pickle.loads(parts[0].data, buffers=parts[1:])
