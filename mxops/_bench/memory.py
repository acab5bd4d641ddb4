"""How much memory a call takes beyond what the process already holds."""

import torch

from mxops import _system
from mxops._bench.peers import Call


def peak_megabytes(call: Call, device: torch.device) -> float | None:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return (torch.cuda.max_memory_allocated(device) - before) / 1e6
    if not _system.reset_peak_memory():
        return None
    before = _system.peak_memory()
    call()
    return max(0, _system.peak_memory() - before) / 1e6
