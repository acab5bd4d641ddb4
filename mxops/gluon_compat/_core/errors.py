"""MXNet's errors."""


class MXNetError(RuntimeError):
    """An operator or a file was given something that it cannot work with."""


class _Unavailable(MXNetError):
    _receiver: str

    def __init__(self, function: object, alias: str | None = None, *args: object) -> None:
        super().__init__(function, alias, *args)
        self.function, self.alias = getattr(function, "__name__", function), alias

    def __str__(self) -> str:
        spelling = f" (the operator {self.alias})" if self.alias else ""
        return f"{self.function}{spelling} is not available for {self._receiver}"


class NotImplementedForSymbol(_Unavailable):
    _receiver = "a Symbol, which has no values; only an NDArray has"


class NotSupportedForSparseNDArray(_Unavailable):
    _receiver = "a sparse array; convert it with tostype('default')"
