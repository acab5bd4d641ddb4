"""Comparisons, random arrays and gradient checks, for users' own tests."""

import logging
import os
import sys
import time

import numpy as np
from numpy import random as rnd
from numpy import testing as npt

from mxops.gluon_compat._core.context import Context, current_context
from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat.ndarray import array
from mxops.gluon_compat.symbol import Symbol
from mxops.gluon_compat.test_utils import _checks, _comparing, _inputs, _statistics, _surroundings
from mxops.gluon_compat.test_utils._checks import *  # noqa: F403
from mxops.gluon_compat.test_utils._comparing import *  # noqa: F403
from mxops.gluon_compat.test_utils._inputs import *  # noqa: F403
from mxops.gluon_compat.test_utils._statistics import *  # noqa: F403
from mxops.gluon_compat.test_utils._surroundings import *  # noqa: F403
from mxops.gluon_compat.util import use_np

mx = sys.modules[__name__.rpartition(".")[0]]

# Suites rely on `import *` for these as well.
__all__ = ["Context", "Symbol", "array", "current_context", "use_np"]
__all__ += ["logging", "mx", "np", "npt", "os", "rnd", "sys", "time"]
__all__ += _checks.__all__
__all__ += _comparing.__all__
__all__ += _inputs.__all__
__all__ += _statistics.__all__
__all__ += _surroundings.__all__
_publish(__name__)
