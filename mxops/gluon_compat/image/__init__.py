"""Reading, resizing and augmenting images, and iterators over them."""

from mxops.gluon_compat.image import detection, image
from mxops.gluon_compat.image.detection import *  # noqa: F403
from mxops.gluon_compat.image.image import *  # noqa: F403

det = detection
__all__ = [*image.__all__, *detection.__all__]
