"""Modules: MXNet's checkpoints, loads that fail, and where MXNet's own answer is no guide."""

import sys
from pathlib import Path

import numpy as np
import pytest

import mxops.gluon_compat as mx

from cases.modules import batch, batches, language_model, network, params, ready, sentences, train
from differential import summary

CHECKPOINTS = Path(__file__).parent / "checkpoints"


@pytest.fixture
def random():
    return np.random.RandomState(0)


def assert_matches(output, saved):
    np.testing.assert_allclose(output.asnumpy(), saved, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("stem", ["v100_cnn", "v191_cnn", "v100_module", "v191_module"])
def test_checkpoints_of_mxnet_predict_the_same(stem):
    saved = np.load(CHECKPOINTS / f"{stem}.npz")
    module = mx.mod.Module.load(CHECKPOINTS / stem, 0, label_names=None)
    module.bind([("data", saved["input"].shape)], for_training=False)
    module.forward(mx.io.DataBatch([mx.nd.array(saved["input"])]))
    assert_matches(module.get_outputs()[0], saved["output"])
    assert_matches(module.predict(saved["input"][:1]), saved["output"][:1])
    module.set_params(*module.get_params())
    module.bind([("data", saved["input"][:1].shape)], for_training=False, force_rebind=True)
    assert_matches(module.predict(saved["input"][:1]), saved["output"][:1])


@pytest.mark.parametrize("stem", ["v100_cnn", "v191_cnn"])
def test_exports_of_mxnet_import_as_blocks(stem):
    saved, stem = np.load(CHECKPOINTS / f"{stem}.npz"), CHECKPOINTS / stem
    net = mx.gluon.SymbolBlock.imports(f"{stem}-symbol.json", ["data"], f"{stem}-0000.params")
    assert_matches(net(mx.nd.array(saved["input"])), saved["output"])


@pytest.mark.parametrize("stem", ["v100_module", "v191_module"])
def test_a_module_checkpoint_as_a_block_needs_its_label(stem):
    with pytest.raises(AssertionError, match="softmax_label"):
        stem = CHECKPOINTS / stem
        mx.gluon.SymbolBlock.imports(f"{stem}-symbol.json", ["data"], f"{stem}-0000.params")


@pytest.mark.parametrize(
    "fault,error,cause",
    [
        ("cut", mx.MXNetError, "bad.params"),
        ("shape", mx.MXNetError, "bn_moving_var"),
        ("missing", RuntimeError, "bn_moving_var"),
        ("plain names", ValueError, "bad.params.*arg:"),
        ("no names", mx.MXNetError, "bad.params.*no names"),
    ],
)
@pytest.mark.parametrize("chained", [False, True])
def test_a_failed_load_changes_nothing(tmp_path, random, fault, error, cause, chained):
    module, path, probe = ready(mx, random, "conv"), tmp_path / "bad.params", batch(mx, random)
    if chained:
        first = mx.mod.Module(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4), label_names=None)
        module = mx.mod.SequentialModule().add(first).add(module, take_labels=True, auto_wiring=True)
        module.bind([("data", (4, 4))], [("softmax_label", (4,))])
        module.init_params()
    module.save_params(path)
    other = {name: array + 1 for name, array in mx.nd.load(path).items()}
    last = other.pop("aux:bn_moving_var")
    contents = {
        "shape": other | {"aux:bn_moving_var": last[:1]},
        "plain names": {"w": last},
        "no names": [last],
    }
    mx.nd.save(path, contents.get(fault, other))
    if fault == "cut":
        path.write_bytes(path.read_bytes()[:-30])

    def state():
        module.forward(probe, is_train=False)
        return summary(mx, module.get_outputs()), params(mx, module)

    before = state()
    with pytest.raises(error, match=cause):
        module.load_params(path)
    assert state() == before


@pytest.mark.parametrize("devices", [1, 2])
def test_damaged_states_leave_the_optimizer_as_it_was(tmp_path, random, devices):
    module, path = ready(mx, random, devices=devices), tmp_path / "m-0001.states"
    module.init_optimizer(optimizer="adam")
    train(mx, random, module)
    module.save_checkpoint(tmp_path / "m", 1, save_optimizer_states=True)
    whole = path.read_bytes()
    path.write_bytes(whole[:-40])
    with pytest.raises(mx.MXNetError, match=r"m-0001\.states"):
        module.load_optimizer_states(path)
    loaded, store = mx.mod.Module.load(tmp_path / "m", 1, True), mx.kv.create("local")
    loaded.bind(module.data_shapes, module.label_shapes)
    with pytest.raises(mx.MXNetError, match=r"m-0001\.states"):
        loaded.init_optimizer(store)
    module.save_optimizer_states(path)
    assert path.read_bytes() == whole
    loaded.init_optimizer(store)
    assert loaded.optimizer_initialized


def test_a_checkpoint_of_another_shape_leaves_the_module_unbound():
    module = mx.mod.Module.load(CHECKPOINTS / "v191_module", 0)
    with pytest.raises(mx.MXNetError, match="weight"):
        module.bind([("data", (1, 7, 30, 30))], [("softmax_label", (1,))])
    assert not module.binded


