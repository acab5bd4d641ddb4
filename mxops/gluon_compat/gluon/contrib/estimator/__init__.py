"""A training loop that handlers hook into."""

from mxops.gluon_compat.gluon.contrib.estimator import batch_processor, estimator, event_handler
from mxops.gluon_compat.gluon.contrib.estimator.batch_processor import *  # noqa: F403
from mxops.gluon_compat.gluon.contrib.estimator.estimator import *  # noqa: F403
from mxops.gluon_compat.gluon.contrib.estimator.event_handler import *  # noqa: F403

__all__ = [*batch_processor.__all__, *estimator.__all__, *event_handler.__all__]
