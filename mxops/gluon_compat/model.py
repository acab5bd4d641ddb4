"""Checkpoints, and the interface from before modules."""

from mxops.gluon_compat._core.paths import publish as _publish
from mxops.gluon_compat.module._feed_forward import FeedForward
from mxops.gluon_compat.module._updates import (  # noqa: F401
    _create_kvstore,
    _initialize_kvstore,
    _update_params,
    _update_params_on_kvstore,
)
from mxops.gluon_compat.symbol._checkpoints import (
    BatchEndParam,
    load_checkpoint,
    load_params,
    save_checkpoint,
)

__all__ = ["BatchEndParam", "FeedForward", "load_checkpoint", "load_params", "save_checkpoint"]
_publish(__name__)
