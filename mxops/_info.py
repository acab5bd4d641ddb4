"""What this installation is and what it runs on."""

import argparse
import importlib.metadata
import platform
from pathlib import Path

import torch

import mxops
from mxops._loader import cuda_kernels, native


def _processor() -> str:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def describe() -> dict[str, str]:
    return {
        "mxops": mxops.__version__,
        "torch": str(torch.__version__),
        "numpy": importlib.metadata.version("numpy"),
        "scipy": importlib.metadata.version("scipy"),
        "Python": platform.python_version(),
        "processor": _processor(),
        "instruction set": native.isa(),
        "MXOPS_ISA choices": ", ".join(native.supported_isas()),
        "threads": str(native.threads()),
        "CUDA kernels": cuda_kernels(),
        "binary": str(native.__file__),
    }


def run(_: argparse.Namespace) -> int:
    for name, value in describe().items():
        print(f"{name + ':':19}{value}")
    return 0
