"""The C++ keeps to the layers that docs/architecture.md draws."""

import re
from collections import Counter

from support import ROOT

SOURCES = ROOT / "csrc"
FILES = {path.relative_to(SOURCES): path.read_text() for path in SOURCES.rglob("*") if path.is_file()}
# Each may include those before it.
LAYERS = [
    {"core", "system"},
    {"kernel"},
    {"machine"},
    {"cpu", "cuda"},
    {"runtime"},
    {"ops"},
    {"accelerate", "hybridize"},
    {"bindings.cpp"},
]
LEVELS = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}


def files_with(pattern):
    return {path for path, text in FILES.items() if re.search(pattern, text)}


def test_includes_lead_downwards():
    upwards = [
        (path, folder)
        for path, text in FILES.items()
        for folder in re.findall(r'#include "(\w+)/', text)
        if folder != path.parts[0] and LEVELS[folder] >= LEVELS[path.parts[0]]
    ]
    assert upwards == []


def test_kernels_include_nothing_of_torch():
    assert (
        min(LEVELS[path.parts[0]] for path in files_with("#include <(ATen|c10|torch)/")) == LEVELS["runtime"]
    )


def test_only_the_policy_knows_who_made_the_processor():
    assert [str(path) for path in files_with("AuthenticAMD|GenuineIntel|is_amd|is_xeon")] == [
        "machine/policy.cpp"
    ]


def test_intrinsics_stay_in_the_vector_layer():
    assert {str(path.parent) for path in files_with(r"\b_mm\d*_\w+\(|\bv\w+q_[fsu]\d+\(")} == {"cpu/simd"}


def test_only_the_system_layer_knows_linux():
    linux = r"/proc/|/sys/|getauxval|mincore|MADV_HUGEPAGE|malloc_trim|sched_getaffinity|getpagesize"
    assert [str(path) for path in files_with(linux)] == ["system/linux.cpp"]
    modules = [path for path in (ROOT / "mxops").rglob("*.py") if re.search(linux, path.read_text())]
    assert modules == [ROOT / "mxops/_system.py"]


def test_no_folder_is_crowded():
    assert max(Counter(path.parent for path in FILES).values()) <= 30
