"""`python -m mxops convert`."""

import argparse
import builtins
import os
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
from mxops.gluon_compat._core import torch_operators
from mxops.gluon_compat._export import command as _convert
from mxops.gluon_compat._export import exporting
from mxops.gluon_compat._export.checkpoint import Checkpoint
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
    prefix = saved(tmp_path, sym.Dropout(sym.var("data"), mode="always", name="drop"))
    assert "given the numbers that it draws at" in convert(prefix, "--shape", "2,100")
    assert loaded(prefix)(torch.ones(3, 100)).unique().tolist() == [0, 2]


@pytest.mark.parametrize("place", ["beside", "before", "after"])
def test_a_random_node_excuses_no_other(place, tmp_path, monkeypatch):
    data = sym.var("data")
    graph = {
        "beside": sym.Group([data.softmax(), sym.random.normal(shape=(2,))]),
        "before": sym.Dropout(data, mode="always").softmax(),
        "after": sym.Dropout(data.softmax(), mode="always"),
    }[place]
    monkeypatch.setitem(torch_operators.FORMULAS, "fast_softmax", lambda x, *rest: x.sigmoid())
    with pytest.raises(mx.MXNetError, match="is off by"):
        exporting.convert(
            Checkpoint(graph, {}), f"{tmp_path}/net.pt2", False, {"data": (2, 9)}, {}, print, {}
        )


@pytest.mark.parametrize("change", [torch.relu, lambda x: x.clamp(max=50)], ids=["negative", "large"])
def test_the_check_reaches_beyond_0_and_1(change, tmp_path, monkeypatch):
    monkeypatch.setitem(torch_operators.FORMULAS, "broadcast_add", lambda a, b: change(a) + b)
    checkpoint = Checkpoint(sym.broadcast_add(sym.var("data"), sym.var("data")), {})
    with pytest.raises(mx.MXNetError, match="is off by"):
        exporting.convert(checkpoint, f"{tmp_path}/net.pt2", False, {"data": (2, 9)}, {}, print, {})


def test_a_wrong_result_leaves_the_old_file(tmp_path, convert, monkeypatch):
    prefix = copied("v191_module", tmp_path)
    (output := tmp_path / "v191_module.pt2").write_bytes(b"old")
    monkeypatch.setitem(torch_operators.FORMULAS, "fast_softmax", lambda x, *rest: x.sigmoid())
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
        (["--output", "v191_cnn-0007.params"], "the name of a checkpoint's file"),
        (["--output", "other-symbol.json"], "the name of a checkpoint's file"),
        (["--shape", "1,3,8,8", "--shape", "1,3"], "the inputs are ['data']"),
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


def onnx_file(folder, graph, shapes, free=None, **weights):
    options = {"dynamic": True, "dynamic_input_shapes": free} if free else {}
    path = mx.onnx.export_model(graph, weights, shapes, np.float32, folder / "net.onnx", **options)
    return onnxruntime.InferenceSession(path)


def test_export_model_frees_an_axis_that_has_a_name(tmp_path):
    session = onnx_file(tmp_path, sym.var("data") * 2, [(2, 3, 4)], [("rows", 3, None)])
    assert session.get_inputs()[0].shape == ["rows", 3, "data_2"]
    assert session.run(None, {"data": np.ones((1, 3, 7), "float32")})[0].sum() == 42


def test_export_model_refuses_an_axis_that_the_weights_fix(tmp_path):
    graph = sym.FullyConnected(sym.var("data"), sym.var("w"), num_hidden=2, no_bias=True)
    with pytest.raises(mx.MXNetError, match="cannot keep axis 1 of 'data' free"):
        onnx_file(tmp_path, graph, [(2, 3)], [(2, "columns")], w=nd.ones((2, 3)))


def test_export_model_takes_shapes_in_the_order_of_the_graph(tmp_path):
    session = onnx_file(tmp_path, sym.broadcast_sub(sym.var("data1"), sym.var("data0")), [(2, 3), (1, 3)])
    assert [(one.name, one.shape) for one in session.get_inputs()] == [("data1", [2, 3]), ("data0", [1, 3])]


