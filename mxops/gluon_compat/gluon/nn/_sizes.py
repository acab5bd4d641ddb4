"""Reads the sizes and layouts that layers with windows are given."""

from collections.abc import Sequence
from typing import Any

from mxops.gluon_compat._core.dtypes import numeric_types

Sizes = int | Sequence[int]


def per_axis(sizes: Any, rank: int, checked_name: str | None = None) -> Any:
    """One number stands for all axes. Without `checked_name`, only the operator checks the length."""
    if isinstance(sizes, numeric_types):
        return (sizes,) * rank
    if checked_name and len(sizes) != rank:
        raise AssertionError(f"expected {checked_name} as one number or {rank}, got {sizes}")
    return sizes


def check_layout(layout: str, *layouts: str) -> None:
    if layout not in layouts:
        raise AssertionError(f"expected the layout {' or '.join(layouts)}, got {layout!r}")
