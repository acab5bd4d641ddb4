"""The geometry of sliding windows, which convolution and pooling share."""

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.attributes import Shape


def spatial_rank(kernel: Shape) -> int:
    if not 1 <= len(kernel) <= 3 or min(kernel) < 1:
        raise MXNetError(f"expected a kernel of 1 to 3 positive sizes, got {kernel}")
    return len(kernel)


def per_axis(name: str, values: Shape, rank: int, least: int) -> Shape:
    """A stride, dilation or padding. Left out, it is `least` on every axis."""
    if not values:
        return (least,) * rank
    if len(values) != rank or min(values) < least:
        raise MXNetError(f"expected {name} as {rank} numbers of at least {least}, got {values}")
    return values


def is_channels_last(layout: str | None, rank: int) -> bool:
    if layout is None:
        return False
    if len(layout) != rank + 2:
        raise MXNetError(f"expected a layout with {rank + 2} axes, got {layout}")
    return layout[-1] == "C"
