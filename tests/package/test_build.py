"""Whether CUDA kernels are built, and for which GPUs, with a script in nvcc's place."""

import re

import pytest
import torch

from mxops import _build


@pytest.fixture(autouse=True)
def nvcc(tmp_path, monkeypatch):
    path = tmp_path / "bin/nvcc"
    path.parent.mkdir()
    path.write_text(
        '#!/bin/sh\necho "release 13.1, V13.1.0"\ncase "$*" in *sm_999*) echo "fatal: sm_999"; exit 1; esac\n'
    )
    path.chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    for name in ("CUDA_PATH", "MXOPS_CUDA", "TORCH_CUDA_ARCH_LIST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)


@pytest.mark.parametrize(
    "asked,codes",
    [
        ("8.7", "sm_87"),
        ("7.0 7.5;9.0a,12.0+PTX", "sm_75 sm_90a sm_120 compute_120"),
        ("Ampere+Tegra;Blackwell", "sm_87 sm_100 sm_120 compute_120"),
    ],
)
def test_architecture_list(asked, codes, monkeypatch):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", asked)
    command = _build.cuda_plan()[0].command
    assert [flag.rpartition("=")[2] for flag in command if "gencode" in flag] == codes.split()


def test_the_default_is_the_gpus_in_sight_or_else_the_usual_ones(monkeypatch):
    assert _build.cuda_plan()[1].startswith("built by nvcc 13.1 for 7.5, 8.0, 9.0+PTX")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (8, 9))
    assert _build.cuda_plan()[1].endswith("for 8.9+PTX")


@pytest.mark.parametrize(
    "cuda,variables,reason",
    [
        (None, {}, "torch has no CUDA"),
        ("12.8", {}, "torch is for CUDA 12.8, and .*nvcc is for CUDA 13.1"),
        ("13.0", {"CUDA_HOME": "/absent"}, "no nvcc was found"),
        ("13.0", {"TORCH_CUDA_ARCH_LIST": "sm_90"}, "got 'sm_90'"),
        ("13.0", {"TORCH_CUDA_ARCH_LIST": "6.1"}, "7.5 or later"),
        ("13.0", {"TORCH_CUDA_ARCH_LIST": "99.9"}, "fatal: sm_999"),
    ],
)
def test_reasons_are_noted_and_become_errors_on_demand(cuda, variables, reason, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    plan, words = _build.cuda_plan()
    assert plan is None and re.search(reason, words)
    monkeypatch.setenv("MXOPS_CUDA", "1")
    with pytest.raises(_build.BuildError, match=reason):
        _build.cuda_plan()


def test_the_switch_joins_the_key_only_when_it_is_set(monkeypatch):
    assert "MXOPS_CUDA" not in _build.build_key()
    monkeypatch.setenv("MXOPS_CUDA", "0")
    assert _build.build_key()["MXOPS_CUDA"] == "0"
    assert _build.cuda_plan() == (None, "not built, because MXOPS_CUDA was 0")
    monkeypatch.setenv("MXOPS_CUDA", "yes")
    with pytest.raises(_build.BuildError, match="0 or 1, got 'yes'"):
        _build.build_key()
