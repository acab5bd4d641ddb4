"""One quantized matrix, and how it is saved and loaded."""

import zlib
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from mxops.ops import quantized
from mxops.ops._registration import ops

_VERSION = 1
_PARTS = ("codes", "scales", "profile", "header")


def packed_bytes(rows: int, columns: int, bits: int) -> int:
    return -(-columns // 32) * (-(-rows // 16) * 16 * (4 * bits + 2) + 256)


def is_worth_packing(rows: int, columns: int) -> bool:
    return packed_bytes(rows, columns, 8) < 4 * rows * columns


def _checksum(parts: Iterable[Tensor]) -> int:
    total = 0
    for part in parts:
        total = zlib.crc32(part.cpu().contiguous().view(torch.uint8).numpy().data, total)
    return total


class QuantizedMatrix(nn.Module):
    """Layers whose weights were tied hold the same one. A `state_dict` has it under the first of them."""

    codes: Tensor
    scales: Tensor
    profile: Tensor
    header: Tensor  # version, bits, rows, columns and checksum

    def __init__(self, weight: Tensor, bits: int, is_tied: bool) -> None:
        super().__init__()
        self.bits, (self.rows, self.columns), self.is_tied = bits, weight.shape, is_tied
        self.dtype = weight.dtype  # which its values are given in
        self._loaded_by: object = None
        # A model that was quantized in inference mode can still be trained.
        with torch.inference_mode(False):
            parts = ops._quantize_weight(weight.detach(), bits)
            checksum = 0 if weight.is_meta else _checksum(parts)
            header = torch.tensor([_VERSION, bits, *weight.shape, checksum], device=weight.device)
        for name, part in zip(_PARTS, (*parts, header), strict=True):
            self.register_buffer(name, part)

    def linear(self, x: Tensor, bias: Tensor | None) -> Tensor:
        parts: Any = self._buffers  # nn.Module's own look-up would cost a microsecond for each
        return quantized.linear(
            x, parts["codes"], parts["scales"], parts["profile"], self.rows, self.columns, bias
        )

    def rows_at(self, index: Tensor) -> Tensor:
        return ops.quantized_rows(
            index, self.codes, self.scales, self.profile, self.rows, self.columns, self.dtype
        )

    def values(self) -> Tensor:
        return self.rows_at(torch.arange(self.rows, device=self.codes.device))

    def extra_repr(self) -> str:
        return f"{self.rows} x {self.columns}, bits={self.bits}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "QuantizedMatrix":
        """`model.half()` and its like change the dtype of the values, and must round nothing here."""
        self.dtype = fn(torch.empty(0, dtype=self.dtype, device=self.codes.device)).dtype

        def as_bytes(part: Tensor) -> Tensor:
            return fn(part.flatten().view(torch.uint8)).view(part.dtype).view(part.shape)

        return super()._apply(as_bytes, recurse)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        # safetensors refuses tensors that share memory.
        if not (self.is_tied and any(saved is self.codes for saved in destination.values())):
            destination.update({prefix + name: getattr(self, name) for name in _PARTS})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        given = {name: state_dict[prefix + name] for name in _PARTS if prefix + name in state_dict}
        # The list of errors stands for this call of `load_state_dict`.
        if not given and self._loaded_by is error_msgs:
            return
        self._loaded_by = error_msgs
        if given and (fault := self._fault_in(given)):
            error_msgs.append(f"mxops: the quantized weights '{prefix.removesuffix('.')}' {fault}")
            return
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _fault_in(self, given: dict[str, Any]) -> str | None:
        if absent := [name for name in _PARTS if not isinstance(given.get(name), Tensor)]:
            return f"are damaged: they lack their {' and '.join(absent)}"
        header = given["header"]
        if header.dtype != torch.int64 or header.dim() != 1 or not len(header):
            return "are damaged: their header is not a vector of int64"
        if not header.is_meta:
            version, *facts = header.tolist()
            if version != _VERSION:
                return f"have format version {version}, and this mxops reads version {_VERSION}"
            if facts[:1] != [self.bits]:
                return (
                    f"were saved with bits={facts[0] if facts else None}, and this model has bits={self.bits}"
                )
            if facts[1:3] != [self.rows, self.columns]:
                return (
                    f"were saved with the shape {facts[1:3]}, and this model has {[self.rows, self.columns]}"
                )
        for name, part in given.items():
            own = getattr(self, name)
            if (part.dtype, part.shape) != (own.dtype, own.shape):
                wanted, found = (f"{x.dtype} {list(x.shape)}" for x in (own, part))
                return f"are damaged: their {name} should be {wanted}, not {found}"
        if not header.is_meta and header[4] != _checksum(given[name] for name in _PARTS[:3]):
            return "are damaged: their checksum is wrong"
        return None
