"""`python -m mxops convert`: from an MXNet checkpoint to PyTorch source, ONNX or `torch.export`."""

import argparse
import functools
import os
import re
import sys

_DTYPES = ("float32", "float64", "float16", "bfloat16", "uint8", "int8", "int32", "int64")


def _shape(text: str) -> tuple[str | None, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = re.split("[,x]", sizes.strip("()[] ,"))
    if not all(part.strip().isdecimal() and int(part) for part in parts):
        raise argparse.ArgumentTypeError(f"expected positive sizes, as in data=1,3,224,224, got '{text}'")
    return name or None, tuple(map(int, parts))


def _dtype(text: str) -> tuple[str | None, str]:
    name, _, dtype = text.rpartition("=")
    if dtype not in _DTYPES:
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(_DTYPES)}, got '{dtype}'")
    return name or None, dtype


def _named(shapes: list[tuple[str | None, tuple[int, ...]]], inputs: list[str]) -> dict[str, tuple[int, ...]]:
    """Shapes without a name go to the other inputs in turn."""
    named = {name: shape for name, shape in shapes if name}
    rest, others = (
        [shape for name, shape in shapes if not name],
        [name for name in inputs if name not in named],
    )
    if len(rest) > len(others):
        raise ValueError(f"--shape is given {len(shapes)} times, but the inputs are {inputs}")
    return named | dict(zip(others, rest, strict=False))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("prefix", metavar="PREFIX", help="of the files PREFIX-symbol.json and PREFIX-NNNN.params")
    add("--epoch", type=int, metavar="N", help="default: the latest")
    add(
        "-o",
        "--output",
        metavar="FILE",
        help="source if it ends in .py, ONNX if in .onnx, else for torch.export (default: PREFIX.pt2)",
    )
    add(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="[INPUT=]SIZES",
        help="such as data=1,3,224,224, once for each input (default: one that the weights admit)",
    )
    add(
        "--dtype",
        type=_dtype,
        action="append",
        default=[],
        metavar="[INPUT=]DTYPE",
        help="of one input, or of all (default: what the graph and its weights call for)",
    )


def run(arguments: argparse.Namespace) -> int:
    # The other commands need not wait for these.
    from mxops.gluon_compat._export.checkpoint import Checkpoint, weights_file
    from mxops.gluon_compat._export.exporting import convert
    from mxops.gluon_compat._export.source.writing import write_source

    prefix, report = arguments.prefix.removesuffix("-symbol.json"), functools.partial(print, flush=True)
    output = arguments.output or f"{prefix}.pt2"
    try:
        graph = f"{prefix}-symbol.json"
        checkpoint = Checkpoint(graph, weights_file(prefix, arguments.epoch) if os.path.exists(graph) else {})
        report(f"Read {' and '.join(checkpoint.files)}.")
        if all(re.fullmatch(r"data\d+", name) for name in checkpoint.inputs):  # Gluon numbers its arguments
            checkpoint.inputs.sort(key=lambda name: int(name[4:]))
        checkpoint.check_weights({name for name, _ in arguments.shape})
        shapes, dtypes = _named(arguments.shape, checkpoint.inputs), dict(arguments.dtype)
        if len({dtype for name, dtype in arguments.dtype if not name}) > 1:
            raise ValueError("several dtypes need the names of their inputs, as in --dtype data=float16")
        if output.lower().endswith(".py"):
            write_source(checkpoint, output, shapes, dtypes, report)
        else:
            convert(checkpoint, output, output.lower().endswith(".onnx"), shapes, dtypes, report)
    except (OSError, RuntimeError, ValueError, MemoryError) as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        print(f"mxops convert: {cause}", file=sys.stderr)
        return 1
    return 0
