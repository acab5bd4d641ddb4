"""Published architectures, and the weights that a user already has for them."""

from mxops.gluon_compat._core.paths import submodules

__all__ = ["model_store", "vision"]
__getattr__ = submodules(globals())
