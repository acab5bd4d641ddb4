"""The optimizers, at the path by which MXNet's pickles name them."""

from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat.ndarray import abs as NDabs
from mxops.gluon_compat.optimizer._adaptive import (
    FTML,
    LAMB,
    AdaDelta,
    AdaGrad,
    Adam,
    Adamax,
    Ftrl,
    Nadam,
    RMSProp,
)
from mxops.gluon_compat.optimizer._base import Optimizer
from mxops.gluon_compat.optimizer._descent import DCASGD, LARS, LBSGD, NAG, SGD, SGLD, Signum, Test, ccSGD
from mxops.gluon_compat.optimizer._updater import Updater, get_updater

__all__ = [
    "DCASGD",
    "FTML",
    "LAMB",
    "LARS",
    "LBSGD",
    "NAG",
    "SGD",
    "SGLD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "Adamax",
    "Ftrl",
    "NDabs",
    "Nadam",
    "Optimizer",
    "RMSProp",
    "Signum",
    "Test",
    "Updater",
    "ccSGD",
    "create",
    "get_updater",
    "register",
]

create, register = Optimizer.create_optimizer, Optimizer.register
_publish(__name__)
