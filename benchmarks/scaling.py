"""How each operator's time and memory grow with its size. Prints the table in docs/performance.md.

    python benchmarks/scaling.py [--scale 10]

Memory is the rise in the peak resident size during one call, the result included.
"""

import argparse
import ctypes
import warnings
from functools import partial

import torch

from mxops._bench.cases import CASES, Case, make_case
from mxops._bench.memory import peak_megabytes
from mxops._bench.timing import microseconds_per_call

CPU = torch.device("cpu")


def fresh_megabytes(case: Case) -> float | None:
    with case.around_ours():
        ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed pages, which count already
        return peak_megabytes(case.ours, CPU)


def measure(recipe: partial[Case], scale: int) -> str:
    usual, large = make_case(recipe, CPU, 1), make_case(recipe, CPU, scale)
    usual_times, large_times = (
        microseconds_per_call(
            {"mxops": case.ours, "torch": case.peers["torch"], "copy": case.moved.clone},
            1,
            CPU,
            {"mxops": case.around_ours},
        )
        for case in (usual, large)
    )
    growth = [f"{large_times[name] / usual_times[name]:.1f}x" for name in ("mxops", "torch", "copy")]
    memory = [f"{fresh_megabytes(case):.1f}" for case in (usual, large)]
    return " | ".join([usual.label, *growth, *memory])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--scale", type=int, default=10)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse")
    print("| Operator | Usual case | Time, mxops | Time, torch | Time, copy | MB, usual | MB, large |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for operator, recipes in CASES.items():
        for recipe in recipes:
            print(f"| `{operator}` | {measure(recipe, arguments.scale)} |", flush=True)
