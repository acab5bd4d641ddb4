"""How much memory a call takes beyond what the process already holds."""

from pathlib import Path

import torch

from mxops._bench.peers import Call


def _peak_bytes() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))


def peak_megabytes(call: Call, device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return (torch.cuda.max_memory_allocated(device) - before) / 1e6
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _peak_bytes()
    call()
    return max(0, _peak_bytes() - before) / 1e6
