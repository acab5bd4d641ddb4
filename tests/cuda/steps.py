"""Runs commands side by side within a time limit, with their logs in one archive. None outlives the run."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import uuid
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

MARK = "MXOPS_STEP"  # in the environment, which a step's descendants inherit whatever group they are in
GRACE_SECONDS, TICK_SECONDS, SAVING_SECONDS = 15, 0.1, 1
FAILURE_CHARACTERS = 1000


class Step(NamedTuple):
    name: str
    command: list[str]
    is_timing: bool = False  # it runs alone, and its output is its result


def kill_marked(mark):
    """Until none is left, since one may be starting another."""
    found = True
    while found:
        found = False
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if f"\0{MARK}={mark}".encode() in b"\0" + (process / "environ").read_bytes():
                    os.kill(int(process.name), signal.SIGKILL)
                    found = True


class Steps:
    def __init__(self, folder, archive):
        self.folder, self.archive, self.mark = folder, archive, uuid.uuid4().hex
        self.logs, self.lines, self.has_failed, self.saved = {}, [], False, 0.0

    def __enter__(self):
        # A shell's background job ignores interrupts, and the steps would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # Its input ends when this process does, however that happens.
        reaper = [sys.executable, __file__, self.mark]
        self.reaper = subprocess.Popen(reaper, stdin=subprocess.PIPE, start_new_session=True)
        self.say(f"The logs go to {self.archive}.")
        return self

    def __exit__(self, *_):
        self.reaper.communicate()
        self.save()

    def say(self, text):
        self.lines.append(text)
        self.save()
        print(text, flush=True)

    def log(self, name):
        descriptor = self.logs[name].fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def save(self):
        unfinished = self.archive.with_name(f".{self.archive.name}")
        with zipfile.ZipFile(unfinished, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("results.txt", "\n".join(self.lines) + "\n")
            for name in self.logs:
                archive.writestr(f"{name}.log", self.log(name))
        unfinished.replace(self.archive)
        self.saved = time.monotonic()

    def begin(self, stage, seconds):
        self.deadline = time.monotonic() + seconds
        self.say(f"Stage {stage}")

    def start(self, step):
        self.logs[step.name] = log = tempfile.TemporaryFile()  # noqa: SIM115
        return subprocess.Popen(
            step.command,
            cwd=self.folder,
            env=os.environ | {MARK: f"{self.mark}/{step.name}/"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    def report(self, step, verdict, seconds):
        self.has_failed |= verdict != "ok"
        log = self.log(step.name) if step.name in self.logs else ""
        counts = re.findall(r"^(\d+ (?:passed|failed|skipped|error).*) in |^=+ (.* SUMMARY: .*)", log, re.M)
        text = f"{verdict:10}{seconds:4.0f} s  {step.name:26}{'; '.join(map(''.join, counts))[:110]}"
        if step.is_timing:
            text += f"\n{log}"
        elif verdict != "ok":
            failures = re.findall(r"^(?:FAILED|ERROR) .*", log, re.M) or log.splitlines()[-5:]
            text += "".join(f"\n    {line[:200]}" for line in failures)[:FAILURE_CHARACTERS]
        self.say(text.rstrip())

    def run(self, steps):
        """Whether all passed. At the limit SIGINT comes first, since pytest then still says what failed."""
        waiting, running, interrupted, verdicts = list(steps), {}, set(), set()
        room = 1 if any(step.is_timing for step in steps) else len(os.sched_getaffinity(0))
        while running or (waiting and time.monotonic() < self.deadline):
            now = time.monotonic()
            while waiting and len(running) < room and now < self.deadline:
                step = waiting.pop(0)
                running[self.start(step)] = step, now
            for child, (step, start) in list(running.items()):
                if child.poll() is not None or now > self.deadline + GRACE_SECONDS:
                    kill_marked(f"{self.mark}/{step.name}/")
                    status = child.wait()
                    verdicts.add(
                        verdict := "TIMED OUT" if child in interrupted else "FAILED" if status else "ok"
                    )
                    self.report(step, verdict, now - start)
                    del running[child]
                elif now > self.deadline and child not in interrupted:
                    interrupted.add(child)
                    os.killpg(child.pid, signal.SIGINT)
            if now > self.saved + SAVING_SECONDS:
                self.save()
            time.sleep(TICK_SECONDS)
        for step in waiting:
            self.report(step, "NOT RUN", 0)
        return not waiting and verdicts <= {"ok"}


if __name__ == "__main__":
    sys.stdin.read()
    kill_marked(sys.argv[1])
