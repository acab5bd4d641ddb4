"""MXNet's profiler controls, on torch's profiler. The trace shows torch's operators, not MXNet's."""

import json
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch

from mxops.gluon_compat._formats.atomic import replacing

__all__ = [
    "dump",
    "dump_profile",
    "dumps",
    "pause",
    "profiler_set_config",
    "profiler_set_state",
    "resume",
    "set_config",
    "set_state",
]

_ORDERS = ("total", "avg", "min", "max", "count")


class _Session:
    filename = "profile.json"
    memory = False
    running: torch.profiler.profile | None = None

    def __init__(self) -> None:
        self.events: list[dict[str, Any]] = []

    def start(self) -> None:
        if self.running is None:
            self.running = torch.profiler.profile(profile_memory=self.memory, acc_events=True)
            self.running.start()

    def stop(self) -> bool:
        """Returns whether it was running."""
        running, self.running = self.running, None
        if running is not None:
            running.stop()
            with tempfile.TemporaryDirectory() as folder:
                running.export_chrome_trace(f"{folder}/trace.json")
                self.events += json.loads(Path(folder, "trace.json").read_text())["traceEvents"]
        return running is not None

    def collect(self) -> None:
        if self.stop():
            self.start()


_session = _Session()


def set_config(**kwargs: Any) -> None:
    """`filename`, `profile_memory` and `profile_all` count. Operators are always recorded, and summed up."""
    _session.filename = kwargs.get("filename", "profile.json")
    _session.memory = bool(kwargs.get("profile_all") or kwargs.get("profile_memory"))


def set_state(state: str = "stop", profile_process: str = "worker") -> None:
    if state not in ("run", "stop"):
        raise KeyError(f"expected the state 'run' or 'stop', got {state!r}")
    (_session.start if state == "run" else _session.stop)()


def pause(profile_process: str = "worker") -> None:
    _session.stop()


def resume(profile_process: str = "worker") -> None:
    _session.start()


def dump(finished: bool = True, profile_process: str = "worker") -> None:
    """Writes a trace that Chrome and Perfetto open."""
    (_session.stop if finished else _session.collect)()
    with replacing(_session.filename) as file:
        file.write(json.dumps({"traceEvents": _session.events}).encode())


def dumps(reset: bool = False, format: str = "table", sort_by: str = "total", ascending: bool = False) -> str:
    """Milliseconds by operator."""
    if sort_by not in _ORDERS or format not in ("table", "json"):
        raise AssertionError(f"expected sort_by among {_ORDERS}, and the format 'table' or 'json'")
    _session.collect()
    times = defaultdict(list)
    for event in _session.events:
        if event.get("cat") in ("cpu_op", "kernel"):
            times[event["name"]].append(event["dur"] / 1000)
    if reset:
        _session.events = []
    rows = {name: (sum(t), sum(t) / len(t), min(t), max(t), len(t)) for name, t in times.items()}
    names = sorted(rows, key=lambda name: rows[name][_ORDERS.index(sort_by)], reverse=not ascending)
    if format == "json":
        titles = [order.title() for order in _ORDERS]
        return json.dumps({"Time": {"operator": {n: dict(zip(titles, rows[n], strict=True)) for n in names}}})
    lines = [f"{name:48.48}" + "".join(f"{value:12.6g}" for value in rows[name]) for name in names]
    return "\n".join([f"{'operator':48}" + "".join(f"{order:>12}" for order in _ORDERS), *lines]) + "\n"


def profiler_set_config(mode: str = "symbolic", filename: str = "profile.json") -> None:
    set_config(filename=filename)


def profiler_set_state(state: str = "stop") -> None:
    set_state(state)


def dump_profile() -> None:
    dump()
