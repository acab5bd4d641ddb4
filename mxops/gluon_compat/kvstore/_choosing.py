"""The stores that come with the package, by name. The slow to import wait until they are asked for."""

from mxops.gluon_compat.kvstore.kvstore import KVStore


def built_in(name: str) -> KVStore:
    if name in ("horovod", "byteps"):
        raise NotImplementedError(f"the store '{name}' is not implemented; use 'dist_sync'")
    if "dist" in name:
        if "_async" in name:
            raise NotImplementedError(
                f"the store '{name}' needs parameter servers, which torch.distributed does not have; "
                "use 'dist_sync'"
            )
        from mxops.gluon_compat.kvstore._distributed import DistributedStore

        return DistributedStore(name)
    if "nccl" in name:
        from mxops.gluon_compat.kvstore._nccl import NcclStore

        return NcclStore(name)
    return KVStore(name)
