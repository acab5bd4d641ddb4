"""The limits that a container sets, and what other systems are told."""

import os
import sys

import pytest

from mxops import _build, _system

GB = 1 << 30


@pytest.fixture
def container(tmp_path, monkeypatch):
    def enter(membership, files):
        for name, text in (files | {"cgroup": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(_system, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(_system, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 64 * GB >> 14, "SC_PAGE_SIZE": 1 << 14}.get)
    monkeypatch.delenv("MAX_JOBS", raising=False)
    return enter


@pytest.mark.parametrize(
    "membership,files,least",
    [
        ("0::/pod/app\n", {"pod/app/memory.max": "max\n", "pod/memory.max": "900\n"}, 900),
        ("0::/\n", {"memory.max": "800\n", "memory.high": "700\n"}, 700),
        ("5:cpu:/a\n4:memory:/unseen\n", {"memory/memory.limit_in_bytes": "600\n", "a/memory.max": "1"}, 600),
        ("0::/free\n", {}, 64 * GB),
    ],
)
def test_the_limit_on_memory(container, membership, files, least):
    container(membership, files)
    assert _system.memory_limit() == least


@pytest.mark.parametrize(
    "membership,files,jobs",
    [
        ("0::/\n", {"cpu.max": "max 100000\n"}, 16),
        ("0::/pod/app\n", {"pod/app/cpu.max": "max 100000\n", "pod/cpu.max": "250000 100000\n"}, 3),
        (
            "3:cpu,cpuacct:/\n",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50\n", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            1,
        ),
        ("3:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100\n"}, 16),
        ("0::/\n", {"memory.max": f"{4 * GB}\n"}, 1),
        ("0::/\n", {"memory.max": f"{8 * GB}\n"}, 6),
    ],
)
def test_compilers_that_run_at_once(container, membership, files, jobs):
    container(membership, files)
    assert _build._jobs() == jobs


def test_max_jobs_decides(monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "99")
    assert _build._jobs() == 99
    monkeypatch.setenv("MAX_JOBS", "all")
    with pytest.raises(_build.BuildError, match="MAX_JOBS to be a positive number, got 'all'"):
        _build._jobs()


def test_apple_silicon(tmp_path, monkeypatch):
    monkeypatch.setattr(_system, "IS_LINUX", False)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    monkeypatch.delattr(os, "sched_getaffinity")
    steps = _build._steps(tmp_path)
    assert {"neon_exp.o", "neon_dot_quantized_bytes.o"} < {step.output.name for step in steps}
    assert "dynamic_lookup" in steps[-1].command and not any("gomp" in word for word in steps[-1].command)
    assert (_system.processors(), _system.processor_name()) == (os.cpu_count(), "arm64")
    assert _system.overcommits() and not _system.reset_peak_memory()
    with open(tmp_path / "ledger", "w") as file:
        assert os.path.samefile(_system.path_of_descriptor(file.fileno()), file.name)
