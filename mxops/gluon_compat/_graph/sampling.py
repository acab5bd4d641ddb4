"""The functions that `nd.random` and `sym.random` share. Each picks the operator for its parameters."""

from dataclasses import dataclass
from types import ModuleType
from typing import Any

from mxops.gluon_compat._core.dtypes import numeric_types

FUNCTIONS = [
    "uniform",
    "normal",
    "randn",
    "poisson",
    "exponential",
    "gamma",
    "multinomial",
    "negative_binomial",
    "generalized_negative_binomial",
    "shuffle",
    "randint",
]


@dataclass
class Sampling:
    """Parameters are all numbers or all arrays. Arrays give `shape` draws for each element."""

    operators: ModuleType  # `_internal`
    kind: type  # NDArray or Symbol
    is_symbolic: bool

    def functions(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in FUNCTIONS}

    def _draw(
        self, name: str, parameters: tuple, shape: Any, dtype: Any, ctx: Any, out: Any, extras: dict[str, Any]
    ) -> Any:
        are_arrays = isinstance(parameters[0], self.kind)
        if not are_arrays and not isinstance(parameters[0], numeric_types):
            raise ValueError(
                f"{name}: expected numbers or {self.kind.__name__}s, got {type(parameters[0]).__name__}"
            )
        if not isinstance(parameters[-1], self.kind if are_arrays else numeric_types):
            kinds = " and ".join(type(parameter).__name__ for parameter in parameters)
            raise AssertionError(f"{name}: expected parameters of one kind, got {kinds}")
        if out is not None and dtype is None:
            dtype = out.dtype
        if are_arrays:
            if name == "randint":
                raise TypeError(f"randint: expected integers as low and high, got {self.kind.__name__}s")
            ctx = None
        elif out is not None and (shape is None or (isinstance(shape, tuple) and not shape)):
            shape = out.shape
        elif shape is None and not self.is_symbolic:
            shape = 1
        settings = {"shape": shape, "dtype": dtype, "ctx": ctx, "out": out}
        extras.update((key, value) for key, value in settings.items() if value is not None)
        return getattr(self.operators, f"_{'sample' if are_arrays else 'random'}_{name}")(
            *parameters, **extras
        )

    def uniform(
        self,
        low: Any = 0,
        high: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        return self._draw("uniform", (low, high), shape, dtype, ctx, out, kwargs)

    def normal(
        self,
        loc: Any = 0,
        scale: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        return self._draw("normal", (loc, scale), shape, dtype, ctx, out, kwargs)

    def poisson(
        self,
        lam: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        return self._draw("poisson", (lam,), shape, dtype, ctx, out, kwargs)

    def exponential(
        self,
        scale: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """`scale` is the mean."""
        return self._draw("exponential", (1.0 / scale,), shape, dtype, ctx, out, kwargs)

    def gamma(
        self,
        alpha: Any = 1,
        beta: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """The mean is `alpha * beta`."""
        return self._draw("gamma", (alpha, beta), shape, dtype, ctx, out, kwargs)

    def negative_binomial(
        self,
        k: Any = 1,
        p: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """The mean is `k * (1 - p) / p`."""
        return self._draw("negative_binomial", (k, p), shape, dtype, ctx, out, kwargs)

    def generalized_negative_binomial(
        self,
        mu: Any = 1,
        alpha: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """The mean is `mu`, and the variance `mu + alpha * mu**2`."""
        return self._draw("generalized_negative_binomial", (mu, alpha), shape, dtype, ctx, out, kwargs)

    def randint(
        self,
        low: int,
        high: int,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """`high` is excluded."""
        return self._draw("randint", (low, high), shape, dtype, ctx, out, kwargs)

    def randn(self, *shape: int, **kwargs: Any) -> Any:
        """`normal`, with the sizes as separate arguments."""
        return self.normal(shape=shape or None, **kwargs)

    def multinomial(
        self,
        data: Any,
        shape: Any = None,
        get_prob: bool = False,
        out: Any = None,
        dtype: Any = "int32",
        **kwargs: Any,
    ) -> Any:
        """Classes drawn with the probabilities along the last axis, and with `get_prob` their logarithms."""
        if shape is not None:
            kwargs["shape"] = shape
        return self.operators._sample_multinomial(data, get_prob=get_prob, dtype=dtype, out=out, **kwargs)

    def shuffle(self, data: Any, **kwargs: Any) -> Any:
        """A copy with the first axis in a random order."""
        return self.operators._shuffle(data, **kwargs)
