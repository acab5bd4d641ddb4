"""Stores that sum gradients over contexts and workers."""

from mxops.gluon_compat.kvstore import _choosing, _example, base, kvstore
from mxops.gluon_compat.kvstore.base import KVStoreBase, create
from mxops.gluon_compat.kvstore.kvstore import KVStore

__all__ = ["KVStore", "KVStoreBase", "base", "create", "kvstore"]
base.KVStoreBase.register(_example.TestStore)
base._BUILT_IN.append(_choosing.built_in)
