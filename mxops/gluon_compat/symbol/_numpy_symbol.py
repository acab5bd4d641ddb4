"""The symbol of `sym.np`."""

from collections.abc import Iterator
from typing import Any

from mxops.gluon_compat._core.paths import PACKAGE
from mxops.gluon_compat._numpy.calling import run
from mxops.gluon_compat._numpy.methods import NumpyMethods
from mxops.gluon_compat.symbol._symbol import Symbol

_KEEP, _DROP, _KEEP_REST = -2, -3, -4  # codes of npx.reshape


class _Symbol(NumpyMethods, Symbol):
    """Stands for an array of `mx.np`, or is a group of such symbols."""

    __slots__ = ()
    __module__ = f"{PACKAGE}.symbol.numpy"

    @property
    def num_outputs(self) -> int:
        return len(self._heads)

    def __len__(self) -> int:
        if len(self._heads) == 1:
            raise TypeError("a symbol has no length, since it has no shape yet")
        return len(self._heads)

    def __iter__(self) -> Iterator[Any]:
        return (_Symbol([self._heads[index]]) for index in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        """A group's member. Otherwise numpy's indexing, with integers and slices."""
        if len(self._heads) > 1 or isinstance(key, str):
            return super().__getitem__(key).as_np_ndarray()
        items = key if isinstance(key, tuple) else (key,)
        if not all(isinstance(item, int | slice) for item in items):
            raise IndexError(f"as in MXNet, a symbol takes only integers and slices as indices, not {key!r}")
        if not items:
            return self
        ranges = [item if isinstance(item, slice) else slice(item, item + 1 or None) for item in items]
        begin, end, step = zip(*((item.start, item.stop, item.step) for item in ranges), strict=True)
        part = run("slice", self, begin=begin, end=end, step=step)
        codes = [_KEEP if isinstance(item, slice) else _DROP for item in items]
        return run("_npx_reshape", part, newshape=(*codes, _KEEP_REST)) if _DROP in codes else part

    def as_nd_ndarray(self) -> Symbol:
        return Symbol(self._heads)


_Symbol._kind = _Symbol
Symbol.as_np_ndarray = lambda self: _Symbol(self._heads)  # type: ignore[method-assign]
