"""The two formats. Each turns a traced program into a file's contents, and opens those again to run them."""

import importlib.util
import io
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.export import ExportedProgram

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.nesting import take_apart
from mxops.gluon_compat._core.unstable import allow_sizes_of_one

Runner = Callable[..., list[Tensor]]
Files = dict[str, bytes]  # by what follows the output's name
_OPSET = 18
_MOST_WEIGHT_BYTES = 2**31 - 2**26  # in one ONNX file, which leaves room for the graph
WEIGHTS_ENDING = ".data"


class Names(NamedTuple):
    inputs: list[str]
    outputs: list[str]
    axes: dict[str, dict[int, str]]  # the free ones of each input
    file: str
    has_weights_apart: bool  # even where one file would hold them


def as_pt2(program: ExportedProgram, names: Names) -> tuple[Files, Runner]:
    # The file keeps these, and only their nesting matters.
    program.example_inputs = (
        tuple(x.new_zeros([min(size, 2) for size in x.shape]) for x in program.example_inputs[0]),
        {},
    )
    allow_sizes_of_one(program)
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)  # which has this machine's paths
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    loaded = torch.export.load(file).module()
    return {"": file.getvalue()}, lambda *inputs: take_apart(loaded(*inputs))[0]


def require_onnx() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads it when it is first imported
    if absent := [
        name for name in ("onnx", "onnxscript", "onnxruntime") if not importlib.util.find_spec(name)
    ]:
        raise MXNetError(f"writing ONNX needs more packages: pip install {' '.join(absent)}")


def _distinct(names: Sequence[str]) -> list[str]:
    found: list[str] = []
    for name in names:
        while name in found:
            name += "_"
        found.append(name)
    return found


def _tidy(model: Any, names: Names) -> None:
    """In place of the exporter's own optimizer, whose rewrites take x + 1e-9 and x * 1.000001 for x."""
    from onnx_ir.passes import Sequential
    from onnx_ir.passes import common as passes
    from onnxscript import optimizer

    optimizer.inline(model)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.RemoveUnusedOpsetsPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(),
        passes.OutputFixPass(),
        passes.ClearMetadataAndDocStringPass(),  # stack traces, with this machine's paths
    )(model)
    # Folding gives an input the name of an output that equals it.
    ends = [*model.graph.inputs, *model.graph.outputs]
    for value, name in zip(ends, _distinct([*names.inputs, *names.outputs]), strict=True):
        value.name = name
    passes.NameFixPass()(model)


def as_onnx(program: ExportedProgram, names: Names) -> tuple[Files, Runner]:
    import onnx
    import onnx_ir
    import onnxruntime

    from mxops.gluon_compat._export.onnx_operators import TRANSLATIONS

    exported = torch.onnx.export(
        program, opset_version=_OPSET, custom_translation_table=TRANSLATIONS, optimize=False, verbose=False
    )
    assert exported
    _tidy(exported.model, names)
    labels = {
        str(value.shape[axis]): label
        for value in exported.model.graph.inputs
        for axis, label in names.axes.get(value.name or "", {}).items()
        if value.shape and not isinstance(value.shape[axis], int)
    }
    exported.rename_axes(labels)  # type: ignore[arg-type]
    graph = exported.model.graph
    if foreign := {f"{node.domain}.{node.op_type}" for node in graph if node.domain}:
        raise MXNetError(f"ONNX has no standard operator for {', '.join(sorted(foreign))}")
    size = sum(value.const_value.nbytes for value in graph.initializers.values() if value.const_value)
    apart = names.file + WEIGHTS_ENDING if names.has_weights_apart or size > _MOST_WEIGHT_BYTES else None
    onnxruntime.disable_telemetry_events()  # in case the program imported it before we did
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4  # its errors are raised as well
    with tempfile.TemporaryDirectory() as folder:
        onnx_ir.save(exported.model, path := Path(folder, names.file), "protobuf", external_data=apart)
        onnx.checker.check_model(path)
        session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
        files = {file.name.removeprefix(names.file): file.read_bytes() for file in Path(folder).iterdir()}

    def run(*inputs: Tensor) -> list[Tensor]:
        arrays = {name: tensor.numpy() for name, tensor in zip(names.inputs, inputs, strict=True)}
        return list(map(torch.as_tensor, session.run(None, arrays)))

    return files, run
