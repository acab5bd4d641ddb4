"""Models that use mxops, under TorchScript and as ONNX files."""

import io

import pytest
import torch
from torch import Tensor
from torch.testing import assert_close

import mxops
from mxops.ops._formulas import FORMULAS

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")


class Everything(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.modules_ = torch.nn.Sequential(
            mxops.nn.Dropout(0.25), mxops.nn.Softmax(0, 2), mxops.nn.Dropout(0.5, [1]), mxops.nn.LogSoftmax()
        )
        self.weight = torch.nn.Parameter(torch.rand(6))
        self.crow = torch.nn.Buffer(torch.tensor([0, 3, 3, 5, 6, 6], dtype=torch.int32))
        self.col = torch.nn.Buffer(torch.tensor([3, 0, 3, 1, 2, 1], dtype=torch.int32))

    def forward(self, x: Tensor, length: Tensor) -> list[Tensor]:
        row, heads, residual = x[0], torch.stack([x, x + 1, -x, x * 2])[None], x * 0.25
        allowed = torch.arange(x.size(0)) < length[:, None]
        top, packed = mxops.topk(x.round(), 3), mxops.quantize_2bit(x, residual, 0.5)
        found = [
            mxops.search(x, self.weight[None] + x[:3], 2),
            mxops.search(x, self.weight[None] + x[:3], 2, "cosine"),
            mxops.search(row, x, k=2, metric="l2"),
        ]
        return [
            self.modules_(x),
            mxops.fast_softmax(x, -1, 0.5, length),
            mxops.fast_log_softmax(x.t(), 0, length=length),
            torch.ops.mxops.fast_softmax(x),
            mxops.fast_exp(x),
            mxops.dropout(x, 0.5, False) + mxops.dropout(x, 1.0, axes=(0,)),
            mxops.attention(x, x, x),
            mxops.attention(heads, heads[:, :2], heads[:, 2:], allowed, is_causal=True, enable_gqa=True),
            mxops.attention(heads, heads, heads, x[:, :1], scale=0.1),
            mxops.broadcast_add(x, row) + mxops.broadcast_sub(x, row) + mxops.broadcast_mul(x, row),
            mxops.broadcast_div(x, row) + mxops.broadcast_power(x.abs(), row),
            mxops.broadcast_maximum(x, row) - mxops.broadcast_minimum(x, row),
            mxops.broadcast_hypot(x.relu() * 1e30, row.relu() * 1e30),
            top.values,
            top.indices,
            torch.cat([each.values.flatten() for each in found]),
            torch.cat([each.indices.flatten() for each in found]),
            mxops.csr_dot(self.crow, self.col, self.weight, 6, x.t()),
            mxops.csr_dot(self.crow, self.col, self.weight, 6, row[:5], True),
            mxops.csr_sum(self.crow, self.col, self.weight, 6, 0),
            mxops.csr_mean(self.crow, self.col, self.weight, 6, -1),
            packed,
            residual,
            mxops.dequantize_2bit(packed[:8], 19, 0.5),
        ]


def inputs(rows):
    return torch.randn(rows, 6), torch.arange(rows)


def test_every_operator_on_dense_tensors_has_a_formula():
    public = {name for name in mxops.__all__ if hasattr(torch.ops.mxops, name)}
    assert public - FORMULAS.keys() == {"sparse_dot", "sparse_sum", "sparse_mean"}


@pytest.mark.parametrize("name", [name for name in mxops.__all__ if hasattr(torch.ops.mxops, name)])
def test_each_function_can_be_scripted(name):
    assert f"mxops::{name}(" in str(torch.jit.script(getattr(mxops, name)).graph)


@pytest.mark.parametrize(
    "convert", [torch.jit.script, lambda m: torch.jit.trace(m, inputs(5), check_trace=False)]
)
def test_torchscript_gives_the_same_results_after_saving(convert):
    model, file, arguments = Everything(), io.BytesIO(), inputs(5)
    torch.jit.save(convert(model), file)
    results = []
    for each in (torch.jit.load(io.BytesIO(file.getvalue())), model):
        torch.manual_seed(1)
        outputs = each(*arguments)
        results.append((outputs, torch.autograd.grad(outputs[15].sum() + outputs[17].sum(), each.weight)))
    assert_close(*results)


@pytest.mark.parametrize("route", ["model", "program", "tracing"])
def test_onnx_holds_only_standard_operators(route, tmp_path):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    model, path, names = Everything().eval(), tmp_path / "model.onnx", ["x", "length"]
    shapes = [{0: torch.export.Dim.DYNAMIC}] * 2
    with mxops.accelerate():
        if route == "tracing":
            axes = {name: {0: "rows"} for name in names}
            torch.onnx.export(model, inputs(5), path, input_names=names, dynamic_axes=axes, dynamo=False)
        elif route == "program":
            torch.onnx.export(torch.export.export(model, inputs(5), dynamic_shapes=shapes), f=path)
        else:
            torch.onnx.export(model, inputs(5), path, dynamic_shapes=shapes)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    arguments = inputs(9)
    outputs = onnxruntime.InferenceSession(path).run(None, {n: x.numpy() for n, x in zip(names, arguments)})
    assert_close(list(map(torch.tensor, outputs)), model(*arguments))
