import hashlib
import pickle

import pytest

import mxops.gluon_compat as mx
from mxops.gluon_compat.gluon.model_zoo import model_store, vision

from cases.model_zoo import MODELS
from libraries.seeded import seed_weights, seeded_input

NAME = "mobilenet0.25"


@pytest.fixture
def published(tmp_path, monkeypatch):
    """A model, and the file in tmp_path that passes for its published weights."""
    net = seed_weights(mx, vision.get_model(NAME), seeded_input(mx, (1, 3, 32, 32)), gain=1.4)
    path = tmp_path / "saved"
    net.save_parameters(str(path))
    sha1 = hashlib.sha1(path.read_bytes()).hexdigest()
    monkeypatch.setitem(model_store._model_sha1, NAME, sha1)
    return net, path.rename(tmp_path / f"{NAME}-{sha1[:8]}.params")


def test_pretrained_weights_load_from_root_onto_the_context(published, monkeypatch):
    saved, path = published
    monkeypatch.setenv("HOME", str(path.parent))
    net = vision.get_model(NAME, pretrained=True, root="~", ctx=mx.cpu(1))
    image = seeded_input(mx, (1, 3, 32, 32))
    assert net.output.weight.list_ctx() == [mx.cpu(1)]
    assert (net(image.as_in_context(mx.cpu(1))).asnumpy() == saved(image).asnumpy()).all()


def test_damaged_weights_are_refused_and_kept(published):
    _, path = published
    path.write_bytes(path.read_bytes()[:-1] + b"x")
    with pytest.raises(mx.MXNetError, match=f"{path.name} is damaged"):
        vision.mobilenet0_25(pretrained=True, root=path.parent)
    assert path.exists()


@pytest.mark.parametrize("name", MODELS)
def test_missing_weights_are_named(name, tmp_path):
    with pytest.raises(FileNotFoundError, match=f"{name}-{model_store.short_hash(name)}.params"):
        vision.get_model(name, pretrained=True, root=tmp_path)
    assert not list(tmp_path.iterdir())


def test_purge_deletes_only_weights(published):
    _, path = published
    path.with_name("notes.txt").touch()
    model_store.purge(path.parent)
    assert [left.name for left in path.parent.iterdir()] == ["notes.txt"]


def test_a_new_output_layer_takes_effect():
    net = vision.resnet18_v2()
    net.output = mx.gluon.nn.Dense(3)
    net.initialize()
    net.hybridize()
    assert net(mx.nd.ones((1, 3, 32, 32))).shape == (1, 3)


def test_builders_pickle_by_name():
    assert pickle.loads(pickle.dumps(vision.vgg16_bn)) is vision.vgg16_bn
