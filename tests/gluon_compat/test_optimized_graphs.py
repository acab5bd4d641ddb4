"""Fused and int8 checkpoints that real MXNet wrote, from tools/optimized_checkpoints.py."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import mxops.gluon_compat as mx

FOLDER = Path(__file__).parent / "recorded/optimized"
RESULTS = np.load(FOLDER / "results.npz")
NAMES = ["fused", "fused_int8", "by_channel", "int8"]


def assert_near_the_float_graph(result, name):
    error = np.linalg.norm(result - RESULTS["output"]) / np.linalg.norm(RESULTS["output"])
    assert error < 1e-5 if name == "fused" else 1e-4 < error < 0.03


@pytest.mark.parametrize("name", NAMES)
def test_a_block_and_a_module_run_it(name):
    prefix, x = str(FOLDER / name), mx.nd.array(RESULTS["input"])
    block = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", "data", f"{prefix}-0000.params")
    assert_near_the_float_graph(block(x).asnumpy(), name)
    module = mx.mod.Module.load(prefix, 0, label_names=None)
    module.bind([("data", x.shape)], for_training=False)
    assert_near_the_float_graph(module.predict(x).asnumpy(), name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fused", "fused_int8"])
def test_it_converts(name, tmp_path):
    files, x = [f"{FOLDER / name}-{ending}" for ending in ("symbol.json", "0000.params")], RESULTS["input"]
    path = mx.onnx.export_model(*files, [x.shape], np.float32, tmp_path / "model.onnx")
    assert_near_the_float_graph(onnxruntime.InferenceSession(path).run(None, {"data": x})[0], name)


@pytest.mark.parametrize("damage", [lambda node: node.pop("subgraphs"), lambda node: node["inputs"].pop()])
def test_a_damaged_node_is_named(damage):
    graph = json.loads((FOLDER / "fused_int8-symbol.json").read_text())
    damage(node := next(node for node in graph["nodes"] if "subgraphs" in node))
    with pytest.raises(mx.MXNetError, match=node["name"]):
        mx.sym.load_json(json.dumps(graph))
