"""Compiles the extension for the torch of the running interpreter.

setup.py runs this file as a script in the target environment, and the loader calls it after a torch upgrade.
So it imports nothing of mxops that needs the binary.
"""

import argparse
import concurrent.futures
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

if __package__:
    from mxops import _system
else:
    import _system  # type: ignore[import-not-found, no-redef]

_PACKAGE = Path(__file__).resolve().parent
_TORCH = Path(torch.__file__).parent
# A wheel carries the sources inside the package; a checkout has them beside it.
SOURCES = _PACKAGE / "_csrc" if (_PACKAGE / "_csrc").is_dir() else _PACKAGE.parent / "csrc"
BINARY_NAME = "_C" + sysconfig.get_config_var("EXT_SUFFIX")

_KEY_MARKER = "mxops build key: "
_ANY = "any"
# torch's headers take longer to compile than the files that use them, so these folders make only two units.
_GLUE = {"python": ["runtime", "hybridize", "system", "."], "operators": ["ops", "accelerate", "machine"]}
_GLUE_BYTES, _KERNEL_BYTES = 2500 << 20, 700 << 20  # that the compiler needs for one
_COMMON_FLAGS = ["-std=c++20", "-O2", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wno-psabi"]
# Multiply and add are fused only where the source says so, or results would depend on how a loop is split.
KERNEL_FLAGS = ["-ffp-contract=off", "-fno-math-errno"]
_FMA = ["-mavx2", "-mfma", "-mf16c"]
_AVX2 = ["-DMXOPS_AVX2", *_FMA]
_AVX512 = ["-DMXOPS_AVX512", *_FMA, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
_NVCC_FLAGS = ["-std=c++20", "-O2", "-DNDEBUG", "--fmad=false", "--expt-relaxed-constexpr"]
# With no GPU in sight. Later GPUs compile the PTX when they first run it.
_USUAL_GPUS = "7.5;8.0;9.0+PTX" + ";8.7" * (_system.architecture() == "aarch64")
_GPU_FAMILIES = {
    "Turing": "7.5+PTX",
    "Ampere": "8.0;8.6+PTX",
    "Ampere+Tegra": "8.7",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0;12.0+PTX",
    "Blackwell+Tegra": "11.0",
}
# From the oldest to the newest, which is also the link order: the linker keeps the first copy of a standard
# library template, and that copy must run wherever any of its callers does.
ISA_FLAGS = {
    "x86_64": {"baseline": [], "avx2": _AVX2, "avx512": _AVX512},
    "aarch64": {"baseline": [], "neon": ["-DMXOPS_NEON"]},
}
# Levels that only add dot products of bytes, and so compile only the files that are named for that.
_DOT_FLAGS = {
    "x86_64": {"avx_vnni": [*_AVX2, "-mavxvnni"], "avx512_vnni": [*_AVX512, "-mavx512vnni"]},
    "aarch64": {"neon_dot": ["-DMXOPS_NEON", "-march=armv8.2-a+dotprod"]},
}


class BuildError(RuntimeError):
    pass


class _Step(NamedTuple):
    output: Path
    inputs: list[Path]
    command: list[str]


class _Cuda(NamedTuple):
    command: list[str]
    include_flags: list[str]
    library_flags: list[str]
    summary: str


def _cuda_switch() -> str:
    """MXOPS_CUDA: "1" insists on CUDA kernels, "0" leaves them out, and "" builds them if possible."""
    value = os.environ.get("MXOPS_CUDA", "").strip()
    if value not in ("", "0", "1"):
        raise BuildError(f"expected MXOPS_CUDA to be 0 or 1, got '{value}'")
    return value


def build_key() -> dict[str, str]:
    """Everything that a binary must match in order to be loaded."""
    digest = hashlib.sha256(Path(__file__).read_bytes())
    for path in sorted(SOURCES.rglob("*")):
        if path.suffix in (".h", ".cpp", ".cuh", ".cu"):
            digest.update(path.relative_to(SOURCES).as_posix().encode() + path.read_bytes())
    return {
        "torch": torch.__version__.partition("+")[0],
        "torch commit": torch.version.git_version,
        "C++11 ABI": str(torch.compiled_with_cxx11_abi()),
        "CUDA": str(torch.version.cuda),
        "Python": sysconfig.get_config_var("SOABI"),
        "sources": digest.hexdigest()[:16],
    } | ({"MXOPS_CUDA": switch} if (switch := _cuda_switch()) else {})


def read_key(binary: Path) -> dict[str, str] | None:
    """The key that `binary` was built with, read without loading it. None if it is missing or damaged."""
    try:
        _, _, rest = binary.read_bytes().partition(_KEY_MARKER.encode())
        return dict(json.loads(rest[: rest.index(b"\0")]))
    except (OSError, ValueError):
        return None


def first_difference(built: dict[str, str], key: dict[str, str]) -> str | None:
    return next((name for name in key if built.get(name) not in (key[name], _ANY)), None)


def matches(binary: Path, key: dict[str, str]) -> bool:
    built = read_key(binary)
    return built is not None and first_difference(built, key) is None


def _compiler() -> list[str]:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(compiler[0]):
        raise BuildError(
            f"no C++ compiler was found (looked for '{compiler[0]}'). Install GCC or Clang "
            "('apt-get install g++', 'xcode-select --install'), or name a compiler in CXX"
        )
    return compiler


def _gpus() -> list[str]:
    """Compute capabilities such as "8.7" and "9.0+PTX": those asked for, or else those in this machine."""
    visible = (torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count()))
    asked = os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()
    if asked in ("", "native"):
        asked = ";".join(f"{major}.{minor}+PTX" for major, minor in visible) or _USUAL_GPUS
    names = re.findall(r"[^;,\s]+", asked)
    gpus = [gpu for name in names for gpu in _GPU_FAMILIES.get(name, name).split(";")]
    for gpu in gpus:
        if not re.fullmatch(r"\d+\.\d[af]?(\+PTX)?", gpu):
            raise BuildError(f"expected TORCH_CUDA_ARCH_LIST to be like '8.7;9.0+PTX', got '{gpu}' in it")
    # Images often list every GPU that their torch supports.
    recent = [gpu for gpu in dict.fromkeys(gpus) if float(gpu.rstrip("af+PTX")) >= 7.5]
    if not recent:
        raise BuildError(f"they need compute capability 7.5 or later, and the GPUs are '{asked}'")
    return recent


def _matching_nvcc(version: str) -> tuple[str, str]:
    """An nvcc of the same major version as torch's CUDA, and its version."""
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    folders = [f"{home}/bin" for home in homes if home] or [
        os.environ.get("PATH", ""),
        f"/usr/local/cuda-{version}/bin",
        "/usr/local/cuda/bin",
    ]
    reason = "no nvcc was found. Put it on the PATH, or set CUDA_HOME"
    for nvcc in filter(None, (shutil.which("nvcc", path=folder) for folder in folders)):
        found = re.search(r"release ((\d+)\.\d+)", _run([nvcc, "--version"]))
        if found and found[2] == version.partition(".")[0]:
            return nvcc, found[1]
        reason = f"{nvcc} is for CUDA {found and found[1]}"
    raise BuildError(f"torch is for CUDA {version}, and {reason}")


def _find_cuda() -> _Cuda:
    """Raises the reason if CUDA kernels cannot be built."""
    if _cuda_switch() == "0":
        raise BuildError("MXOPS_CUDA was 0")
    if torch.version.cuda is None:
        raise BuildError("this build of torch has no CUDA")
    nvcc, version = _matching_nvcc(torch.version.cuda)
    gpus = _gpus()
    command = [nvcc, *_NVCC_FLAGS, "-Xcompiler=-fPIC,-fvisibility=hidden"]
    for gpu in gpus:
        number = gpu.removesuffix("+PTX").replace(".", "")
        codes = ["sm", "compute"] if gpu.endswith("+PTX") else ["sm"]
        command += [f"-gencode=arch=compute_{number},code={code}_{number}" for code in codes]
    with tempfile.TemporaryDirectory() as folder:  # nvcc may refuse a GPU, or the host's compiler
        report = _run([*command, "-v", "-x", "cu", "-c", os.devnull, "-o", f"{folder}/empty.o"])
    # Only nvcc knows where its toolkit is: the one on the PATH is often a script.
    includes, libraries = (
        shlex.split(" ".join(re.findall(f"^#. {name}=(.*)", report, re.MULTILINE)))
        for name in ("INCLUDES", "LIBRARIES")
    )
    return _Cuda(command, includes, libraries, f"built by nvcc {version} for {', '.join(gpus)}")


def cuda_plan() -> tuple[_Cuda | None, str]:
    """How CUDA kernels will be built, if they will, and the same in words."""
    try:
        cuda = _find_cuda()
    except BuildError as reason:
        if _cuda_switch() == "1":
            raise BuildError(f"MXOPS_CUDA=1 asks for CUDA kernels, but {reason}") from None
        return None, f"not built, because {' '.join(str(reason).split())}"
    return cuda, cuda.summary


def _glue_flags(compiler: list[str]) -> list[str]:
    python_headers = sysconfig.get_path("include")
    if not Path(python_headers, "Python.h").exists():
        raise BuildError(
            f"Python.h is not in {python_headers}. Install it, for example with 'apt-get install python3-dev'"
        )
    flags = ["-isystem", str(_TORCH / "include"), "-isystem", python_headers, "-fopenmp-simd"]
    flags += ["-DAT_PER_OPERATOR_HEADERS", f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    clang = re.search(r"clang version (\d+)", _run([*compiler, "--version"]))
    # From 18 on, it names some templates otherwise than the GCC that built torch.
    return flags + ["-fclang-abi-compat=17"] * bool(_system.IS_LINUX and clang and int(clang[1]) >= 18)


def _levels() -> Iterator[tuple[str, list[str], str]]:
    """Each instruction set, with its flags and the files that are compiled for it."""
    machine = _system.architecture()
    has_better = machine == "aarch64" or torch.backends.cpu.get_cpu_capability().startswith("AVX")
    for isa, flags in ISA_FLAGS.get(machine, {"baseline": []}).items():
        is_fallback = isa == "baseline" and has_better
        yield isa, [*flags, *["-O1"] * is_fallback], "*.cpp"
    for isa, flags in _DOT_FLAGS.get(machine, {}).items():
        yield isa, ["-DMXOPS_DOT", *flags], "*bytes.cpp"


def _steps(folder: Path) -> list[_Step]:
    """The compilations, then the link."""
    compiler, extra = _compiler(), shlex.split(os.environ.get("CXXFLAGS", ""))
    glue_flags = _glue_flags(compiler)
    # No run path: these libraries are those that `import torch` has already loaded.
    libraries = [f"-L{_TORCH / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"]
    cuda, cuda_summary = cuda_plan()
    if cuda:
        glue_flags += ["-DMXOPS_CUDA", *cuda.include_flags]
        libraries += ["-lc10_cuda", "-ltorch_cuda", *cuda.library_flags, "-lcudart"]

    def step(source: Path, output: Path, command: list[str], *needed: Path) -> _Step:
        files = [f"-I{SOURCES}", "-MMD", "-MF", f"{output}.d", "-c", str(source), "-o", str(output)]
        return _Step(output, [source, *needed], [*command, *files])

    def object_of(source: Path, group: str) -> Path:
        place = source.relative_to(SOURCES).parts[1:-1] if source.is_relative_to(SOURCES) else ()
        return folder / ("_".join([group, *place, source.stem]) + ".o")

    def generated(name: str, text: str) -> Path:
        path = folder / name
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
        return path

    def unit(name: str, *patterns: str) -> Path:
        files = [path.relative_to(SOURCES) for one in patterns for path in sorted(SOURCES.glob(one))]
        return generated(name, "".join(f'#include "{path}"\n' for path in files))

    facts = build_key() | {"MXOPS_CUDA": str(int(bool(cuda))), "CUDA kernels": cuda_summary}
    facts |= {"CUDA": _ANY} if _cuda_switch() == "0" else {}
    key = json.dumps(_KEY_MARKER + json.dumps(facts))
    glue = [
        unit(f"{name}.cpp", *(Path(part, "*.cpp").as_posix() for part in parts))
        for name, parts in _GLUE.items()
    ]
    glue.append(
        generated("key.cpp", f'[[gnu::visibility("default")]] extern const char mxops_key[] = {key};\n')
    )
    steps = [
        step(source, object_of(source, "all"), [*compiler, *_COMMON_FLAGS, *glue_flags, *extra])
        for source in glue
    ]
    for isa, flags, pattern in _levels():
        command = [*compiler, *_COMMON_FLAGS, *KERNEL_FLAGS, f"-DMXOPS_TARGET={isa}", *flags, *extra]
        sources, parsed = sorted((SOURCES / "cpu").rglob(pattern)), []
        if len(sources) > 1:
            header = unit(f"{isa}.h", "cpu/precompiled.h")
            steps.append(step(header, header.with_suffix(".h.gch"), [*command, "-x", "c++-header"]))
            command, parsed = [*command, "-include", str(header)], [steps[-1].output]
        steps += [step(source, object_of(source, isa), command, *parsed) for source in sources]
    if cuda:
        steps += [step(cu, object_of(cu, "cuda"), cuda.command) for cu in sorted(SOURCES.glob("cuda/*.cu"))]

    objects, binary = [one.output for one in steps if one.output.suffix == ".o"], folder / BINARY_NAME
    link = [*compiler, *_system.link_flags(), *map(str, objects), *libraries]
    link += [*shlex.split(os.environ.get("LDFLAGS", "")), "-o", str(binary)]
    return [*steps, _Step(binary, objects, link)]


def _jobs() -> int:
    """As many as the processors and the memory allow, with both units of glue among them."""
    asked = os.environ.get("MAX_JOBS", "").strip()
    if asked and not (asked.isdigit() and int(asked)):
        raise BuildError(f"expected MAX_JOBS to be a positive number, got '{asked}'")
    spare = _system.memory_limit() - len(_GLUE) * _GLUE_BYTES
    in_memory = 1 if spare < 0 else len(_GLUE) + spare // _KERNEL_BYTES
    return int(asked or min(_system.processors(), in_memory, 16))


def _run(command: list[str]) -> str:
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    if result.returncode:
        errors = [
            line
            for line in result.stdout.splitlines()
            if re.search("error|fatal", line) and "-MMD" not in line
        ]
        raise BuildError("compiling failed:\n" + ("\n".join(errors[:10]) or result.stdout[-3000:]))
    return result.stdout


def _ninja_file(steps: list[_Step]) -> str:
    def escape(path: Path) -> str:
        return str(path).replace("$", "$$").replace(" ", "$ ").replace(":", "$:")

    lines = ["rule run", "  command = $line", "  description = $out"]
    for step in steps:
        lines.append(f"build {escape(step.output)}: run {' '.join(map(escape, step.inputs))}")
        lines.append("  line = " + shlex.join(step.command).replace("$", "$$"))
        if step is not steps[-1]:
            lines.append(f"  depfile = {escape(step.output)}.d")
    return "\n".join(lines) + "\n"


def build(folder: Path) -> Path:
    """Builds in `folder` and returns the binary. With ninja at hand, only what changed is compiled."""
    if os.name != "posix":
        raise BuildError(f"mxops builds only on Linux and macOS, and this is {sys.platform}")
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    jobs, steps = _jobs(), _steps(folder)
    ninja = shutil.which("ninja") or shutil.which("ninja", path=sysconfig.get_path("scripts"))
    if ninja:
        (folder / "build.ninja").write_text(_ninja_file(steps))
        _run([ninja, "-C", str(folder), "-j", str(jobs)])
    else:  # ninja is not a run-time dependency, so a rebuild may have to do without it
        with concurrent.futures.ThreadPoolExecutor(jobs) as pool:
            for suffix in ".gch", ".o":
                list(pool.map(_run, [step.command for step in steps if step.output.suffix == suffix]))
        _run(steps[-1].command)
    return steps[-1].output


def _main() -> None:
    parser = argparse.ArgumentParser(description="Compile the mxops extension.")
    parser.add_argument("folder", type=Path, help="for intermediate files")
    parser.add_argument("target", type=Path, help="where the binary goes")
    arguments = parser.parse_args()
    try:
        binary = build(arguments.folder)
    except BuildError as error:
        sys.exit(f"mxops: {error}")
    arguments.target.parent.mkdir(parents=True, exist_ok=True)
    arguments.target.unlink(missing_ok=True)  # writing into a loaded binary would crash whoever runs it
    shutil.copy(binary, arguments.target)


if __name__ == "__main__":
    _main()
