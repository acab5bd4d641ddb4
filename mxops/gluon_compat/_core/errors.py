"""MXNet's errors."""

from mxops.gluon_compat._core.paths import PACKAGE


class MXNetError(RuntimeError):
    """An operator or a file was given something that it cannot work with."""

    __module__ = f"{PACKAGE}.base"  # for pickles, whether or not that is loaded


class _Unavailable(MXNetError):
    _receiver: str

    def __init__(self, function: object, alias: str | None = None, *args: object) -> None:
        super().__init__(function, alias, *args)
        self.function, self.alias = getattr(function, "__name__", function), alias

    def __str__(self) -> str:
        spelling = f" (the operator {self.alias})" if self.alias else ""
        return f"{self.function}{spelling} is not available for {self._receiver}"


class NotImplementedForSymbol(_Unavailable):
    __module__ = MXNetError.__module__
    _receiver = "a Symbol, which has no values; only an NDArray has"


class NotSupportedForSparseNDArray(_Unavailable):
    __module__ = MXNetError.__module__
    _receiver = "a sparse array; convert it with tostype('default')"
