"""The operators of `mx.np` and `mx.npx`, under the names that MXNet writes in graphs.

Where MXNet runs a classic operator, as for `np.tile`, there is none here.
"""

from mxops.gluon_compat._operators.numpy import (  # noqa: F401
    creation,
    editing,
    elementwise,
    linalg,
    products,
    random,
    reduce,
    reshaping,
    searching,
)
