"""The command line: `python -m mxops run | info | bench | scan | convert`."""

import argparse
import importlib
import sys

from mxops import _info, _run
from mxops._bench import command as bench

_MXNET_COMMANDS = {
    "scan": ("_tools.scan", "list the MXNet names in some code that mxops.gluon_compat does not support"),
    "convert": ("_export.command", "turn an MXNet checkpoint into PyTorch source, ONNX or torch.export"),
}


def _main() -> int:
    parser = argparse.ArgumentParser(prog="python -m mxops", description="Fast operators for PyTorch.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    summary = "run an unmodified program with mxops.accelerate() on, in its workers too"
    _run.configure(commands.add_parser("run", help=summary, description=summary))
    commands.add_parser("info", help="print versions, instruction set and threads").set_defaults(
        run=_info.run
    )
    bench.configure(
        commands.add_parser("bench", help="time whole models, and the operators beside their peers")
    )
    for name, (home, summary) in _MXNET_COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if sys.argv[1:2] == [name]:  # the other commands do without gluon_compat
            module = importlib.import_module(f"mxops.gluon_compat.{home}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args()
    try:
        return arguments.run(arguments)
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(_main())