def test_an_input_that_is_also_an_output_keeps_its_name(tmp_path):
    session = onnx_file(tmp_path, sym.identity(sym.var("data"), name="same"), [(1, 2)])
    assert session.run(["same"], {"data": np.float32([[1, 2]])})[0].tolist() == [[1, 2]]


def test_a_size_whose_parity_the_trace_assumes_is_not_free(tmp_path, convert):
    graph = sym.contrib.BilinearResize2D(sym.var("data"), mode="to_even_up")
    convert(saved(tmp_path, graph), "--shape", "1,2,8,8", "-o", tmp_path / "net.onnx")
    assert onnxruntime.InferenceSession(tmp_path / "net.onnx").get_inputs()[0].shape == ["batch", 2, 8, 8]


def test_a_bound_that_the_trace_assumes_is_found_far_from_the_traced_size(tmp_path):
    graph = sym.slice(sym.var("data"), begin=(0, -5000), end=(None, None), step=(1, 2))
    with pytest.raises(mx.MXNetError, match=r"the trace assumes .*5000.*, but the graph also takes"):
        onnx_file(tmp_path, graph, [(1, 8)], [(1, None)])


def test_a_size_that_only_strides_depend_on_stays_free(tmp_path):
    graph = sym.Crop(sym.var("data"), h_w=(3, 3), center_crop=True)
    session = onnx_file(tmp_path, graph, [(1, 1, 8, 8)], [(1, 1, None, None)])
    for shape in (1, 1, 3, 3), (1, 1, 9, 6):
        x = nd.random.normal(shape=shape)
        assert_close(session.run(None, {"data": x.asnumpy()})[0], graph.eval(data=x)[0].asnumpy())


def test_a_recurrent_layer_passes_nan_on_and_may_saturate(tmp_path):
    states = [sym.zeros((1, 2, 1))] * 2
    graph = sym.RNN(sym.var("data"), sym.var("flat"), *states, state_size=1, num_layers=1, mode="lstm")
    session = onnx_file(tmp_path, graph, [(3, 2, 1)], flat=(flat := -nd.ones(16) / 2))
    x = nd.array([[[1], [1]], [[np.nan], [2]], [[3], [3]]])
    wanted = graph.eval(data=x, flat=flat)[0].asnumpy()
    assert_close(session.run(None, {"data": x.asnumpy()})[0], wanted, equal_nan=True)


@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_a_file_holds_no_path(suffix, tmp_path):
    graph = sym.contrib.box_nms(sym.var("data"))  # a loop, whose body is a graph of its own
    output = tmp_path / f"net{suffix}"
    exporting.convert(
        Checkpoint(graph, {}), str(output), suffix == ".onnx", {"data": (1, 4, 6)}, {}, print, {}
    )
    content = output.read_bytes()  # .pt2 is not compressed
    assert b"data" in content
    for folder in (Path(mx.__file__).parents[1], Path(torch.__file__).parent, tmp_path):
        assert os.fsencode(folder) not in content


def test_onnx_runtime_is_imported_without_telemetry(tmp_path, monkeypatch):
    def refuse(name, *arguments, **options):
        if name == "onnxruntime":
            raise ImportError(f"with {os.environ.get('ORT_DISABLE_TELEMETRY')}")
        return usual(name, *arguments, **options)

    usual = builtins.__import__
    monkeypatch.setattr(builtins, "__import__", refuse)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    with pytest.raises(mx.MXNetError, match="with 1"):
        onnx_file(tmp_path, sym.var("data") * 2, [(1, 2)])


@pytest.mark.parametrize("kind", ["weights", "link", "graph", "protected"])
def test_an_output_does_not_take_the_place_of_a_file_of_value(kind, tmp_path, convert):
    prefix, output = copied("v191_cnn", tmp_path), tmp_path / "out.onnx"
    if kind == "link":
        output.symlink_to(shutil.copyfile(f"{prefix}-0000.params", tmp_path / "other-0001.params"))
    elif kind == "protected":
        output.write_bytes(b"old")
        output.chmod(0o444)
    else:
        shutil.copyfile(f"{prefix}-{'symbol.json' if kind == 'graph' else '0000.params'}", output)
    before = output.read_bytes()
    assert "out.onnx" in convert(prefix, "-o", output, status=1)
    assert output.read_bytes() == before