def test_an_initializer_that_fails_changes_nothing(random):
    module = ready(mx, random)
    before = params(mx, module)
    with pytest.raises(ValueError, match="b_bias"):
        module.init_params(mx.init.Mixed(["a_"], [mx.init.One()]), force_init=True)
    assert params(mx, module) == before


def test_rebinding_keeps_what_was_learned(random):
    module, probe = ready(mx, random), batch(mx, random)
    module.init_optimizer()
    module.forward_backward(probe)
    module.update()
    before = module.predict(probe.data[0]).asnumpy()
    module.bind(module.data_shapes, module.label_shapes, for_training=False, force_rebind=True)
    assert_matches(module.predict(probe.data[0]), before)


@pytest.mark.parametrize("allow_missing", [False, True])
def test_set_params_reaches_a_store_that_updates(random, allow_missing):
    module, other = ready(mx, random, devices=2), ready(mx, random)
    module.init_optimizer(optimizer_params={"learning_rate": 0})
    module.set_params(*other.get_params(), allow_missing)
    assert train(mx, random, module) == params(mx, other)


def test_a_bias_learns_beside_a_fixed_weight(random):
    module = ready(mx, random, fixed_param_names=["a_weight"])
    module.init_optimizer()
    before, after = params(mx, module)[0], train(mx, random, module)[0]
    assert after["a_weight"] == before["a_weight"] and after["a_bias"] != before["a_bias"]


def test_buckets_with_other_parameters_use_the_right_optimizer_states(random):
    def generate(key):
        weights = {"a": mx.sym.var("a_weight", shape=(1,)), "b": mx.sym.var("b_weight", shape=(1, 4))}
        x = mx.sym.var("data")
        for letter in key:
            x = mx.sym.broadcast_add(x, weights[letter])
        return x, ["data"], None

    module = mx.mod.BucketingModule(generate, "ab")
    module.bind([("data", (1, 4))])
    module.init_params(mx.init.Zero())
    module.init_optimizer(optimizer_params={"learning_rate": 1, "momentum": 0.5})
    for key in ("ab", "b"):
        module.forward_backward(mx.io.DataBatch([mx.nd.ones((1, 4))], None, 0, None, key, [("data", (1, 4))]))
        module.update()
    learned = {name: array.asnumpy().tolist() for name, array in module.get_params()[0].items()}
    assert learned == {"a_weight": [-4], "b_weight": [[-2.5] * 4]}


def test_only_the_last_bucket_keeps_its_activations(random):
    data = sentences(mx, random)
    module = mx.mod.BucketingModule(language_model(mx, mx.rnn.GRUCell(2)), data.default_bucket_key)
    module.fit(data, eval_metric=mx.metric.Perplexity(0), num_epoch=1)
    kept = [bucket._exec_group.execs[0]._recorded is not None for bucket in module._buckets.values()]
    assert len(kept) > 1 and sum(kept) == 1


def test_fit_on_a_used_iterator_says_so(random):
    data = batches(mx, random)
    list(data)
    with pytest.raises(ValueError, match="reset the iterator"):
        mx.mod.Module(network(mx)).fit(data, num_epoch=1)


def test_a_monitor_follows_a_new_batch_size(random):
    module, monitor = ready(mx, random), mx.monitor.Monitor(1, lambda x: x.shape_array(), "a_output")
    module.install_monitor(monitor)
    monitor.tic()
    module.forward(batch(mx, random, 7))
    assert monitor.toc() == [(1, "a_output", "[7 3]\t")]


def test_unknown_words_share_one_number():
    encoded = mx.rnn.encode_sentences(["ab", "ca"], {"a": 0}, unknown_token="?")
    assert encoded == ([[0, 1], [1, 0]], {"a": 0, "?": 1})


def test_zoneout_keeps_some_states_in_training():
    cell = mx.rnn.ZoneoutCell(mx.rnn.RNNCell(1000), zoneout_states=0.25)
    _, (state,) = cell(mx.sym.var("data"), [mx.sym.var("state")])
    executor = state.simple_bind(mx.cpu(), data=(4, 1), state=(4, 1000))
    kept = executor.forward(True, state=mx.nd.ones((4, 1000)))[0]
    assert kept.mean().asscalar() == pytest.approx(0.25, abs=0.05)


def test_the_summary_counts_a_dense_layer_on_images(capsys):
    mx.visualization.print_summary(network(mx, "conv"), {"data": (1, 4)})
    assert f"Total params: {8 + 4 + 19 * 3}\n" in capsys.readouterr().out


def test_the_drawing_has_layers_and_shapes():
    source = mx.visualization.plot_network(network(mx, "conv"), shape={"data": (1, 4)}).source
    assert '"Convolution\n2x2/1, 2"' in source and 'bn -> c [label="2x3x3"' in source
    assert "weight" not in source


def test_the_drawing_names_the_package_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "graphviz", None)
    with pytest.raises(ImportError, match="pip install graphviz"):
        mx.visualization.plot_network(network(mx))
