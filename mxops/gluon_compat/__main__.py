"""Runs an MXNet program on PyTorch.

usage: python -m mxops.gluon_compat SCRIPT [ARGS]
       python -m mxops.gluon_compat -m MODULE [ARGS]
"""

import os
import runpy
import sys

from mxops.gluon_compat._tools.alias import STAND_IN_FOLDER, install


def _main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__)
        return
    if arguments in ([], ["-m"]):
        sys.exit(__doc__)
    is_module = arguments[0] == "-m"
    sys.argv = arguments[is_module:]
    target = sys.argv[0]
    if not is_module:
        if not os.path.exists(target):
            sys.exit(f"mxops.gluon_compat: can't open file '{target}': no such file")
        if not getattr(sys.flags, "safe_path", False):
            sys.path[0] = os.path.dirname(os.path.realpath(target))
    install()
    # For the Python programs that this one starts.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [STAND_IN_FOLDER, os.environ.get("PYTHONPATH")]))
    if is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(target, run_name="__main__")


if __name__ == "__main__":
    _main(sys.argv[1:])
