"""Fourier transforms and the count sketch, from which compact bilinear pooling is made."""

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.checks import floating
from mxops.gluon_compat._operators.table import operator


def _at_least_single(data: Tensor) -> Tensor:
    floating(data)
    return data.to(torch.promote_types(data.dtype, torch.float32))


@operator("_contrib_fft")
def fft(data: Tensor, *, compute_size: int = 128) -> Tensor:
    """Along the last axis, which doubles: real and imaginary parts alternate."""
    return torch.view_as_real(torch.fft.fft(_at_least_single(data))).flatten(-2).to(data.dtype)


@operator("_contrib_ifft")
def ifft(data: Tensor, *, compute_size: int = 128) -> Tensor:
    """The real part of the inverse of `fft`, not divided by the length."""
    if data.shape[-1] % 2:
        raise MXNetError(f"expected pairs of real and imaginary parts, got {data.shape[-1]} numbers")
    wide = _at_least_single(data)
    return torch.fft.ifft(torch.complex(wide[..., ::2], wide[..., 1::2]), norm="forward").real.to(data.dtype)


@operator("_contrib_count_sketch", shapes=lambda attributes, data: {"h": (1, data[-1]), "s": (1, data[-1])})
def count_sketch(
    data: Tensor, h: Tensor, s: Tensor, *, out_dim: int, processing_batch_size: int = 32
) -> Tensor:
    """Adds `s[i] * data[..., i]` to position `h[i]` of the last axis."""
    if not h.numel() == s.numel() == data.shape[-1]:
        raise MXNetError(f"expected {data.shape[-1]} items in h and in s, got {h.numel()} and {s.numel()}")
    signed = data * s.detach().reshape(-1).to(data.dtype)
    return data.new_zeros(*data.shape[:-1], out_dim).index_add(-1, h.reshape(-1).long(), signed)
