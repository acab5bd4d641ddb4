"""`python -m mxops convert`."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch.testing import assert_close

import mxops.gluon_compat as mx
from mxops.gluon_compat import gluon, nd, sym
from mxops.gluon_compat._export import command as _convert
from mxops.gluon_compat._export import torch_operators
from mxops.gluon_compat.gluon import nn

CHECKPOINTS = Path(__file__).parent / "checkpoints"

RUN_WITHOUT_MXOPS = """
import sys
sys.modules["mxops"] = None
import numpy, torch
data = {name: torch.from_numpy(values) for name, values in numpy.load(sys.argv[2]).items()}
result = torch.export.load(sys.argv[1]).module()(data["input"])
torch.testing.assert_close(result, data["output"], rtol=1e-4, atol=1e-5)
"""


@pytest.fixture
def convert(capsys):
    def run(*arguments, status=0):
        _convert.add_arguments(parser := argparse.ArgumentParser())
        returned = _convert.run(parser.parse_args(list(map(str, arguments))))
        printed = capsys.readouterr()
        assert returned == status, printed.err
        assert printed.err.count("\n") == status
        return printed.out + printed.err

    return run


def copied(stem, folder):
    for path in CHECKPOINTS.glob(f"{stem}-*"):
        shutil.copyfile(path, folder / path.name)
    return folder / stem


def exported(folder, layers, *inputs):
    net = nn.HybridSequential()
    net.add(*layers)
    net.initialize(mx.init.Uniform(0.5))
    net.hybridize()
    net(*inputs)
    net.export(str(folder / "net"))
    return net


def saved(folder, graph, **weights):
    graph.save(str(folder / "net-symbol.json"))
    nd.save(str(folder / "net-0000.params"), {f"arg:{name}": array for name, array in weights.items()})
    return folder / "net"


def loaded(prefix):
    return torch.export.load(f"{prefix}.pt2").module()


@pytest.mark.parametrize("stem", ["v100_cnn", "v191_cnn", "v100_module", "v191_module"])
def test_checkpoints_of_mxnet_without_any_option(stem, tmp_path, convert):
    prefix, data = copied(stem, tmp_path), np.load(CHECKPOINTS / f"{stem}.npz")
    report = convert(prefix)
    assert f"{(1, *data['input'].shape[1:])}, a guess" in report and "Any size on axis 0." in report
    assert ("softmax_label" in report) == ("module" in stem)
    program = loaded(prefix)
    for rows in ([0], [0, 1, 1, 0, 1]):
        result = program(torch.from_numpy(data["input"][rows]))
        assert_close(result, torch.from_numpy(data["output"][rows]), rtol=1e-4, atol=1e-5)


def test_the_command_writes_a_file_that_runs_without_mxops(tmp_path):
    prefix, output = copied("v191_module", tmp_path), tmp_path / "out.pt2"
    command = [sys.executable, "-m", "mxops", "convert", prefix, "--shape", "data=1,1,10,10", "-o", output]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    command = [sys.executable, "-c", RUN_WITHOUT_MXOPS, output, CHECKPOINTS / "v191_module.npz"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr


def test_a_sequence_model_takes_any_batch_and_length(tmp_path, convert):
    layers = nn.Embedding(10, 4), gluon.rnn.LSTM(3, bidirectional=True)
    net = exported(tmp_path, layers, nd.ones((5, 2)))
    convert(tmp_path / "net", "--shape", "5,1", "--dtype", "int64")
    tokens = torch.randint(10, (3, 7))
    assert_close(loaded(tmp_path / "net")(tokens), net(nd.array(tokens.numpy())).handle)


def test_an_embedding_model(tmp_path, convert):
    layers = nn.Embedding(10, 4), nn.Dense(3), nn.HybridLambda("log_softmax")
    net = exported(tmp_path, layers, nd.ones((2, 7)))
    assert "float32 (1, 7)" in convert(tmp_path / "net")
    tokens = torch.randint(10, (3, 7)).float()
    assert_close(loaded(tmp_path / "net")(tokens), net(nd.NDArray(tokens)).handle)


def test_first_states_whose_batch_is_left_open(tmp_path, convert):
    states = [sym.zeros((1, 0, 3)) for _ in range(2)]
    graph = sym.RNN(sym.var("data"), sym.var("flat"), *states, state_size=3, num_layers=1, mode="lstm")
    prefix = saved(tmp_path, graph, flat=(flat := nd.random.normal(shape=(12 * 7,))))
    assert "(16, 1, 2)" in convert(prefix)
    x, zeros = nd.random.normal(shape=(16, 5, 2)), nd.zeros((1, 5, 3))
    expected = nd.RNN(x, flat, zeros, zeros, state_size=3, num_layers=1, mode="lstm")
    assert_close(loaded(prefix)(x.handle), expected.handle)


def test_operators_of_mxops_and_several_inputs(tmp_path, convert):
    a, length = sym.var("a", shape=(0, 4)), sym.var("length", dtype="int32")
    scaled = sym.broadcast_mul(a, sym.var("w"))
    graph = sym.Group([sym.softmax(scaled, length, temperature=2, use_length=True), scaled.topk(k=2)])
    prefix = saved(tmp_path, graph, w=(w := nd.array([[1, 0, 0, 2]])))
    assert "as the graph declares" in convert(prefix)
    x, lengths = nd.random.normal(shape=(3, 4)), nd.array([0, 2, 4], dtype="int32")
    expected = [result.handle for result in graph.eval(a=x, length=lengths, w=w)]
    assert_close((program := loaded(prefix))(x.handle, lengths.handle), expected)
    assert "ops.mxops" not in program.code


def test_a_fixed_batch_and_the_latest_epoch(tmp_path, convert):
    graph = sym.broadcast_add(sym.var("data").reshape((6,)), sym.var("w"))
    prefix = saved(tmp_path, graph, w=nd.zeros((1,)))
    for epoch in (9999, 10000):
        nd.save(f"{prefix}-{epoch}.params", {"arg:w": nd.array([epoch])})
    for options, value in [((), 10000.0), (("--epoch", 9999), 9999.0)]:
        assert "The shape is fixed" in convert(prefix, "--shape", "2,3", *options)
        assert_close(loaded(prefix)(torch.zeros(2, 3)), torch.full((6,), value))


def test_a_random_graph_says_what_was_not_compared(tmp_path, convert):
    prefix = saved(tmp_path, sym.Dropout(sym.var("data"), mode="always"))
    assert "only the outputs' shapes" in convert(prefix, "--shape", "2,100")
    assert loaded(prefix)(torch.ones(3, 100)).unique().tolist() == [0, 2]


def test_a_wrong_result_leaves_the_old_file(tmp_path, convert, monkeypatch):
    prefix = copied("v191_module", tmp_path)
    (output := tmp_path / "v191_module.pt2").write_bytes(b"old")
    monkeypatch.setitem(torch_operators._IN_TORCH, "fast_softmax", lambda x, *rest: x.sigmoid())
    assert "is off by" in convert(prefix, "--shape", "1,1,10,10", status=1)
    assert output.read_bytes() == b"old" and len(list(tmp_path.iterdir())) == 3


def cut_short(path):
    path.write_bytes(path.read_bytes()[:500])


def drop_one(path):
    nd.save(str(path), dict(list(nd.load(str(path)).items())[1:]))


@pytest.mark.parametrize(
    "suffix,damage,cause",
    [
        ("symbol.json", Path.unlink, "v191_cnn-symbol.json"),
        ("symbol.json", cut_short, "cut short"),
        ("0000.params", Path.unlink, "no file of weights"),
        ("0000.params", cut_short, "v191_cnn-0000.params"),
        ("0000.params", drop_one, "lacks"),
    ],
)
def test_damaged_files(suffix, damage, cause, tmp_path, convert):
    prefix = copied("v191_cnn", tmp_path)
    damage(Path(f"{prefix}-{suffix}"))
    assert cause in convert(prefix, status=1)
    assert not list(tmp_path.glob("*.pt2"))


@pytest.mark.parametrize(
    "options,cause",
    [
        (["--epoch", "3"], "0003.params"),
        (["--shape", "image=1,3,8,8"], "the inputs are ['data']"),
        (["--shape", "1,5,8,8"], "do not take the shapes"),
        (["--shape", "1,3,8,8", "--dtype", "float64"], "float64"),
        (["--output", "absent/net.pt2"], "a folder that exists"),
        (["--output", "v191_cnn-0000.params"], "a file of the checkpoint"),
    ],
)
def test_options_that_do_not_fit(options, cause, tmp_path, convert, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cause in convert(copied("v191_cnn", tmp_path).name, *options, status=1)


@pytest.mark.parametrize("module", [lambda: mx.onnx, lambda: mx.contrib.onnx], ids=["onnx", "contrib"])
def test_export_model_frees_the_axes_that_are_asked_for(module, tmp_path):
    graph, w = sym.broadcast_mul(sym.var("data"), sym.var("w")).softmax(), nd.array([[1, 2, 3]])
    options = {"dynamic": True, "dynamic_input_shapes": [(None, 3)]}
    path = module().export_model(graph, {"arg:w": w}, [(1, 3)], np.float32, tmp_path / "net.onnx", **options)
    x = nd.random.normal(shape=(4, 3))
    (result,) = onnxruntime.InferenceSession(path).run(None, {"data": x.asnumpy()})
    assert_close(result, graph.eval(data=x, w=w)[0].asnumpy())
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
