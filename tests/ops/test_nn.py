import pickle

import pytest
import torch

import mxops


def test_softmax_modules_pass_on_their_options():
    x, length = torch.randn(4, 5), torch.tensor([1, 2, 3, 4, 9])
    assert torch.equal(mxops.nn.Softmax(0, 2.0)(x, length), mxops.fast_softmax(x, 0, 2.0, length))
    torch.testing.assert_close(mxops.nn.LogSoftmax()(x), x.log_softmax(-1))
    assert repr(mxops.nn.Softmax(1)) == "Softmax(dim=1, temperature=1.0)"


def test_dropout_follows_the_training_flag_and_survives_pickling():
    layer, x = pickle.loads(pickle.dumps(mxops.nn.Dropout(0.5, axes=[0]))), torch.ones(3, 200)
    out = layer(x)
    assert out.unique().tolist() == [0, 2] and torch.equal(out[0], out[2])
    assert layer.eval()(x) is x


def test_bad_options_are_refused_at_once():
    with pytest.raises(ValueError, match="got 2"):
        mxops.nn.Dropout(2)
    with pytest.raises(TypeError, match="axes"):
        mxops.nn.Dropout(0.5, True)  # torch's `inplace`
    with pytest.raises(ValueError, match="temperature"):
        mxops.nn.LogSoftmax(temperature=0)


def test_a_model_learns():
    x = torch.randn(256, 8)
    labels = (x[:, 0] > x[:, 1]).long()
    layers = [torch.nn.Linear(8, 32), torch.nn.ReLU(), mxops.nn.Dropout(0.2), torch.nn.Linear(32, 2)]
    model = torch.nn.Sequential(*layers, mxops.nn.LogSoftmax())
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(100):
        optimizer.zero_grad()
        torch.nn.functional.nll_loss(model(x), labels).backward()
        optimizer.step()
    assert (mxops.topk(model.eval()(x), 1).indices[:, 0] == labels).float().mean() > 0.97
