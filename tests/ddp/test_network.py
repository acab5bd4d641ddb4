"""What goes over the wire, and where it listens."""

import os
import sys
from pathlib import Path

import pytest
import torch.distributed as dist

from ranks import given, hooked, random_gradients
from support import ROOT, in_own_namespace, output_of, run

LOOPBACK = {"0100007F", "00000000000000000000000001000000"}


def open_sockets():
    links = (os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())
    return {link.split("socket:[")[1][:-1] for link in links if "socket:[" in link}


def local_addresses():
    own = open_sockets()
    tables = [Path("/proc/self/net", name) for name in ("tcp", "tcp6", "udp", "udp6")]
    rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:]]
    return {row[1].split(":")[0] for row in rows if row[9] in own}


def train_and_watch_sockets():
    dist.barrier()
    before = open_sockets()
    model, _ = hooked(module := given())
    for step in range(3):
        model(random_gradients(module, step)).backward()
    assert open_sockets() == before
    return local_addresses()


def test_the_hook_opens_no_socket_and_the_tests_stay_on_loopback(ranks):
    for addresses in ranks.run(train_and_watch_sockets):
        assert addresses and addresses <= LOOPBACK


def test_a_tcp_store_listens_everywhere_as_the_docs_warn():
    code = "import torch; store = torch.distributed.TCPStore('127.0.0.1', 0, is_master=True)\n"
    code += "import glob; print(*(open(table).read() for table in glob.glob('/proc/self/net/tcp*')))"
    rows = [line.split() for line in output_of(run(in_own_network(sys.executable, "-c", code))).splitlines()]
    listening = [row[1].split(":")[0] for row in rows if row[3:4] == ["0A"]]
    assert listening and set("".join(listening)) == {"0"}


def bytes_written():
    """By this process to any file or socket, as the system counts them."""
    dist.barrier()
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


def bits_per_parameter():
    model, state = hooked(module := given([(1024, 1024), (1024,)] * 8), bucket_cap_mb=8)
    gradients, parameters = random_gradients(module, 0), sum(weight.numel() for weight in module.weights)
    for _ in range(3):
        model.zero_grad()
        before, reported = bytes_written(), state.bytes_sent
        model(gradients).backward()
    size = dist.get_world_size()
    assert state.bytes_sent + state.bytes_saved == pytest.approx(
        3 * 8 * parameters * (size - 1) / size, abs=20
    )
    return 8 * (bytes_written() - before) / parameters, 8 * (state.bytes_sent - reported) / parameters


@pytest.mark.parametrize("size", [2, 3, 4, 8])
def test_traffic_stays_under_8_bits_and_is_what_the_state_reports(own_ranks, size):
    for measured, reported in own_ranks(size).run(bits_per_parameter):
        assert reported <= measured < min(8, 1.01 * reported)


def in_own_network(*command):
    """torchrun listens on all interfaces, so it gets a network with only loopback."""
    return [*in_own_namespace("net", "ip link set lo up"), *command]


def assert_example_learns(output):
    rows = {
        line.split()[0]: line.split()[1:]
        for line in output.splitlines()
        if line.startswith(("allreduce", "mxops"))
    }
    assert all(float(row[0].rstrip("%")) > 90 for row in rows.values()), output
    assert float(rows["allreduce"][1]) > 6.5 * float(rows["mxops"][1])


@pytest.mark.slow
def test_example():
    pytest.importorskip("sklearn")
    assert_example_learns(output_of(run([sys.executable, ROOT / "examples/ddp_digits.py", "--epochs", 4])))


@pytest.mark.slow
def test_example_under_torchrun():
    pytest.importorskip("sklearn")
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=3",
        "--master-addr=127.0.0.1",
    ]
    command = in_own_network(*torchrun, ROOT / "examples/ddp_digits.py", "--epochs", 4)
    assert_example_learns(output_of(run(command, timeout=300, GLOO_SOCKET_IFNAME="lo")))
