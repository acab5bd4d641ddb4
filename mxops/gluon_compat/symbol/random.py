"""Random symbols."""

from typing import Any

from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat._graph.sampling import FUNCTIONS, Sampling
from mxops.gluon_compat.symbol import _internal
from mxops.gluon_compat.symbol._namespace import fill
from mxops.gluon_compat.symbol._symbol import Symbol

_sampling = Sampling(_internal, Symbol, is_symbolic=True)
globals().update(_sampling.functions())


def multinomial(
    data: Symbol, shape: Any = None, get_prob: bool = True, dtype: Any = "int32", **kwargs: Any
) -> Symbol:
    """As in MXNet, `get_prob` is on by default here, and off in `nd.random`."""
    return _sampling.multinomial(data, shape, get_prob, dtype=dtype, **kwargs)


__all__ = [*FUNCTIONS]
__getattr__ = fill(globals(), "_random_")
_publish(__name__)
