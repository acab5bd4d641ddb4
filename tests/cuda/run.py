"""Everything that needs a GPU, arranged so that a short spell on one reports all that is wrong.

It uses this Python's torch and pytest, and needs neither make nor a network. Each step is a process with a
time limit and a log, since one illegal access spoils all later work in its process.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
KERNEL_FILES = [
    *(f"tests/ops/test_{name}.py" for name in ("softmax", "topk", "broadcast", "sparse", "dropout", "exp")),
    "tests/ops/test_two_bit.py",
    "tests/ddp/test_codes.py",
]
# With the number of processes that share each.
GPU_FILES = {
    "accelerate": 1,
    "crossing": 1,
    "kvstore": 1,
    "operators": 1,
    "sizes": 2,
    "programs": 2,
    "hook": 1,
    "mxnet": 4,
}
GRACE_SECONDS = 15
SUMMARY_CHARACTERS = 6000


class Step(NamedTuple):
    name: str
    command: list[str]


class Outcome(NamedTuple):
    name: str
    verdict: str
    seconds: float
    log: str


def _pytest(device, profile, *words):
    options = ["-q", "-rfE", "--tb=short", "-p", "no:cacheprovider", f"--hypothesis-profile={profile}"]
    return [sys.executable, "-m", "pytest", *options, f"--device={device}", *words]


def _name(file):
    return f"{Path(file).parent.name}-{Path(file).stem.removeprefix('test_')}"


def tests(device):
    steps = [Step(_name(file), _pytest(device, "unshrunk", "-m", "kernel", file)) for file in KERNEL_FILES]
    for name, shares in GPU_FILES.items():
        for share in range(shares):
            words = [f"--share={share}/{shares}", f"tests/cuda/test_{name}.py"]
            steps.append(Step(f"cuda-{name}-{share}", _pytest(device, "unshrunk", *words)))
    return steps[::-1]  # the longest first


def sanitizers(device):
    # With torch's cache, an access past a tensor would land in memory that the process owns.
    sanitizer = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", "compute-sanitizer", "--error-exitcode", "1"]
    sanitizer += ["--launch-timeout", "0", "--kernel-name", "kns=mxops", "--print-limit", "10"]
    chosen = ["-m", "kernel", "-k", "not thread and not independent"]
    return [
        Step(f"{tool}-{_name(file)}", [*sanitizer, "--tool", tool, *_pytest(device, "brief", *chosen, file)])
        for tool in ("memcheck", "racecheck")
        for file in KERNEL_FILES
    ]


def bench(device):
    command = [sys.executable, "-m", "mxops", "bench", "--device", device, "--seconds", "0.15"]
    return [Step(f"bench-{scale}", [*command, "--scale", str(scale)]) for scale in (1, 32)]


STAGES = {"tests": tests, "sanitizers": sanitizers, "bench": bench}


def run_step(step, folder, limit):
    """SIGINT comes first, since pytest then still says what failed."""
    start, path, verdict = time.monotonic(), folder / f"{step.name}.log", None
    with path.open("w") as log:
        child = subprocess.Popen(
            step.command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    for seconds, ending in (limit, signal.SIGINT), (GRACE_SECONDS, signal.SIGKILL):
        try:
            child.wait(seconds)
        except subprocess.TimeoutExpired:
            verdict = "TIMED OUT"
            os.killpg(child.pid, ending)
    verdict = verdict or ("FAILED" if child.wait() else "ok")
    return Outcome(step.name, verdict, time.monotonic() - start, path.read_text(errors="replace"))


def summary(outcomes):
    """A line for each step, and as many of its failures as a short page has room for."""
    room = SUMMARY_CHARACTERS // max(1, sum(outcome.verdict != "ok" for outcome in outcomes))
    lines = []
    for name, verdict, seconds, log in outcomes:
        counts = re.findall(r"^(\d+ (?:passed|failed|skipped|error).*) in |^=+ (.* SUMMARY: .*)", log, re.M)
        lines.append(
            f"{verdict:10}{seconds:4.0f} s  {name:26}{'; '.join(map(''.join, counts))[:110]}".rstrip()
        )
        if verdict != "ok":
            failures = re.findall(r"^(?:FAILED|ERROR) .*", log, re.M) or log.splitlines()[-5:]
            lines.append("\n".join(f"    {line[:200]}" for line in failures)[:room])
    return "\n".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="+", choices=STAGES)
    parser.add_argument("--device", default="cuda", help="cpu tries this script and the tests' own logic")
    parser.add_argument("--only", default="", metavar="PATTERN", help="run the steps whose names match")
    parser.add_argument("--limit", type=float, default=150, metavar="SECONDS", help="for each step")
    parser.add_argument("--logs", type=Path, default=ROOT / "build/gpu-logs", metavar="FOLDER")
    options = parser.parse_args()
    options.logs.mkdir(parents=True, exist_ok=True)
    os.environ.update(PYTHONUNBUFFERED="1", COLUMNS="200", OMP_NUM_THREADS="2")
    if options.device != "cpu":
        os.environ.update(MXOPS_CUDA="1", NVCC_APPEND_FLAGS="-lineinfo")
        os.environ.setdefault("MXOPS_CACHE_DIR", str(ROOT / "build/gpu"))
    # Without a GPU the tests would skip, and seem to pass. Importing mxops builds it once for all steps.
    setup = f"import torch; torch.ones(1, device={options.device!r}); import mxops"
    outcomes = [run_step(Step("build", [sys.executable, "-c", setup]), options.logs, 900)]

    for stage in options.stages if outcomes[0].verdict == "ok" else []:
        steps = [step for step in STAGES[stage](options.device) if re.search(options.only, step.name)]
        if not steps:
            parser.error(f"--only matches no step of {stage}")
        with ThreadPoolExecutor(1 if stage == "bench" else len(os.sched_getaffinity(0))) as pool:
            for outcome in pool.map(partial(run_step, folder=options.logs, limit=options.limit), steps):
                outcomes.append(outcome)
                if stage == "bench":
                    print(re.sub(r"^\[\d+/\d+\]\n", "", outcome.log, flags=re.M), flush=True)
    print(summary(outcomes), f"The logs are in {options.logs}.", sep="\n")
    return int(any(outcome.verdict != "ok" for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
