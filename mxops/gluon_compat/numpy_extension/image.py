"""The operators on images, and all of `mx.image`."""

from mxops.gluon_compat.image import *  # noqa: F403
from mxops.gluon_compat.ndarray.numpy_extension.image import *  # noqa: F403
