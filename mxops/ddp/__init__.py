"""Compressed gradients for DistributedDataParallel, replicate and FSDP2.

state = mxops.ddp.compress(model)
"""

from mxops.ddp._compress import compress
from mxops.ddp._state import CompressionState, compressed_allreduce_hook

__all__ = ["CompressionState", "compress", "compressed_allreduce_hook"]
