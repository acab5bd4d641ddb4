"""`mxops run`: an unmodified program with the switch on. `_startup/` does the rest, in each process."""

import argparse
import json
import os
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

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
    add("--cuda", action=argparse.BooleanOptionalAction, help="on a GPU, replace all that can be, or nothing")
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


def _run(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> int:
    words = arguments.program[arguments.program[:1] == ["--"] :]
    if not words:
        parser.error("expected a script, or -m and a module")
    if sys.flags.ignore_environment or sys.flags.no_site:
        parser.error("the switch is turned on through PYTHONPATH and site, which -I, -E and -S disable")
    if arguments.is_module:
        words = ["-m", *words]
    elif (script := _find_script(words[0])) is None:
        parser.error(f"can't open '{words[0]}': no such file or command")
    elif Path(script).name.startswith("python") and Path(script).samefile(sys.executable):
        words = words[1:]
    else:
        words = [script, *words[1:]]
    choice = {"only": arguments.only, "skip": arguments.skip, "cuda": arguments.cuda}
    try:
        accelerate(False, **choice).undo()
    except (ValueError, RuntimeError) as error:
        parser.error(str(error).removeprefix("mxops.accelerate: "))

    os.environ["MXOPS_RUN"] = json.dumps(choice)
    if arguments.report:
        with tempfile.NamedTemporaryFile(prefix="mxops-report-", delete=False) as ledger:
            ledger.truncate(_LEDGER_BYTES)
        os.environ["MXOPS_RUN_LEDGER"] = json.dumps({"path": ledger.name, "printer": os.getpid()})
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(_STARTUP_FOLDER), os.environ.get("PYTHONPATH")])
    )
    # A fresh interpreter, so that the program can still set OMP_NUM_THREADS and the like before torch loads.
    os.execv(sys.executable, [sys.executable, *_interpreter_options(), *words])
