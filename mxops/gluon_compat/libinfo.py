"""The version, where some programs look for it."""

from mxops.gluon_compat import __version__

__all__ = ["__version__"]
