"""Everything that needs a GPU, in stages that each end within nine minutes.

It uses this Python's torch and pytest, and needs neither make nor a network. Each step is a process of its
own, since one illegal access spoils all later work in it. Results are printed as they come, and the archive
of logs is kept up to date, so a run that is killed loses nothing.
"""

import argparse
import os
import re
import sys
from pathlib import Path

from steps import Step, Steps

ROOT = Path(__file__).resolve().parents[2]
KERNEL_FILES = [
    *(f"tests/ops/test_{name}.py" for name in ("softmax", "topk", "broadcast", "sparse", "dropout", "exp")),
    "tests/ops/test_two_bit.py",
    "tests/ddp/test_codes.py",
]


def _pytest(device, profile, *words):
    options = ["-q", "-rfE", "--tb=short", "-p", "no:cacheprovider", f"--hypothesis-profile={profile}"]
    return [sys.executable, "-m", "pytest", *options, f"--device={device}", *words]


def _name(file):
    return f"{Path(file).parent.name}-{Path(file).stem.removeprefix('test_')}"


def _gpu_tests(device, **shares):
    """`shares` has the number of processes for each file."""
    return [
        Step(
            f"cuda-{name}-{at}",
            _pytest(device, "unshrunk", f"--share={at}/{count}", f"tests/cuda/test_{name}.py"),
        )
        for name, count in shares.items()
        for at in range(count)
    ]


def kernels(device):
    steps = [Step(_name(file), _pytest(device, "unshrunk", "-m", "kernel", file)) for file in KERNEL_FILES]
    return steps + _gpu_tests(device, operators=1, accelerate=1, hook=1)


def programs(device):
    return _gpu_tests(device, mxnet=4, programs=2, sizes=2, kvstore=1, crossing=1)


def sanitizers(device):
    def under(tool):
        # With torch's cache, an access past a tensor would land in memory that the process owns.
        words = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", "compute-sanitizer", "--error-exitcode", "1"]
        words += ["--launch-timeout", "0", "--kernel-name", "kns=mxops", "--print-limit", "10"]
        return [] if device == "cpu" else [*words, "--tool", tool]

    chosen = ["-m", "kernel", "-k", "not thread and not independent"]
    return [
        Step(f"{tool}-{_name(file)}", [*under(tool), *_pytest(device, "brief", *chosen, file)])
        for tool in ("memcheck", "racecheck")
        for file in KERNEL_FILES
    ]


def bench(device):
    command = [sys.executable, "-m", "mxops", "bench", "operators", "--device", device, "--seconds", "0.15"]
    scales = 1, 2 if device == "cpu" else 32
    return [Step(f"bench-{scale}", [*command, "--scale", str(scale)], is_timing=True) for scale in scales]


STAGES = {stage.__name__: stage for stage in (kernels, programs, sanitizers, bench)}
STAGES["tests"] = lambda device: kernels(device) + programs(device)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="+", choices=STAGES)
    parser.add_argument("--device", default="cuda", help="cpu tries this script and the tests' own logic")
    parser.add_argument("--only", default="", metavar="PATTERN", help="run the steps whose names match")
    parser.add_argument("--limit", type=float, default=510, metavar="SECONDS", help="for each stage")
    parser.add_argument("--logs", type=Path, default=ROOT / "build", metavar="FOLDER", help="for the archive")
    options = parser.parse_args()
    plan = {
        stage: [step for step in STAGES[stage](options.device) if re.search(options.only, step.name)]
        for stage in options.stages
    }
    if not all(plan.values()):
        parser.error(f"--only matches no step of {min(plan, key=lambda stage: len(plan[stage]))}")
    os.environ.update(PYTHONUNBUFFERED="1", COLUMNS="200", OMP_NUM_THREADS="2", GOMP_SPINCOUNT="1000")
    if options.device != "cpu":
        # An image's own list may name every GPU that its torch supports.
        os.environ.update(MXOPS_CUDA="1", TORCH_CUDA_ARCH_LIST="native", NVCC_APPEND_FLAGS="-lineinfo")
        os.environ.setdefault("MXOPS_CACHE_DIR", str(ROOT / "build/gpu"))
    # Without a GPU the tests would skip, and seem to pass. Importing mxops builds it once for all stages.
    setup = f"import torch; torch.ones(1, device={options.device!r}); import mxops"
    build = [Step("build", [sys.executable, "-c", setup])]

    options.logs.mkdir(parents=True, exist_ok=True)
    with Steps(ROOT, options.logs / f"gpu-{'-'.join(plan)}.zip") as runner:
        for stage, steps in plan.items():
            runner.begin(stage, options.limit)
            if not runner.run(build):
                break
            build = []
            runner.run(steps)
    return int(runner.has_failed)


if __name__ == "__main__":
    sys.exit(main())
