"""`mx.np` is not implemented. Importing it works, and calling anything in it says so."""

from typing import Any

import numpy

from mxops.gluon_compat._core.paths import missing
from mxops.gluon_compat.util import _numpy_name

__all__: list[str] = []

# MXNet takes these from NumPy as they are.
_CONSTANTS = "bool_ e float16 float32 float64 inf int8 int32 int64 nan newaxis pi uint8"
# MXNet has these too, and NumPy no longer does.
_RETIRED = (
    "NAN NINF NZERO NaN PINF PZERO alltrue in1d mirr msort npv ppmt product pv rate round_ sometrue trapz"
)


def __getattr__(name: str) -> Any:
    if name not in (*dir(numpy), *_RETIRED.split()):
        raise missing(__name__, name)
    return getattr(numpy, name) if name in _CONSTANTS.split() else _numpy_name("np", name)
