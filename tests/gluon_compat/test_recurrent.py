"""What MXNet's CPU build cannot answer for: GPU-only options, random masks, half types, and files."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mxops.gluon_compat as mx
from mxops.gluon_compat import autograd, nd
from mxops.gluon_compat.gluon import nn, rnn
from mxops.gluon_compat.gluon.contrib import rnn as contrib

CHECKPOINTS = Path(__file__).parent / "checkpoints"


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(0)


def ready(block):
    block.initialize(mx.init.Uniform(0.7))
    return block


def normal(*shape):
    return nd.random.normal(shape=shape)


def close(got, want, tolerance=1e-5):
    assert_allclose(got.astype("float64").asnumpy(), want.asnumpy(), atol=tolerance)


def input_gradient(function, data):
    data = data.copy()
    data.attach_grad()
    with autograd.record():
        loss = function(data).sin()
    loss.backward()
    return data.grad


@pytest.mark.parametrize("version", ["v100", "v191"])
def test_loads_files_of_mxnet(version):
    net = nn.Block(prefix="seq_")
    with net.name_scope():
        net.embed, net.lstm = nn.Embedding(10, 4), rnn.LSTM(3, bidirectional=True, input_size=4)
    net.load_parameters(str(CHECKPOINTS / f"{version}_lstm.params"))
    known = np.load(CHECKPOINTS / f"{version}_lstm.npz")
    assert_allclose(net.lstm(net.embed(nd.array(known["input"]))).asnumpy(), known["output"], 1e-4, 1e-5)


@pytest.mark.parametrize("kind", [rnn.RNN, rnn.LSTM, rnn.GRU])
def test_sequence_length_equals_running_each_sample_alone(kind):
    padded = ready(kind(3, 2, bidirectional=True, input_size=2, use_sequence_length=True))
    plain = kind(3, 2, bidirectional=True, input_size=2, params=padded.params)
    data, lengths = normal(5, 3, 2), [2, 4, 1]
    first = padded.begin_state(3, func=nd.random.normal)
    output, last = padded(data, first, nd.array(lengths, dtype="int32"))
    for sample, length in enumerate(lengths):
        one = slice(sample, sample + 1)
        alone, states = plain(data[:length, one], [state[:, one] for state in first])
        close(output[:length, one], alone)
        assert not output[length:, one].asnumpy().any()
        for got, want in zip(last, states):
            close(got[:, one], want)
    with pytest.raises(mx.MXNetError, match="sequence lengths"):
        padded(data, first, nd.array([1, 6, 1]))
    with pytest.raises(ValueError, match="use_sequence_length"):
        plain(data, first, nd.array(lengths))


@pytest.mark.parametrize("projection", [None, 2])
@pytest.mark.parametrize("lengths", [None, [4, 2]])
def test_wide_clipping_changes_nothing(projection, lengths):
    options = {"bidirectional": True, "projection_size": projection, "use_sequence_length": bool(lengths)}
    plain = ready(rnn.LSTM(3, 2, input_size=2, **options))
    clipped = rnn.LSTM(3, 2, state_clip_min=-99, state_clip_max=99, params=plain.params, **options)
    data, rest = normal(4, 2, 2), (plain.begin_state(2, nd.random.normal), lengths and nd.array(lengths))
    for got, want in zip(clipped(data, *rest)[1], plain(data, *rest)[1]):
        close(got, want)
    close(*(input_gradient(lambda x, layer=layer: layer(x, *rest)[0], data) for layer in (clipped, plain)))


@pytest.mark.parametrize("clips_nan", [False, True])
def test_clipping_bounds_the_cell_state(clips_nan):
    layer = ready(rnn.LSTM(8, state_clip_min=-0.1, state_clip_max=0.2, state_clip_nan=clips_nan))
    hidden, cell = layer.begin_state(4)
    cell[0, 0, 0] = np.nan
    cell = layer(normal(5, 4, 3) * 9, [hidden, cell])[1][1].asnumpy()
    assert_allclose([np.nanmin(cell), np.nanmax(cell)], [-0.1, 0.2])
    assert np.isnan(cell).any() != clips_nan


def test_projection_trains_like_its_cell():
    layer = ready(rnn.LSTM(4, projection_size=2, input_size=3, prefix="net_"))
    cell = ready(contrib.LSTMPCell(4, 2, input_size=3, prefix=""))
    for name, parameter in cell.params.items():
        parameter.set_data(getattr(layer, f"l0_{name}").data())
    data = normal(5, 2, 3)
    unrolled = input_gradient(lambda x: cell.unroll(5, x, layout="TNC", merge_outputs=True)[0], data)
    close(input_gradient(layer, data), unrolled)


def test_dropout_is_between_layers_and_only_in_training():
    data, single, double = normal(3, 2, 4), ready(rnn.GRU(9, dropout=0.5)), ready(rnn.GRU(9, 2, dropout=0.5))
    before = single(data), double(data)
    close(double(data), before[1])
    with autograd.train_mode():
        close(single(data), before[0])
        assert (double(data) != before[1]).asnumpy().all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types(dtype):
    data, layer, cell = normal(3, 2, 4), ready(rnn.LSTM(3)), ready(rnn.GRUCell(3))
    for block, run in ((layer, layer), (cell, lambda x: cell.unroll(2, x, merge_outputs=True)[0])):
        want = run(data)
        block.cast(dtype)
        got = run(data.astype(dtype))
        assert got.dtype == data.astype(dtype).dtype
        close(got, want, 0.03)


def test_one_graph_serves_any_batch_and_either_way_of_calling():
    net = nn.HybridSequential()
    net.add(nn.Dense(3, flatten=False), rnn.LSTM(2, layout="NTC", bidirectional=True))
    ready(net).hybridize()
    data = normal(4, 5, 6)
    close(net(data[:1]), net(data)[:1])
    close(net[1](net[0](data), net[1].begin_state(4))[0], net[1](net[0](data)))


@pytest.mark.parametrize("kind", [rnn.LSTM, rnn.GRU])
def test_backward_twice_gives_the_same(kind):
    data = normal(3, 2, 4)
    data.attach_grad()
    with autograd.record():
        output = ready(kind(3))(data)
    output.backward(retain_graph=True)
    first = data.grad.copy()
    output.backward()
    close(data.grad, first)


@pytest.mark.parametrize("kind", [rnn.RNNCell, rnn.LSTMCell, rnn.GRUCell])
def test_fused_unroll_has_the_second_derivative_of_single_steps(kind):
    cell, data = ready(kind(3, input_size=2)), normal(2, 4, 2)

    def slope(x):
        return autograd.grad(cell.unroll(4, x, merge_outputs=True)[0].square(), [x], create_graph=True)[0]

    fused = input_gradient(slope, data)
    cell.register_forward_hook(lambda *arguments: None)
    close(fused, input_gradient(slope, data))


def test_hooks_see_every_step():
    cell, calls = ready(rnn.LSTMCell(2, input_size=2)), []
    cell.register_forward_hook(lambda *arguments: calls.append(arguments))
    cell.unroll(3, normal(1, 3, 2))
    assert len(calls) == 3


def test_bidirectional_cell_merges_padded_outputs_by_default():
    cell, data, lengths = (
        ready(rnn.BidirectionalCell(rnn.GRUCell(2), rnn.GRUCell(2))),
        normal(2, 3, 2),
        nd.array([2, 3]),
    )
    close(*(cell.unroll(3, data, merge_outputs=merge, valid_length=lengths)[0] for merge in (None, True)))


@pytest.mark.parametrize("drop_states", [0, 0.5])
def test_variational_dropout_keeps_its_masks(drop_states):
    cell = ready(contrib.VariationalDropoutCell(rnn.RNNCell(200), 0.5, drop_states, 0.25))
    with autograd.train_mode():
        first, second = (cell.unroll(4, normal(3, 4, 40), merge_outputs=True)[0].asnumpy() == 0 for _ in "ab")
    assert (first == first[:, :1]).all() and (first != second).any()
    assert first.mean() == pytest.approx(0.25, abs=0.07)


def test_zoneout_keeps_old_values():
    cell, state = ready(rnn.ZoneoutCell(rnn.RNNCell(200), 0.25, 0.5)), normal(5, 200)
    with autograd.train_mode():
        output, (next_state,) = cell(normal(5, 2), [state])
    assert (output == 0).mean().asscalar() == pytest.approx(0.25, abs=0.06)
    assert (next_state == state).mean().asscalar() == pytest.approx(0.5, abs=0.06)


def test_channels_last_cell_equals_channels_first():
    first = ready(contrib.Conv2DGRUCell((2, 4, 5), 3, 2, 3))
    last = ready(contrib.Conv2DGRUCell((4, 5, 2), 3, 2, 3, conv_layout="NHWC"))
    for name in ("i2h_weight", "h2h_weight"):
        getattr(last, name).set_data(getattr(first, name).data().transpose((0, 2, 3, 1)))
    data, order = normal(1, 2, 2, 4, 5), (0, 1, 3, 4, 2)
    want = first.unroll(2, data, merge_outputs=True)[0].transpose(order)
    close(last.unroll(2, data.transpose(order), merge_outputs=True)[0], want)


def test_sequence_last_has_a_gradient_without_lengths():
    assert_array_equal(input_gradient(nd.SequenceLast, nd.zeros((2, 2))).asnumpy(), [[0, 0], [1, 1]])


def test_ctc_has_no_gradient_from_padding_or_from_labels_that_do_not_fit():
    labels, lengths = nd.array([[1, 0, 0], [1, 1, 2]]), nd.array([2, 3])
    loss = lambda x: nd.CTCLoss(x, labels, lengths, use_data_lengths=True)  # noqa: E731
    has_gradient = input_gradient(loss, normal(3, 2, 3)).asnumpy().any(2)
    assert_array_equal(has_gradient, [[1, 0], [1, 0], [0, 0]])
    with pytest.raises(mx.MXNetError, match="labels in"):
        nd.CTCLoss(normal(3, 2, 2), labels)
