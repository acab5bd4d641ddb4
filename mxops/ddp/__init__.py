"""Compressed allreduce for DistributedDataParallel.

model.register_comm_hook(mxops.ddp.CompressionState(), mxops.ddp.compressed_allreduce_hook)
"""

from mxops.ddp._state import CompressionState, compressed_allreduce_hook

__all__ = ["CompressionState", "compressed_allreduce_hook"]
