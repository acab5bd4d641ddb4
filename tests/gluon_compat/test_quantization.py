"""contrib.quantization gives what mxops.quantize does."""

import numpy as np
import pytest
import torch

import mxops
import mxops.gluon_compat as mx
from mxops.gluon_compat.contrib import quantization
from mxops.gluon_compat.gluon import nn

TOKENS = mx.nd.array([[3, 0, 99], [-1, 250, 7]])


@pytest.fixture
def net():
    net = nn.HybridSequential(prefix="")
    with net.name_scope():
        table = nn.Embedding(100, 64, prefix="table_")
        net.add(table, nn.Dense(48, "relu", prefix="wide_"), nn.BatchNorm(), nn.Dense(64, prefix="narrow_"))
        net.add(nn.Dense(100, use_bias=False, flatten=False, params=table.params))
    net.initialize(mx.init.Xavier())
    net.hybridize()
    net(TOKENS)
    return net


@pytest.fixture
def checkpoint(net, tmp_path):
    net.export(str(tmp_path / "float"))
    return mx.model.load_checkpoint(str(tmp_path / "float"), 0)


def predict(graph, arguments, states):
    module = mx.mod.Module(graph, label_names=None)
    module.bind([("data", TOKENS.shape)], for_training=False)
    module.set_params(arguments, states)
    return module.predict(TOKENS).asnumpy()


def assert_near(result, wanted):
    assert 1e-4 < np.linalg.norm(result - wanted) / np.linalg.norm(wanted) < 0.04


def quantized_weights(names):
    return {name.removesuffix("_weight_quantized_codes") for name in names if name.endswith("codes")}


def test_a_dense_layer_gives_the_bits_of_mxops_quantize():
    linear, x = torch.nn.Linear(70, 40), torch.randn(5, 70)
    graph = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=40, name="fc")
    arguments = {f"fc_{name}": mx.nd.array(value.numpy()) for name, value in linear.state_dict().items()}
    graph, arguments, _ = quantization.quantize_model(graph.get_backend_symbol("MKLDNN"), arguments, {})
    (result,) = graph.eval(data=mx.nd.array(x.numpy()), **arguments)
    assert graph.list_outputs() == ["fc_output"]
    assert torch.equal(result.handle, mxops.quantize(linear, quiet=True)(x))


def test_a_saved_model_runs_in_a_module_and_in_a_block(net, checkpoint, tmp_path):
    before, prefix = checkpoint[0].tojson(), str(tmp_path / "int8")
    model = quantization.quantize_model(*checkpoint, calib_mode="naive", calib_data=mx.io.NDArrayIter(TOKENS))
    assert quantized_weights(model[1]) == {"table", "wide", "narrow"} and checkpoint[0].tojson() == before
    mx.model.save_checkpoint(prefix, 0, *model)
    assert (tmp_path / "int8-0000.params").stat().st_size < (
        tmp_path / "float-0000.params"
    ).stat().st_size / 2
    assert_near(result := predict(*mx.model.load_checkpoint(prefix, 0)), net(TOKENS).asnumpy())
    block = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", "data", f"{prefix}-0000.params")
    block.hybridize(static_alloc=True)
    for _ in range(3):  # the later ones run in bulk
        np.testing.assert_allclose(block(TOKENS).asnumpy(), result, atol=2e-3)
    with pytest.raises(mx.MXNetError, match="convert the float checkpoint"):
        mx.onnx.export_model(model[0], model[1] | model[2], [(2, 3)], np.float32, tmp_path / "model.onnx")


def test_the_two_steps_of_quantize_graph(checkpoint):
    graph, _, _, collector = quantization.quantize_graph(*checkpoint, calib_mode="naive")
    collector.collect("data", TOKENS)
    model = quantization.calib_graph(graph, *checkpoint[1:], collector)
    assert (predict(*model) == predict(*quantization.quantize_model(*checkpoint))).all()


@pytest.mark.parametrize(
    "options,weights",
    [
        ({"data_shapes": [mx.io.DataDesc("data", (1, 3))]}, {"table", "wide", "narrow"}),
        ({"calib_data": mx.io.NDArrayIter(TOKENS), "exclude_layers": ["wide_fwd"]}, {"table", "narrow"}),
        ({"calib_data": [(TOKENS, TOKENS)], "exclude_layers_match": ["narrow"]}, {"table", "wide"}),
        ({"calib_data": [TOKENS], "exclude_operators": ["Embedding"]}, {"wide", "narrow"}),  # it is tied
    ],
)
def test_a_block(net, options, weights):
    wanted, block = net(TOKENS).asnumpy(), quantization.quantize_net(net, **options)
    assert quantized_weights(block.collect_params()) == weights
    assert_near(block(TOKENS).asnumpy(), wanted)
    assert (net(TOKENS).asnumpy() == wanted).all()


def test_it_says_what_stays_float(caplog):
    net = nn.HybridSequential()
    net.add(nn.Conv2D(8, 3), nn.Dense(64), nn.Dense(2))
    net.initialize()
    quantization.quantize_net(net, data_shapes=[("data", (1, 3, 8, 8))])
    assert "Layers quantized: 1. Left float: 1 Convolution, 1 FullyConnected." in caplog.text


def test_refusals(checkpoint):
    with pytest.raises(ValueError, match="list of names as excluded_sym_names"):
        quantization.quantize_model(*checkpoint, excluded_sym_names="wide_fwd")
    checkpoint[1]["wide_weight"][0, 0] = np.nan
    with pytest.raises(mx.MXNetError, match="'wide_weight'.* not finite"):
        quantization.quantize_model(*checkpoint)
