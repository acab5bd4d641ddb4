"""Models in files: those that real MXNet wrote, and loads that fail."""

from pathlib import Path

import numpy as np
import pytest

import mxops.gluon_compat as mx
from mxops.gluon_compat import gluon, nd
from mxops.gluon_compat.gluon import nn, rnn

CHECKPOINTS = Path(__file__).parent / "checkpoints"
versions = pytest.mark.parametrize("version", ["v100", "v191"])


def cnn():
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Conv2D(4, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"))
        net.add(nn.MaxPool2D(2), nn.Dropout(0.5), nn.Dense(3))
    return net


class Recurrent(gluon.Block):
    def __init__(self):
        super().__init__(prefix="seq_")
        with self.name_scope():
            self.embed = nn.Embedding(10, 4)
            self.lstm = rnn.LSTM(3, bidirectional=True, input_size=4)

    def forward(self, x):
        return self.lstm(self.embed(x))


def assert_reproduces(net, stem):
    with np.load(CHECKPOINTS / f"{stem}.npz") as saved:
        np.testing.assert_allclose(net(nd.array(saved["input"])).asnumpy(), saved["output"], 1e-4, 1e-5)


@versions
@pytest.mark.parametrize("kind,build", [("cnn", cnn), ("lstm", Recurrent)])
def test_parameters_from_mxnet_load(version, kind, build):
    net = build()
    net.load_parameters(str(CHECKPOINTS / f"{version}_{kind}.params"))
    assert_reproduces(net, f"{version}_{kind}")


@pytest.mark.parametrize("kind,build", [("cnn", cnn), ("lstm", Recurrent)])
def test_saved_parameters_are_the_bytes_that_mxnet_wrote(kind, build, tmp_path):
    net, original = build(), CHECKPOINTS / f"v191_{kind}.params"
    net.load_parameters(str(original))
    net.save_parameters(str(tmp_path / "again"))
    assert (tmp_path / "again").read_bytes() == original.read_bytes()


@pytest.mark.parametrize("name", ["v100_cnn_fullnames.params", "v100_cnn-0000.params"])
def test_full_names_from_mxnet_load(name):
    net = cnn()
    net.collect_params().load(str(CHECKPOINTS / name))
    assert_reproduces(net, "v100_cnn")


@versions
def test_exported_model_from_mxnet_loads_and_exports_again(version, tmp_path):
    stem = CHECKPOINTS / f"{version}_cnn"
    gluon.SymbolBlock.imports(f"{stem}-symbol.json", ["data"], f"{stem}-0000.params").export(tmp_path / "a")
    net = gluon.SymbolBlock.imports(f"{tmp_path}/a-symbol.json", "data", f"{tmp_path}/a-0000.params")
    assert_reproduces(net, f"{version}_cnn")


@pytest.mark.parametrize(
    "last,message",
    [
        ({"1.bias": (9,)}, "does not fit"),
        ({"1.bias": (2,), "dtype": "float64"}, "cast_dtype"),
        ({}, "'1.bias' is missing"),
        ({"1.bias": (2,), "2.bias": (2,)}, "ignore_extra"),
    ],
)
def test_failed_load_changes_nothing(last, message, tmp_path):
    net = nn.Sequential()
    net.add(nn.Dense(2, in_units=2), nn.Dense(2))
    net.initialize("ones")
    arrays = {"0.weight": nd.zeros((2, 2)), "0.bias": nd.zeros(2), "1.weight": nd.zeros((2, 7))}
    arrays |= {name: nd.zeros(last[name], dtype=last.get("dtype")) for name in last if name != "dtype"}
    nd.save(str(tmp_path / "file"), arrays)
    with pytest.raises((AssertionError, ValueError), match=message):
        net.load_parameters(str(tmp_path / "file"))
    assert net[1].weight.shape == (2, 0)
    assert net(nd.ones((1, 2))).asnumpy().tolist() == [[4, 4]]


def test_file_without_names_is_refused(tmp_path):
    nd.save(str(tmp_path / "file"), [nd.ones(1)])
    with pytest.raises(ValueError, match="names"):
        nn.Dense(1).load_parameters(str(tmp_path / "file"))


def test_saved_dtype_replaces_that_of_initialized_parameters(tmp_path):
    source, target = nn.Dense(1, in_units=1, dtype="float64"), nn.Dense(1, in_units=1)
    source.initialize(mx.init.Constant(1e-60))
    target.initialize()
    source.save_parameters(str(tmp_path / "file"))
    target.load_parameters(str(tmp_path / "file"), cast_dtype=True, dtype_source="saved")
    assert target.weight.data().asscalar() == 1e-60 and target.weight.grad().dtype == np.float64


def test_equal_copies_on_three_contexts_are_saved_exactly(tmp_path):
    layer = nn.Dense(50, in_units=50)
    layer.initialize(ctx=[mx.cpu(index) for index in range(3)])
    layer.save_parameters(str(tmp_path / "file"))
    assert (nd.load(str(tmp_path / "file"))["weight"] == layer.weight.data(mx.cpu())).asnumpy().all()


def test_model_saved_whole_loads_under_other_names(tmp_path):
    source, target, x = nn.Dense(2), nn.Dense(2), nd.ones((1, 3))
    source.initialize()
    source.optimize_for(x)
    source.save(tmp_path / "net")
    target.load(tmp_path / "net")
    assert target._active and target(x).asnumpy().tolist() == source(x).asnumpy().tolist()
    with pytest.raises(KeyError, match="flatten"):
        nn.Flatten().load(tmp_path / "net")
