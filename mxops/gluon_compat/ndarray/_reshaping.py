"""The methods that change an array's shape, and take other arguments than the operators of their names."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from mxops.gluon_compat._arrays.array import Array
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._operators.classic import reshaping
from mxops.gluon_compat._operators.table import OPERATORS


class Reshaping(Array, is_mixin=True):
    __slots__ = ()

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        """A view. It takes a tuple or separate sizes, `shape=` and `reverse=`, and `nd.reshape`'s codes."""
        if len(shape) == 1 and isinstance(shape[0], tuple | list):
            shape = shape[0]  # type: ignore[assignment]
        elif not shape:
            if kwargs.get("shape") is None:
                raise AssertionError("reshape: expected a shape")
            shape = kwargs["shape"]
        if kwargs and (unknown := kwargs.keys() - {"shape", "reverse"}):
            raise TypeError(f"reshape: expected the keywords shape and reverse, got {sorted(unknown)}")
        codes = tuple(map(operator.index, shape))
        sizes = reshaping.target_sizes(self._tensor.shape, codes, kwargs.get("reverse", False))
        try:
            return self._view(lambda tensor: tensor.view(sizes))
        except RuntimeError:
            too_few = abs(math.prod(sizes)) < self.size and sizes.count(-1) < 2 and not modes.recording
            error = ValueError if too_few else MXNetError
            raise error(f"reshape: cannot give an array of shape {self.shape} the shape {codes}") from None

    def expand_dims(self, axis: int, inplace: bool = False) -> Any:
        """With `inplace`, a view."""
        if not inplace:
            return self._run("expand_dims", axis=axis)
        if not -self.ndim - 1 <= axis <= self.ndim:
            raise AssertionError(f"expand_dims: axis {axis} is out of range for the shape {self.shape}")
        return self._view(lambda tensor: tensor.unsqueeze(axis))

    def flatten(self, inplace: bool = False) -> Any:
        """Merges all axes but the first. With `inplace`, a view."""
        return self._view(reshaping.flatten) if inplace else self._run("Flatten")

    def squeeze(self, axis: int | Sequence[int] | None = None, inplace: bool = False) -> Any:
        """With `inplace`, a view."""
        if not inplace:
            return self._run("squeeze", axis=axis)
        attributes = OPERATORS["squeeze"].parse({"axis": axis})
        try:
            return self._view(lambda tensor: reshaping.squeeze(tensor, **attributes))
        except MXNetError as error:
            raise AssertionError(f"squeeze: {error}") from None

    @property
    def T(self) -> Any:
        """A copy with the axes reversed, or the array itself if it has only one."""
        return self if self.ndim < 2 else self._run("transpose")

    def broadcast_to(self, shape: Sequence[int]) -> Any:
        """As in numpy, it may add leading axes."""
        padded = (1,) * (len(shape) - self.ndim) + self.shape
        if len(padded) != len(shape) or any(
            old not in (1, new) for old, new in zip(padded, shape, strict=True)
        ):
            raise ValueError(f"cannot broadcast the shape {self.shape} to {tuple(shape)}")
        source = self if padded == self.shape else self._view(lambda tensor: tensor.view(padded))
        return source._run("broadcast_to", shape=tuple(shape))

    def broadcast_like(self, other: Any) -> Any:
        return self.broadcast_to(other.shape)

    def split_v2(self, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
        """Cuts an axis into a number of equal parts, or at a tuple of positions."""
        if isinstance(indices_or_sections, tuple):
            indices = (0, *indices_or_sections)
            return self._run("_split_v2", indices=indices, axis=axis, squeeze_axis=squeeze_axis)
        if not isinstance(indices_or_sections, int):
            raise ValueError(f"split_v2: expected an int or a tuple, got {indices_or_sections!r}")
        if self.shape[axis] % indices_or_sections:
            raise ValueError(f"split_v2: {self.shape[axis]} does not divide by {indices_or_sections}")
        return self._run(
            "SliceChannel", num_outputs=indices_or_sections, axis=axis, squeeze_axis=squeeze_axis
        )

    def slice_assign(self, rhs: Any, begin: Any, end: Any, step: Any) -> Any:
        """Overwrites a region of this array, and returns the array."""
        return self._run("_slice_assign", rhs, out=self, begin=begin, end=end, step=step)

    def slice_assign_scalar(self, value: float, begin: Any, end: Any, step: Any) -> Any:
        """Fills a region of this array, and returns the array."""
        return self._run("_slice_assign_scalar", out=self, scalar=value, begin=begin, end=end, step=step)
