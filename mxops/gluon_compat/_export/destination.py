"""Refuses an output that would take the place of a checkpoint's file."""

import os
import re

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._export.checkpoint import Checkpoint
from mxops.gluon_compat._formats.arrays import _FILE_MARK
from mxops.gluon_compat._formats.atomic import refuse_protected

_ENDINGS = ("-symbol.json", ".params", ".states")


def _holds_graph_or_arrays(path: str) -> bool:
    with open(path, "rb") as file:
        start = file.read(64)
    return start.startswith(_FILE_MARK.to_bytes(8, "little")) or bool(re.match(rb'\s*{\s*"nodes"', start))


def check_output(output: str, checkpoint: Checkpoint) -> None:
    if os.path.isdir(output) or not os.path.isdir(os.path.dirname(output) or "."):
        raise MXNetError(f"expected a file in a folder that exists as the output, got '{output}'")
    if os.path.exists(output) and any(os.path.samefile(output, source) for source in checkpoint.files):
        raise MXNetError(f"the output '{output}' is a file of the checkpoint")
    # A new file of such a name would do harm too: it could pass for the latest epoch.
    if any(name.lower().endswith(_ENDINGS) for name in (output, os.path.realpath(output))):
        raise MXNetError(
            f"the output '{output}' has the name of a checkpoint's file; end it in .py, .onnx or .pt2"
        )
    if os.path.isfile(output) and _holds_graph_or_arrays(output):
        raise MXNetError(f"the output '{output}' holds a graph or arrays of MXNet's; choose another name")
    refuse_protected(output)  # before the slow part
