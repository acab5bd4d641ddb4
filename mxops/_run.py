"""`mxops run`: an unmodified program with the switch on. `_startup/` does the rest, in each process."""

import argparse
import json
import os
import re
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from mxops import _system
from mxops._accelerate import accelerate

_STARTUP_FOLDER = Path(__file__).with_name("_startup")
_LEDGER_BYTES = 1 << 20


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parser.usage = (
        "%(prog)s [--report] [--only NAMES] [--skip NAMES] [--[no-]cuda] (SCRIPT | -m MODULE) [ARGS]"
    )
    add("--report", action="store_true", help="at exit, print what was replaced and what was left to torch")
    add("--only", type=_names, metavar="NAMES", help="replace just these operators, such as mm,attention")
    add("--skip", type=_names, metavar="NAMES", help="replace all but these")
    add(
        "--cuda", action=argparse.BooleanOptionalAction, default=False, help="also replace operators on a GPU"
    )
    add("-m", dest="is_module", action="store_true", help="run a module, as python -m does")
    add(
        "program",
        nargs=argparse.REMAINDER,
        metavar="SCRIPT",
        help="a file, or a Python command such as torchrun",
    )
    parser.set_defaults(run=lambda arguments: _run(parser, arguments))


def _interpreter_options() -> list[str]:
    """The -u of `python -u -m mxops run`."""
    options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
    if options and options[-1].startswith("-") and options[-1].endswith("m"):
        options[-1] = options[-1].removesuffix("m")
    return [option for option in options if option != "-"]


def _find_script(name: str) -> str | None:
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    return name if os.path.exists(name) else shutil.which(name, path=folders)


def _has_own_python(script: Path) -> bool:
    """Whether it is a Python, or a command that names one. Each environment has packages of its own."""
    if script.suffix == ".py" or not script.is_file() or not os.access(script, os.X_OK):
        return False
    with script.open("rb") as file:
        start = file.read(512)
    is_ours = script.parent == Path(sysconfig.get_path("scripts"))
    return _is_python(script) or (not is_ours and start.startswith(b"#!") and b"python" in start)


def _is_python(script: Path) -> bool:
    return re.fullmatch(r"python[\d.]*t?", script.name) is not None


def _command(parser: argparse.ArgumentParser, words: list[str], is_module: bool) -> list[str]:
    python = [sys.executable, *_interpreter_options()]
    if is_module:
        return [*python, "-m", *words]
    script = _find_script(words[0])
    if script is None:
        parser.error(f"can't open '{words[0]}': no such file or command")
    if not _has_own_python(Path(script)):
        return [*python, script, *words[1:]]
    return [os.path.abspath(script), *(python[1:] if _is_python(Path(script)) else []), *words[1:]]


def _open_ledger() -> dict[str, object]:
    """A file without a name, so that nothing is left of it however the program ends."""
    with tempfile.TemporaryFile() as file:
        file.truncate(_LEDGER_BYTES)
        descriptor = os.dup(file.fileno())
    os.set_inheritable(descriptor, True)
    path = _system.path_of_descriptor(descriptor)
    return {"printer": os.getpid(), "path": path, "inode": os.fstat(descriptor).st_ino}


def _run(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    words = arguments.program[arguments.program[:1] == ["--"] :]
    if not words:
        parser.error("expected a script, or -m and a module")
    if sys.flags.ignore_environment or sys.flags.no_site:
        parser.error("accelerate() is turned on through PYTHONPATH and site, which -I, -E and -S disable")
    command = _command(parser, words, arguments.is_module)
    choice = {"only": arguments.only, "skip": arguments.skip, "cuda": arguments.cuda}
    try:
        accelerate(False, **choice).undo()
    except (ValueError, RuntimeError) as error:
        parser.error(str(error).removeprefix("mxops.accelerate: "))

    os.environ["MXOPS_RUN"] = json.dumps(choice)
    if arguments.report:
        os.environ["MXOPS_RUN_LEDGER"] = json.dumps(_open_ledger())
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(_STARTUP_FOLDER), os.environ.get("PYTHONPATH")])
    )
    # A fresh interpreter, so that the program can still set OMP_NUM_THREADS and the like before torch loads.
    try:
        os.execv(command[0], command)
    except OSError as error:
        parser.error(f"can't run '{command[0]}': {error.strerror}")
