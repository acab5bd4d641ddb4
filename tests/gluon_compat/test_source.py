"""`convert -o NAME.py` and `to_source`. Each file has also passed its own check, in another process."""

import argparse
import ast
import runpy
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import mxops.gluon_compat as mx
from mxops.gluon_compat import gluon, nd, sym
from mxops.gluon_compat._export import command
from mxops.gluon_compat._export.source import layer_forms
from mxops.gluon_compat._export.source.call import FORMS
from mxops.gluon_compat._operators.table import OPERATORS
from mxops.gluon_compat.gluon import nn

from support import output_of, run

pytestmark = pytest.mark.slow


def save(folder, graph, **shapes):
    arguments, _, states = graph.infer_shape(**shapes)
    named = zip(graph.list_arguments() + graph.list_auxiliary_states(), arguments + states)
    weights = {
        f"arg:{name}": nd.random.uniform(0.5 if name.endswith("var") else -0.5, 1, shape)
        for name, shape in named
        if name not in shapes and not name.endswith("label")
    }
    graph.save(str(folder / "net-symbol.json"))
    nd.save(str(folder / "net-0000.params"), weights)


def convert(folder, **shapes):
    words = [word for name, shape in shapes.items() for word in ("--shape", f"{name}={shape}")]
    command.add_arguments(parser := argparse.ArgumentParser())
    return command.run(parser.parse_args([str(folder / "net"), *words, "-o", str(folder / "model.py")]))


def written(folder):
    """The text and the model, once ruff has no complaint."""
    path = folder / "model.py"
    output_of(
        run(
            [
                sys.executable,
                "-m",
                "ruff",
                "check",
                "--isolated",
                "--select",
                "E,F,I,B",
                "--line-length",
                110,
                path,
            ]
        )
    )
    return path.read_text(), runpy.run_path(str(path))["load"]()


def from_graph(folder, graph, **shapes):
    save(folder, graph, **shapes)
    assert convert(folder, **shapes) == 0
    return written(folder)


def classes_in(text):
    return [node.name for node in ast.parse(text).body if isinstance(node, ast.ClassDef)]


class Residual(nn.HybridBlock):
    def __init__(self, width):
        super().__init__()
        self.convolution, self.norm = nn.Conv2D(width, 3, padding=1), nn.BatchNorm(momentum=0.8)

    def hybrid_forward(self, F, x):
        return F.relu(x + self.norm(self.convolution(x)))


class Network(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.features, self.output = nn.HybridSequential(), nn.Dense(5)
        self.features.add(nn.Conv2D(4, 3), Residual(4), nn.MaxPool2D(3, 2, ceil_mode=True), nn.Conv2D(8, 1))
        self.features.add(*(Residual(8) for _ in range(3)), nn.GlobalAvgPool2D(), nn.Dropout(0.3))

    def hybrid_forward(self, F, x):
        return self.output(self.features(x))


@pytest.mark.parametrize("is_live", [False, True])
def test_repeated_blocks_become_one_class(tmp_path, is_live):
    net, x = Network(), torch.randn(2, 3, 21, 18)
    net.initialize(mx.init.Xavier())
    net.hybridize()
    wanted = net(nd.NDArray(x)).handle
    if is_live:
        net.output.bias.grad_req = "null"
        mx.to_source(net, tmp_path / "model.py", nd.ones((1, 3, 16, 16)))
    else:
        net.export(str(tmp_path / "net"))
        assert convert(tmp_path, data=(1, 3, 16, 16)) == 0
    text, model = written(tmp_path)
    assert_close(model(x), wanted)
    assert classes_in(text) == ["Residual", "Model"] and "range(3)" in text and len(text.splitlines()) < 60
    assert {m.momentum for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d)} == {0.2}
    if is_live:
        assert "features.1.convolution.weight" in model.state_dict() and not model.output.bias.requires_grad