def test_export_model_names_outputs_and_frees_the_batch_as_mxnet_does(tmp_path):
    scores = sym.FullyConnected(sym.var("data"), num_hidden=2, no_bias=True, name="fc")
    graph, path = sym.Group([scores, scores.split(2, name="halves")[1]]), tmp_path / "m.onnx"
    mx.onnx.export_model(graph, {"fc_weight": nd.ones((2, 3))}, [(1, 3)], np.float32, path, dynamic=True)
    results = onnxruntime.InferenceSession(path).run(["fc", "halves1"], {"data": np.ones((4, 3), "float32")})
    assert [result.tolist() for result in results] == [[[3, 3]] * 4, [[3]] * 4]
    assert "Convolution" in mx.onnx.get_operator_support() and "Custom" not in mx.onnx.get_operator_support()


def test_a_large_model_of_the_numpy_interface_with_several_inputs(tmp_path):
    weight, (x, y) = np.random.rand(40, 9).astype("float32"), np.random.rand(2, 5, 9).astype("float32")
    with mx.np_shape(), mx.np_array():
        a, b, w = (sym.var(name).as_np_ndarray() for name in "abw")
        graph = sym.np.concatenate([sym.np.dot(a, sym.np.transpose(w)), b], 1)
        options = {"onnx_file_path": tmp_path / "m.onnx", "dynamic": True, "large_model": True}
        mx.onnx.export_model(graph, {"w": mx.np.array(weight)}, [(2, 9)] * 2, **options)
    (tmp_path / "moved").mkdir()
    for name in "m.onnx", "m.onnx.data":
        (tmp_path / name).rename(tmp_path / "moved" / name)
    (result,) = onnxruntime.InferenceSession(tmp_path / "moved/m.onnx").run(None, {"a": x, "b": y})
    np.testing.assert_allclose(result, np.hstack([x @ weight.T, y]), rtol=1e-5)


@pytest.mark.parametrize(
    "make,dtype,shape,other",
    [
        (lambda: [nn.Conv2D(3, 1), nn.BatchNorm()], "float16", (1, 4, 5, 5), (2, 4, 6, 7)),
        (lambda: [gluon.rnn.RNN(3, 2, "tanh", bidirectional=True)], "float32", (3, 2, 4), (7, 5, 4)),
        (lambda: [gluon.rnn.RNN(3, activation="relu")], "float32", (3, 2, 4), (7, 2, 4)),
        (
            lambda: [
                nn.HybridLambda(lambda F, x: F.contrib.BilinearResize2D(x, scale_height=2, scale_width=2))
            ],
            "float32",
            (1, 1, 16, 16),
            (1, 1, 20, 23),
        ),
    ],
    ids=["float16 norm", "tanh", "relu", "resize"],
)
def test_onnx_at_other_sizes(make, dtype, shape, other, tmp_path):
    net, x = nn.HybridSequential(), np.random.rand(*other).astype(dtype)
    net.add(*make())
    net.cast(dtype)
    net.initialize(mx.init.Uniform(0.5))
    wanted = net(nd.array(x, dtype=dtype)).asnumpy()
    weights = {name: parameter.data() for name, parameter in net.collect_params().items()}
    free = [[old if old == new else None for old, new in zip(shape, other)]]
    path = mx.onnx.export_model(
        net(sym.var("data")), weights, [shape], dtype, tmp_path / "m.onnx", False, True, free
    )
    (result,) = onnxruntime.InferenceSession(path).run(None, {"data": x})
    np.testing.assert_allclose(result, wanted, atol=5e-3 if dtype == "float16" else 1e-5)


def test_a_checkpoint_of_save_rnn_checkpoint(tmp_path):
    cell = mx.rnn.FusedRNNCell(2, 2, "gru", bidirectional=True)
    graph, _ = cell.unroll(3, sym.var("data"), merge_outputs=True)
    flat = nd.random.uniform(shape=graph.infer_shape(data=(1, 3, 2))[0][1])
    mx.rnn.save_rnn_checkpoint(cell, str(tmp_path / "m"), 1, graph, {"gru_parameters": flat}, {})
    checkpoint = Checkpoint(tmp_path / "m-symbol.json", tmp_path / "m-0001.params")
    assert checkpoint.inputs == ["data"] and torch.equal(
        checkpoint.arrays["gru_parameters"].handle, flat.handle
    )
