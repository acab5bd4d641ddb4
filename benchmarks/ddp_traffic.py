"""Bits that a rank writes to its sockets for each parameter and step, as the system counts them.

python benchmarks/ddp_traffic.py
"""

from pathlib import Path

import torch
import torch.distributed as dist
from ddp_common import METHODS, distributed, large_mlp, on_loopback


def bytes_written() -> int:
    dist.barrier()
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


def measure() -> None:
    bits = []
    for method in METHODS[:3]:
        model = distributed(large_mlp(), method)
        for _ in range(3):  # the buckets have settled by the last step
            model.zero_grad()
            before = bytes_written()
            model(torch.randn(2, 2048)).sum().backward()
        most = torch.tensor(bytes_written() - before)
        dist.all_reduce(most, dist.ReduceOp.MAX)
        bits.append(8 * most.item() / sum(parameter.numel() for parameter in model.parameters()))
    if dist.get_rank() == 0:
        print(
            f"| {dist.get_world_size()} | {bits[0]:.1f} | {bits[1]:.2f} | {bits[2]:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    print("| Ranks | allreduce | 4 bits | 2 bits |\n|--:|--:|--:|--:|", flush=True)
    for ranks in (2, 4, 8):
        on_loopback(ranks, measure)
