"""Whole models under torch, mxops.accelerate(), torch.compile and ONNX Runtime. Prints the README's table.

    python benchmarks/models.py [MODEL ...] [--seconds 20] [--against compile onnxruntime]

It needs transformers, peft, torch_geometric, onnxscript and onnxruntime, and downloads four small models.
Each contender has a process of its own, so that none inherits another's memory, and they take turns.
With --avx2, a newer processor keeps to the instructions of one that has only AVX2.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

import mxops
from mxops._loader import native

from workloads import WORKLOADS, Workload

RIVALS = {"compile": "`torch.compile`", "onnxruntime": "ONNX Runtime"}
AVX2_FACTS = {"has_avx512": False, "multiplies_bfloat16": False, "multiplies_float16": False}
step: Callable[[], object]  # of this process's contender


def in_onnxruntime(workload: Workload) -> Callable[[], Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read at the first import
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(workload.model, workload.inputs, f"{folder}/model.onnx", verbose=False)
        session = onnxruntime.InferenceSession(f"{folder}/model.onnx", options)
    feed = {given.name: x.numpy() for given, x in zip(session.get_inputs(), workload.inputs, strict=True)}
    return lambda: session.run(None, feed)[0]


def prepare(name: str, contender: str) -> np.ndarray | None:
    """Returns the model's output without randomness, or None if the contender cannot run it."""
    global step
    warnings.simplefilter("ignore")
    if os.environ.get("MXOPS_ISA") == "avx2":
        native.set_machine_facts(native.machine_facts() | AVX2_FACTS)
    mxops.accelerate(contender == "mxops")
    torch.manual_seed(0)
    model, step, output, inputs = workload = WORKLOADS[name]()
    if contender == "onnxruntime":
        if not inputs:
            return None
        step = in_onnxruntime(workload)
        return step().astype(np.float32)
    was_training = model.training
    with torch.no_grad():
        model.eval()
        result = output().float().numpy()
    model.train(was_training)
    if contender == "compile":
        model.forward = torch.compile(model.forward)
    step()
    return result


def timed_step() -> float:
    time.sleep(0.05)  # for the last contender's threads to stop spinning
    start = time.perf_counter()
    step()
    return 1e3 * (time.perf_counter() - start)


def row(name: str, rivals: list[str], seconds: float) -> str:
    """Each step is set against torch's of the same round, so that a slow spell falls on both."""
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        processes = {who: stack.enter_context(context.Pool(1)) for who in ["torch", "mxops", *rivals]}
        preparing = {who: process.apply_async(prepare, (name, who)) for who, process in processes.items()}
        outputs = {who: output for who, job in preparing.items() if (output := job.get()) is not None}
        processes = {who: processes[who] for who in outputs}
        for process in processes.values():
            process.apply(timed_step)
        rounds: list[dict[str, float]] = []
        deadline = time.perf_counter() + seconds
        while len(rounds) < 3 or time.perf_counter() < deadline:
            rounds.append({contender: process.apply(timed_step) for contender, process in processes.items()})
    errors = {
        who: abs(x - outputs["torch"]).max() / abs(outputs["torch"]).max() for who, x in outputs.items()
    }
    if not all(error < 0.05 for error in errors.values()):
        sys.exit(f"{name}: the outputs differ from torch's by {errors}")
    speedups = [
        f"{statistics.median(times['torch'] / times[who] for times in rounds):.2f}x"
        if who in processes
        else ""
        for who in ["mxops", *rivals]
    ]
    plain = statistics.median(times["torch"] for times in rounds)
    return f"| {name} | {plain:.0f} | {' | '.join(speedups)} | {errors['mxops']:.0e} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=20, help="for each row")
    parser.add_argument("--against", nargs="*", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--avx2", action="store_true")
    arguments = parser.parse_args()
    if arguments.avx2:
        os.environ.update(MXOPS_ISA="avx2", ATEN_CPU_CAPABILITY="avx2")
        os.environ.update(ONEDNN_MAX_CPU_ISA="AVX2", MKL_ENABLE_INSTRUCTIONS="AVX2")
    if unknown := set(arguments.models) - set(WORKLOADS):
        parser.error(f"expected models among {', '.join(WORKLOADS)}, got {', '.join(unknown)}")
    columns = ["torch, ms", "`accelerate()`", *map(RIVALS.get, arguments.against), "Difference"]
    print("| Model |" + "".join(f" {column} |" for column in columns) + "\n|---|" + "--:|" * len(columns))
    for chosen in arguments.models or WORKLOADS:
        print(row(chosen, arguments.against, arguments.seconds), flush=True)
