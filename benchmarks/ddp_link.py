"""Step time over a slow link, between two network namespaces that this script makes and removes.

    sudo python benchmarks/ddp_link.py [--mbit 1000] [--fsdp]

It needs Linux, root and iproute2. The methods take steps in turn, and each figure is the best step.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from ddp_common import GATHERED, METHODS, distributed, large_mlp, run_rank, sharded

WIRE = "wire"
SETTLING_STEPS = 3


def bytes_on_the_wire() -> int:
    dist.barrier()
    return int(Path("/sys/class/net", WIRE, "statistics/tx_bytes").read_text())


def measure(steps: int, with_fsdp: bool) -> None:
    wrap, methods = (sharded, [*METHODS[:3], GATHERED]) if with_fsdp else (distributed, METHODS)
    models = {method: wrap(large_mlp(), method) for method in methods} | {"no network": large_mlp()}
    optimizers = {method: torch.optim.SGD(model.parameters(), 0.01) for method, model in models.items()}
    samples: dict[str, list[tuple[float, int]]] = {method: [] for method in models}
    for _ in range(SETTLING_STEPS + steps):
        inputs, targets = torch.randn(64, 2048), torch.randint(10, (64,))
        for method, model in models.items():
            sent, start = bytes_on_the_wire(), time.perf_counter()
            model.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), targets).backward()
            optimizers[method].step()
            samples[method].append((time.perf_counter() - start, bytes_on_the_wire() - sent))
    if dist.get_rank() == 0:
        best = {method: min(taken[SETTLING_STEPS:]) for method, taken in samples.items()}
        print("| Method | Step, ms | Against allreduce | Sent, MB |\n|---|--:|--:|--:|")
        for method, (seconds, sent) in best.items():
            speedup = best["allreduce"][0] / seconds
            print(f"| {method} | {seconds * 1e3:.0f} | {speedup:.2f}x | {sent / 1e6:.1f} |")


@contextlib.contextmanager
def linked_hosts(mbit: int) -> Iterator[list[str]]:
    def run(command: str) -> None:
        subprocess.run(command.split(), check=True)

    hosts = [f"mxops-{os.getpid()}-{side}" for side in "ab"]
    with contextlib.ExitStack() as cleanup:
        for host in hosts:
            run(f"ip netns add {host}")
            cleanup.callback(run, f"ip netns delete {host}")
        run(f"ip link add {WIRE} netns {hosts[0]} type veth peer name {WIRE} netns {hosts[1]}")
        for number, host in enumerate(hosts, 1):
            run(f"ip -n {host} address add 192.0.2.{number}/30 dev {WIRE}")
            for interface in ("lo", WIRE):
                run(f"ip -n {host} link set {interface} up")
            run(f"tc -n {host} qdisc add dev {WIRE} root tbf rate {mbit}mbit burst 1mb latency 50ms")
        yield hosts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mbit", type=int, default=1000, help="the link's speed (default: 1000)")
    parser.add_argument("--steps", type=int, default=10, help="timed steps for each method (default: 10)")
    parser.add_argument("--fsdp", action="store_true", help="FSDP2 in place of DDP")
    parser.add_argument("--as-rank", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.as_rank:
        run_rank(
            int(arguments.as_rank[0]), 2, arguments.as_rank[1], WIRE, measure, arguments.steps, arguments.fsdp
        )
        return 0
    if os.geteuid() != 0 or not shutil.which("tc"):
        parser.error("making network namespaces needs root, and ip and tc from iproute2")
    with (
        linked_hosts(arguments.mbit) as hosts,
        tempfile.TemporaryDirectory() as folder,
        contextlib.ExitStack() as cleanup,
    ):
        ranks = []
        for rank, host in enumerate(hosts):
            command = ["ip", "netns", "exec", host, sys.executable, *sys.argv, "--as-rank", str(rank), folder]
            ranks.append(subprocess.Popen(command))
            cleanup.callback(ranks[-1].kill)
        return any(process.wait() for process in ranks)


if __name__ == "__main__":
    sys.exit(int(main()))
