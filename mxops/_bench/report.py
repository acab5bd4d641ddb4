"""Results as a table, as JSON and as a chart."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path

from mxops._bench.timing import Result

_COLUMNS = {"mxops": 9, "copy": 9, "torch": 9}
HEADER = (
    f"{'operator':18}{'case':31}"
    + "".join(f" {name:>{width}}" for name, width in _COLUMNS.items())
    + f"{'vs torch':>10}{'vs best':>9}  others"
)


def row(result: Result) -> str:
    times = result.microseconds
    others = ", ".join(f"{name} {time:.1f}" for name, time in times.items() if name not in _COLUMNS)
    if result.peak_megabytes:
        peaks = ", ".join(f"{name} {size:.0f}" for name, size in result.peak_megabytes.items())
        others += f" (peak MB: {peaks})"
    return (
        f"{result.op:18}{result.case:31}"
        + "".join(f" {times[name]:{width}.1f}" for name, width in _COLUMNS.items())
        + f"{result.speedup('torch'):9.2f}x{result.speedup(result.best_peer):8.2f}x  {others}"
    ).rstrip()


def machine_line(machine: dict[str, str]) -> str:
    return "mxops {mxops}, torch {torch}, {processor}, {instruction set}, threads: {threads}".format_map(
        machine
    )


def write_json(
    path: Path, machine: dict[str, str], results: list[Result], models: Mapping[str, object]
) -> None:
    rows = [
        dataclasses.asdict(r) | {"best_peer": r.best_peer, "speedup": r.speedup(r.best_peer)} for r in results
    ]
    content = {"version": 1, "machine": machine, "models": models, "results": rows}
    path.write_text(json.dumps(content, indent=2) + "\n")


def write_chart(path: Path, machine: dict[str, str], results: list[Result]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.6 + 0.27 * len(results)), layout="constrained")
    axes = figure.subplots()
    places, speedups = range(len(results)), [result.speedup(result.best_peer) for result in results]
    bars = axes.barh(
        places, [s - 1 for s in speedups], left=1, color=["C0" if s >= 1 else "C3" for s in speedups]
    )
    axes.bar_label(
        bars, [f"{s:.1f}x {r.best_peer}" for s, r in zip(speedups, results, strict=True)], padding=3, size=8
    )
    axes.set_yticks(places, [f"{result.op}  {result.case}" for result in results], size=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set(xlim=(min(1, *speedups) / 2, max(1, *speedups) * 2), ylim=(len(results), -1))
    axes.set_xlabel("speed-up over the fastest other library")
    axes.axvline(1, color="black", linewidth=0.8)
    figure.suptitle(machine_line(machine), size=9)
    figure.savefig(path, dpi=110)
