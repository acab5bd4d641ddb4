"""Trains Sockeye to reverse digits, here and on real MXNet 1.9.1. Each side translates with both models:

PYTHONPATH=FOLDER_WITH_SOCKEYE python tools/compare_sockeye.py PYTHON_WITH_MXNET
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LEAST_RIGHT = 0.9
TRAINING = """--source train.src --target train.trg --validation-source dev.src --validation-target dev.trg
--num-layers 1 --num-embed 32 --transformer-model-size 32 --transformer-attention-heads 4
--transformer-feed-forward-num-hidden 64 --transformer-dropout-attention 0 --transformer-dropout-act 0
--transformer-dropout-prepost 0 --batch-size 32 --batch-type sentence --initial-learning-rate 0.003
--max-updates 1200 --checkpoint-interval 600 --max-seq-len 10 --decode-and-evaluate 0 --use-cpu --quiet"""


def write_data(folder):
    draw = random.Random(0)
    for name, count in ("train", 4000), ("dev", 100), ("test", 100):
        lines = [draw.choices("0123456789", k=draw.randint(2, 6)) for _ in range(count)]
        for ending, step in ("src", 1), ("trg", -1):
            (folder / f"{name}.{ending}").write_text("".join(" ".join(line[::step]) + "\n" for line in lines))


def sockeye(python, folder, command, words):
    start = time.monotonic()
    done = subprocess.run(
        [*python, "-m", f"sockeye.{command}", *words.split()], cwd=folder, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr[-3000:])
    return done.stdout.splitlines(), time.monotonic() - start


def main(mxnet_python):
    sides = {"MXNet": [Path(mxnet_python).absolute()], "mxops": [sys.executable, "-m", "mxops.gluon_compat"]}
    faults = 0
    with tempfile.TemporaryDirectory() as name:
        write_data(folder := Path(name))
        wanted = (folder / "test.trg").read_text().splitlines()
        for trainer, python in sides.items():
            _, seconds = sockeye(python, folder, "train", f"{TRAINING} --output {trainer}")
            words = f"--models {trainer} --input test.src --beam-size 3 --batch-size 10 --use-cpu"
            theirs, ours = (sockeye(python, folder, "translate", words)[0] for python in sides.values())
            right, alike = (sum(map(str.__eq__, ours, other)) / len(wanted) for other in (wanted, theirs))
            print(
                f"Trained on {trainer} in {seconds:.0f} s: {right:.0%} right, {alike:.0%} alike on both sides"
            )
            faults += right < LEAST_RIGHT or alike < 1
    return faults


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
