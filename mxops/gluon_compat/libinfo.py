"""The version, where some programs look for it."""

__all__ = ["__version__"]
__version__ = "1.9.1"  # libraries test it, so it is the version of MXNet that this package stands for
