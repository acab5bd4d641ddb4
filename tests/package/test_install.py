"""From the sources to an sdist, to a wheel, into another environment, and through a change of torch."""

import concurrent.futures
import shlex
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
import torch

from mxops import _build

from support import ROOT, in_own_namespace, output_of, run, run_python

USE = "import torch, mxops; print('got', mxops.topk(torch.tensor([1., 3, 2]), 2).indices.tolist())"
# What the loader goes by when it asks which torch this is.
AFTER_AN_UPGRADE = "import torch; torch.__version__ = type(torch.__version__)('2.99.0'); " + USE
QUICK_BUILD = {"CXX": shlex.quote(str(ROOT / "tests/quick_compiler")), "MXOPS_CUDA": 0}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder with an environment that shares this one's torch, and mxops from a wheel."""
    folder = tmp_path_factory.mktemp("an install")
    python = folder / "env/bin/python"
    output_of(run([sys.executable, "-m", "venv", folder / "env"]))
    packages = sysconfig.get_path("purelib", vars={"base": folder / "env"})
    Path(packages, "outer.pth").write_text(str(Path(torch.__file__).parents[1]))

    ignored = shutil.ignore_patterns(".*", "build", "*.so", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, folder / "checkout", ignore=ignored)
    make_sdist = f"import backend; backend.build_sdist({str(folder)!r})"
    output_of(run_python(make_sdist, cwd=folder / "checkout", PYTHONPATH="build_support"))
    pip = [python, "-m", "pip"]
    output_of(
        run([*pip, "wheel", "--no-deps", *folder.glob("*.tar.gz")], cwd=folder, timeout=900, **QUICK_BUILD)
    )
    output_of(run([*pip, "install", "--no-deps", "--ignore-installed", *folder.glob("*.whl")]))
    return folder


def use(folder, code, cwd=None, prefix=(), **env):
    env = {"MXOPS_CACHE_DIR": folder / "cache", "MXOPS_ISA": None} | QUICK_BUILD | env
    return run([*prefix, folder / "env/bin/python", "-c", code], cwd=cwd or folder, timeout=900, **env)


@pytest.mark.slow
class TestInstalled:
    def test_wheel_holds_the_binary_the_sources_and_the_type_marker(self, installed):
        names = zipfile.ZipFile(next(installed.glob("*.whl"))).namelist()
        assert {f"mxops/{_build.BINARY_NAME}", "mxops/_csrc/cpu/simd/target.h", "mxops/py.typed"} <= set(
            names
        )

    @pytest.mark.parametrize("cwd", [".", "checkout"])
    def test_binary_matches_torch_and_needs_no_compiler(self, installed, cwd):
        code = USE + "; print(mxops._loader.native.__file__, mxops._loader.native.isa())"
        output = output_of(use(installed, code, installed / cwd, CXX="absent"))
        assert "got [1, 2]" in output and str(installed / "env") in output and "baseline" not in output

    def test_new_torch_and_no_compiler(self, installed):
        result = use(installed, AFTER_AN_UPGRADE, CXX="absent", MXOPS_CACHE_DIR=installed / "other")
        assert result.returncode == 1
        assert (
            f"built for torch {torch.__version__.partition('+')[0]}, and this is torch 2.99.0"
            in result.stdout
        )
        assert "apt-get install g++" in result.stdout

    def test_new_torch_and_no_cache_folder(self, installed):
        result = use(installed, AFTER_AN_UPGRADE, MXOPS_CACHE_DIR=installed / "env/pyvenv.cfg/cache")
        assert "Set MXOPS_CACHE_DIR to a folder that can be written" in result.stdout

    def test_eight_ranks_rebuild_once_from_a_read_only_folder_without_ninja(self, installed):
        folder = shlex.quote(str(installed / "env"))
        read_only = in_own_namespace("mount", f"mount --bind -o ro {folder} {folder} && ! test -w {folder}")
        code = "import shutil; which = shutil.which\n"
        code += "shutil.which = lambda name, **_: name != 'ninja' and which(name)\n"
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            ranks = [pool.submit(use, installed, code + AFTER_AN_UPGRADE, prefix=read_only) for _ in range(8)]
        outputs = [output_of(rank.result()) for rank in ranks]
        outputs.append(output_of(use(installed, AFTER_AN_UPGRADE, CXX="absent")))
        assert all("got [1, 2]" in output for output in outputs)
        assert sum("Building once" in output for output in outputs) == 1


def test_an_unknown_instruction_set_is_refused_with_the_choices():
    result = run_python("import mxops", MXOPS_ISA="avx9")
    assert result.returncode == 1 and "runs (baseline" in result.stdout and "got 'avx9'" in result.stdout


@pytest.mark.parametrize("prebuilt", [None, 1])
def test_only_a_prebuilt_wheel_pins_torch(prebuilt, tmp_path):
    command = [sys.executable, "setup.py", "-q", "egg_info", "--egg-base", tmp_path]
    output_of(run(command, cwd=ROOT, MXOPS_PREBUILT=prebuilt))
    wanted = f"torch=={torch.__version__.partition('+')[0]}" if prebuilt else "torch>=2.11"
    assert wanted in (tmp_path / "mxops.egg-info/requires.txt").read_text().split()


def test_a_binary_without_cuda_kernels_fits_every_build_of_its_torch():
    here = _build.build_key()
    built = here | {"CUDA": "any"}
    assert _build.first_difference(built, here | {"CUDA": "13.0"}) is None
    assert _build.first_difference(built, here | {"torch commit": "0"}) == "torch commit"


def test_a_damaged_binary_has_no_key(tmp_path):
    (tmp_path / "cut.so").write_bytes(b'\x7fELF mxops build key: {"tor')
    assert _build.read_key(tmp_path / "cut.so") is None and _build.read_key(tmp_path / "absent.so") is None