def test_a_language_model_takes_integers_and_keeps_its_tied_weights(tmp_path):
    class Language(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            self.tokens, self.lstm = nn.Embedding(30, 8), gluon.rnn.LSTM(8, 2, "NTC", 0.2, input_size=8)
            self.scores = nn.Dense(30, flatten=False, in_units=8, params=self.tokens.params)

        def hybrid_forward(self, F, tokens, states):
            x, states = self.lstm(self.tokens(tokens), states)
            return self.scores(x), states

    net, tokens, states = Language(), torch.randint(30, (3, 9)), list(torch.randn(2, 2, 3, 8))
    net.initialize(mx.init.Uniform(0.5))
    mx.to_source(net, tmp_path / "model.py", nd.ones((2, 5)), net.lstm.begin_state(2))
    _, model = written(tmp_path)
    scores, last = net(nd.NDArray(tokens.float()), list(map(nd.NDArray, states)))
    assert_close(model(tokens, *states), (scores.handle, *(state.handle for state in last)))
    assert type(model.lstm) is torch.nn.LSTM and model.scores.weight is model.tokens.weight


def test_names_are_made_safe_and_a_loss_head_becomes_a_comment(tmp_path):
    evil = '"""\nimport os; os.abort() #'
    x = sym.FullyConnected(sym.var(f"class{evil}"), sym.var(f"w{evil}_weight"), num_hidden=4, name="forward")
    x = sym.broadcast_mul(sym.BatchNorm(x, name=evil), sym.var(f"gain{evil}", shape=(1, 4)))
    graph = sym.SoftmaxOutput(sym.FullyConnected(x, num_hidden=3, name="fc1"), name="softmax")
    text, model = from_graph(tmp_path, graph, **{f"class{evil}": (2, 5)})
    assert "os.abort" not in text and "F.cross_entropy" in text and type(model.fc1) is torch.nn.Linear
    assert not model.norm.weight.requires_grad and (model.norm.weight == 1).all()


def image_operators(x):
    yield from (sym.Activation(x, kind) for kind in ("relu", "sigmoid", "softrelu", "softsign", "tanh"))
    yield from (sym.LeakyReLU(x, act_type=kind) for kind in ("elu", "gelu", "leaky", "prelu", "selu"))
    yield from (sym.Dropout(x, axes=axes) for axes in ((), (2, 3)))
    yield sym.Deconvolution(
        x, kernel=(3, 2), stride=(2, 2), pad=(1, 0), adj=(1, 0), num_filter=6, num_group=2
    )
    yield sym.Convolution(x, kernel=(3, 3), dilate=(2, 2), pad=(2, 1), num_filter=4, num_group=4)
    yield sym.Convolution(
        x, sym.var("computed", shape=(3, 4, 1, 1)) * 2, kernel=(1, 1), num_filter=3, no_bias=True
    )
    last = x.transpose((0, 2, 3, 1))
    yield sym.BatchNorm(sym.Convolution(last, kernel=(3, 3), num_filter=5, layout="NHWC"), axis=-1)
    yield sym.BatchNorm(x, use_global_stats=True, fix_gamma=False)
    yield sym.contrib.BatchNormWithReLU(x)
    yield from (
        sym.LayerNorm(x, axis=1),
        sym.InstanceNorm(x),
        sym.GroupNorm(x, num_groups=2),
        sym.LRN(x, nsize=3),
    )
    for kind in "max", "avg", "sum":
        yield sym.Pooling(
            x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type=kind, pooling_convention="full"
        )
    yield sym.Pooling(x, kernel=(3, 2), pad=(1, 1), pool_type="avg", count_include_pad=False)
    yield from (sym.Pooling(x, global_pool=True), sym.contrib.AdaptiveAvgPooling2D(x, (2, 3)))
    yield sym.UpSampling(x, x, scale=2, sample_type="nearest")
    yield sym.UpSampling(x, scale=2, sample_type="bilinear", num_filter=4)
    yield sym.contrib.BilinearResize2D(x, scale_height=2, scale_width=1.5)
    yield sym.contrib.BilinearResize2D(x, height=5, width=7, align_corners=False)
    yield from (sym.pad(x, mode, (0, 0, 0, 0, 1, 2, 0, 1)) for mode in ("constant", "edge", "reflect"))
    yield from (sym.Crop(x, h_w=(2, 3), center_crop=True), sym.depth_to_space(x, 2), x.flatten())
    yield from (sym.L2Normalization(x, mode=mode) for mode in ("channel", "instance", "spatial"))
    yield sym.SoftmaxActivation(x, mode="channel")
    yield sym.contrib.MultiBoxPrior(x, sizes=(0.2, 0.4), ratios=(1, 2), clip=True)


def shape_operators(x):
    for codes in (0, -1), (-3, -2), (0, -4, 2, -1, 0, 0), (-1, 0, 0), (0, 0, -3):
        yield x.reshape(codes)
    yield x.reshape((-1, 0), reverse=True)
    yield from (
        sym.reshape_like(x.flatten(), x),
        sym.reshape_like(x.reshape((-3, -2)), x, lhs_begin=0, lhs_end=1, rhs_end=2),
    )
    yield from (x.expand_dims(1).squeeze(1), x.swapaxes(1, 3), x.flip((1, 2)), x.tile((2, 1)), x.repeat(2, 1))
    small = x.mean((2, 3), keepdims=True)
    yield from (small.broadcast_to((0, 0, 2, 3)), small.broadcast_axes(2, 3), small.broadcast_like(x))
    yield from (
        sym.concat(x, x * 2),
        sym.stack(x, -x, axis=2),
        x.split(2)[1],
        x.split(4, squeeze_axis=True)[2],
    )
    yield from (
        sym.tile(x, (1, 2, 1, 1)).split(8)[6],
        sym.split_v2(x, (1, 3), axis=1)[1],
        sym.identity(x) + 1,
    )
    yield from (
        x.slice((None, 1, 0), (None, 3, None), (1, 1, 2)),
        x.slice_axis(-1, 1, -1),
        sym.slice_like(x, small, (2,)),
    )
    yield from (
        sym.zeros_like(x),
        sym.ones_like(x),
        sym.full((2, 3), 1.5),
        sym.arange(1, 7, 2),
        sym.ones((2,), dtype="int32"),
    )
    yield from (sym.contrib.arange_like(x, axis=2, start=1), sym.contrib.arange_like(x, step=0.5))
    yield sym.concat(small.flatten(), sym.zeros((0, 2)))


def math_operators(x):
    y, positive = x.flip(1), x.square() + 0.5
    yield from (
        x + y,
        x - y * x,
        x / positive,
        (x - y) * (x + y),
        2 - x,
        2 / positive,
        positive**y,
        2**x,
        -(x**2),
        x - (y - 1),
    )
    yield from (
        x % 0.7,
        x > y,
        x <= 0.3,
        sym.broadcast_logical_and(x > 0, y > 0),
        sym.logical_not(x > 0),
        sym.add_n(x, y, x),
    )
    yield from (sym.maximum(x, y), sym.minimum(x, 0.2), x.clip(0, 6), x.clip(-0.5, 0.5), sym.hard_sigmoid(x))
    yield from (
        getattr(sym, name)(positive)
        for name in [
            "abs",
            "exp",
            "log",
            "log1p",
            "sqrt",
            "rsqrt",
            "sin",
            "arctan",
            "erf",
            "sign",
            "BlockGrad",
        ]
    )
    yield from (
        x.sum(),
        x.mean(1, exclude=True),
        x.max((1, 2), keepdims=True),
        x.min(0),
        x.norm(axis=1),
        x.argmax(1),
    )
    yield from (
        x.softmax(axis=1, temperature=2),
        x.log_softmax(),
        sym.contrib.div_sqrt_dim(x),
        x.astype("float64"),
    )
    rows, index = x.reshape((-3, 0, 0)), x.argmax(1)
    yield from (sym.batch_dot(rows, rows, transpose_b=True), sym.dot(x, x.mean((0, 1, 2)), transpose_b=True))
    yield from (
        sym.where(x > 0, x, y),
        sym.where(x.mean(0, exclude=True) > 0, x, y),
        sym.take(x, index.max(0), axis=1),
    )
    yield from (x.topk(1, 2), x.topk(1, 2, "value", True), x.sort(), x.argsort(1, False))
    yield sym.linalg.gemm2(rows, rows, transpose_b=True, alpha=0.5)
    yield from (sym.pick(x, index, axis=1), sym.one_hot(index, 4, off_value=-1))


def sequence_operators(x, lengths):
    for kind in sym.SequenceMask, sym.SequenceLast, sym.SequenceReverse:
        yield from (kind(x, lengths, use_sequence_length=True), kind(x * 2))
    yield sym.SequenceMask(x.swapaxes(0, 1), lengths, use_sequence_length=True, axis=1, value=-1)
    yield sym.softmax(x.mean(2).transpose(), lengths.astype("int32"), use_length=True)
    for mode in "gru", "lstm", "rnn_relu", "rnn_tanh":
        yield mx.rnn.FusedRNNCell(3, 2, mode, True, 0.3, prefix=f"{mode}_").unroll(
            5, x, layout="TNC", merge_outputs=True
        )[0]
    mixed = sym.FullyConnected(x, num_hidden=12, flatten=False)
    scores = sym.contrib.interleaved_matmul_selfatt_qk(mixed, heads=2)
    yield sym.contrib.interleaved_matmul_selfatt_valatt(mixed, scores.softmax(), heads=2)
    scores = sym.contrib.interleaved_matmul_encdec_qk(x, mixed, heads=2)
    yield sym.contrib.interleaved_matmul_encdec_valatt(mixed, scores, heads=2)


@pytest.mark.parametrize("operators", [image_operators, shape_operators, math_operators])
def test_forms_on_images(tmp_path, operators):
    results = list(operators(sym.Convolution(sym.var("data"), kernel=(1, 1), num_filter=4)))
    _, model = from_graph(tmp_path, sym.Group(results), data=(2, 3, 8, 6))
    assert len(model(torch.randn(5, 3, 11, 10))) == len(results)


def test_forms_on_sequences(tmp_path):
    results = list(
        sequence_operators(
            sym.FullyConnected(sym.var("data"), num_hidden=6, flatten=False), sym.var("lengths")
        )
    )
    _, model = from_graph(tmp_path, sym.Group(results), data=(5, 2, 4), lengths=(2,))
    assert len(model(torch.randn(9, 3, 4), torch.tensor([9, 1, 4]))) == len(results)


def test_forms_of_the_numpy_interface(tmp_path):
    class Mixed(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.dense = nn.Dense(6, flatten=False)

        def hybrid_forward(self, F, x, y):
            np, npx, x = F.np, F.npx, self.dense(x)
            heads = np.transpose(npx.reshape(x, (-2, -2, -6, 2, -1)), (0, 2, 1, 3))
            scores = npx.softmax(np.matmul(heads, np.swapaxes(heads, 2, 3)) / 3)
            return [
                *(scores, np.tril(scores), np.moveaxis(x, 0, 2), np.flip(x, 1), x.reshape(-1, 2), x[:, 0]),
                *(np.where(x > y, x, -y), np.where(x < 0, 2, x), np.where(x <= 0, x, 3), x * (y > 0)),
                *(np.concatenate([x, y], -1), np.stack([x, 1 - y]), np.tanh(x) ** 2, 2 / (1 + np.abs(x))),
                *(x.sum(), x.mean(1, keepdims=True), x.max(axis=(0, 2)), np.argmax(x, 2), np.ones_like(x)),
                *(npx.relu(x), npx.sigmoid(x), np.dot(x, np.arange(6) + np.ones(6)), np.squeeze(x[:, :1], 1)),
            ]

    with mx.np_shape(), mx.np_array():
        net, x, y = Mixed(), mx.np.random.normal(size=(2, 5, 4)), mx.np.random.normal(size=(2, 5, 6))
        net.initialize(mx.init.Normal(1))
        mx.to_source(net, tmp_path / "model.py", x, y)
    _, model = written(tmp_path)
    assert model(torch.randn(3, 7, 4), torch.randn(3, 7, 6))[0].shape == (3, 2, 7, 7)


def test_boxes(tmp_path):
    x = sym.FullyConnected(sym.var("data"), num_hidden=6, flatten=False)
    anchors = sym.var("anchors", shape=(1, 40, 4)).abs()
    boxes = sym.contrib.box_decode(x.slice_axis(2, 2, 6), anchors, 0.1, 0.1, 0.2, 0.2)
    rows = sym.concat(x.slice_axis(2, 0, 1) > 1, x.slice_axis(2, 1, 2), boxes, dim=2)
    graph = sym.contrib.box_nms(rows, overlap_thresh=0.1, topk=30, id_index=0)
    _, model = from_graph(tmp_path, graph, data=(2, 40, 3))
    assert 0 < (model(torch.rand(3, 40, 3))[:, :, 0] >= 0).sum() < 90


def test_an_unrolled_cell_is_made_once(tmp_path):
    steps = sym.Embedding(sym.var("data"), input_dim=9, output_dim=4)
    graph = mx.rnn.GRUCell(3).unroll(6, steps, merge_outputs=True)[0]
    _, model = from_graph(tmp_path, graph, data=(2, 6))
    assert len(list(model.parameters())) == 5 and model(torch.ones(4, 6, dtype=torch.long)).shape == (4, 6, 3)


def test_what_has_no_form_is_refused_by_name(tmp_path, capsys):
    save(
        tmp_path,
        sym.contrib.fft(sym.FullyConnected(sym.var("data"), num_hidden=4), name="spectrum"),
        data=(2, 3),
    )
    assert convert(tmp_path, data=(2, 3)) == 1 and "'spectrum' cannot be written" in capsys.readouterr().err
    assert not list(tmp_path.glob("model*"))


@pytest.mark.parametrize(
    "wrong,message", [("F.elu({})", "is off by"), ("F.relu({}).detach()", "gradient of")]
)
def test_source_that_differs_is_not_kept(tmp_path, monkeypatch, capsys, wrong, message):
    assert FORMS[OPERATORS["relu"]] is layer_forms._activation
    monkeypatch.setitem(FORMS, OPERATORS["relu"], lambda call: wrong.format(call.x()))
    save(tmp_path, sym.relu(sym.FullyConnected(sym.var("data"), num_hidden=40)), data=(2, 3))
    assert convert(tmp_path, data=(2, 3)) == 1 and message in capsys.readouterr().err
    assert not list(tmp_path.glob("model*"))


def test_only_untouched_files_are_replaced(tmp_path, capsys):
    text, model = from_graph(tmp_path, sym.FullyConnected(sym.var("data"), num_hidden=4), data=(2, 3))
    source, weights = tmp_path / "model.py", tmp_path / "model.weights.pt"
    source.write_text(f"{text}# mine\n")
    assert convert(tmp_path) == 1 and source.read_text().endswith("# mine\n")
    source.write_text(text)
    assert convert(tmp_path) == 0
    torch.save(model.state_dict(), weights)
    assert convert(tmp_path) == 1 and "not as convert wrote it" in capsys.readouterr().err


def test_to_source_names_what_it_cannot_take(tmp_path):
    for block, path, inputs, message in [
        (nn.Sequential(), "a.py", [nd.ones(1)], "a HybridBlock"),
        (nn.Dense(1), "a.onnx", [nd.ones(1)], r"ends in \.py"),
        (nn.Dense(1), "a.py", [np.ones(1)], "as NDArrays"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            mx.to_source(block, tmp_path / path, *inputs)
