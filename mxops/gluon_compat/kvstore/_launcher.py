"""MXNet's own launcher starts one command as scheduler, servers and workers, and sets DMLC_* for each.

The scheduler gives each worker its rank, and hosts the store through which they meet. Servers have no work.
"""

import contextlib
import os
import socket
import struct
import time
from datetime import timedelta

import torch.distributed as dist

from mxops.gluon_compat._core.errors import MXNetError

_GREETING = struct.Struct("!IH")  # a rank, and the store's port
_PATIENCE = timedelta(minutes=10)
_connections: list[socket.socket] = []  # the scheduler waits until a worker's closes


def role() -> str | None:
    return os.environ.get("DMLC_ROLE")


def _settings() -> tuple[str, int, int]:
    names = "DMLC_PS_ROOT_URI", "DMLC_PS_ROOT_PORT", "DMLC_NUM_WORKER"
    host, port, workers = (os.environ.get(name, "") for name in names)
    if not (host and port.isdecimal() and workers.isdecimal() and int(workers)):
        found = ", ".join(f"{name}={os.environ.get(name)}" for name in names)
        raise MXNetError(
            f"DMLC_ROLE={role()} needs the scheduler's address and port, and the workers' number; got {found}"
        )
    return host, int(port), int(workers)


def schedule() -> None:
    """Listens only on the scheduler's own address, and returns once every worker has ended."""
    host, port, workers = _settings()
    with socket.create_server((host, port), backlog=workers) as server, contextlib.ExitStack() as opened:
        # Left to itself, the store would listen on every interface.
        listener = socket.create_server((host, 0))
        own_port = listener.getsockname()[1]
        store = dist.TCPStore(
            host, own_port, is_master=True, master_listen_fd=listener.detach(), wait_for_workers=False
        )
        connections = [opened.enter_context(server.accept()[0]) for _ in range(workers)]
        for rank, connection in enumerate(connections):
            connection.sendall(_GREETING.pack(rank, store.port))
        for connection in connections:
            with contextlib.suppress(ConnectionError):
                connection.recv(1)


def join(backend: str) -> None:
    host, port, workers = _settings()
    deadline = time.monotonic() + _PATIENCE.total_seconds()
    try:
        while not _connections:
            try:
                _connections.append(socket.create_connection((host, port), _PATIENCE.total_seconds()))
            except ConnectionRefusedError:  # the scheduler may start later
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
        with _connections[0].makefile("rb") as greeting:
            rank, store_port = _GREETING.unpack(greeting.read(_GREETING.size))
    except (OSError, struct.error) as error:
        raise MXNetError(
            f"the scheduler at {host}:{port} did not gather {workers} workers: {error}"
        ) from None
    dist.init_process_group(backend, store=dist.TCPStore(host, store_port), rank=rank, world_size=workers)
