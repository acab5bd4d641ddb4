"""Recurrent layers convert with their steps free."""

import numpy as np
import onnxruntime
import pytest
import torch

import mxops.gluon_compat as mx
from mxops.gluon_compat._export.checkpoint import Checkpoint
from mxops.gluon_compat._export.exporting import convert

LENGTHS = {"use_sequence_length": True}
LAYERS = [
    ("rnn_relu", {}),
    ("rnn_tanh", LENGTHS),
    ("gru", LENGTHS),
    ("lstm", LENGTHS),
    ("lstm", {"projection_size": 2}),
    ("lstm", {"lstm_state_clip_min": -0.3, "lstm_state_clip_max": 0.3, **LENGTHS}),
]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["onnx", "pt2"])
@pytest.mark.parametrize("mode,options", LAYERS, ids=[" ".join([mode, *options]) for mode, options in LAYERS])
def test_steps_stay_free(mode, options, ending, tmp_path):
    data, path = mx.sym.var("data"), str(tmp_path / f"model.{ending}")
    settings = {"state_size": 3, "num_layers": 1, "bidirectional": True, "state_outputs": True}
    graph = mx.sym.RNN(data, mode=mode, name="rnn", **settings, **options)

    def draw(steps, batch):
        shapes = dict(zip(graph.list_arguments(), graph.infer_shape(data=(steps, batch, 4))[0]))
        arrays = {name: mx.nd.random.normal(shape=shape) for name, shape in shapes.items()}
        if "rnn_sequence_length" in arrays:
            arrays["rnn_sequence_length"] = mx.nd.array([steps, 1, 3][:batch])
        return arrays

    arrays = draw(9, 3)
    weights = {"rnn_parameters": arrays.pop("rnn_parameters") / 2}
    shapes = {name: x.shape for name, x in draw(5, 2).items() if name in arrays}
    asked = {("data", 0): None, ("data", 1): None}
    convert(Checkpoint(graph, weights), path, ending == "onnx", shapes, {}, print, asked)
    if ending == "onnx":
        results = onnxruntime.InferenceSession(path).run(
            None, {name: x.asnumpy() for name, x in arrays.items()}
        )
    else:
        results = [y.detach() for y in torch.export.load(path).module()(*(x.handle for x in arrays.values()))]
    for result, wanted in zip(results, graph.eval(**arrays, **weights), strict=True):
        np.testing.assert_allclose(result, wanted.asnumpy(), atol=1e-4)
