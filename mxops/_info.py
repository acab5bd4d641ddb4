"""What this installation is and what it runs on."""

import argparse
import importlib.metadata
import platform

import torch

import mxops
from mxops import _system
from mxops._loader import cuda_kernels, native


def describe() -> dict[str, str]:
    return {
        "mxops": mxops.__version__,
        "torch": str(torch.__version__),
        "numpy": importlib.metadata.version("numpy"),
        "scipy": importlib.metadata.version("scipy"),
        "Python": platform.python_version(),
        "processor": _system.processor_name(),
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
