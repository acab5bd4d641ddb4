"""The command line: `python -m mxops info | bench`."""

import argparse
import sys

from mxops import _info
from mxops._bench import command as bench


def _main() -> int:
    parser = argparse.ArgumentParser(prog="python -m mxops", description="Fast operators for PyTorch.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("info", help="print versions, instruction set and threads").set_defaults(
        run=_info.run
    )
    bench.configure(
        commands.add_parser("bench", help="time the operators beside their peers on this machine")
    )
    arguments = parser.parse_args()
    try:
        return arguments.run(arguments)
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(_main())
