"""The files of `Trainer.save_states`."""

import os
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

import mxops.gluon_compat as mx
from mxops.gluon_compat import autograd, gluon, nd

CHECKPOINTS = Path(__file__).parent / "checkpoints"
SAVED = np.load(CHECKPOINTS / "v191_resume.npz")


def model(optimizer="adam"):
    net = gluon.nn.Dense(2, in_units=3)
    net.load_parameters(str(CHECKPOINTS / "v191_resume.params"))
    return net, gluon.Trainer(net.collect_params(), optimizer)


def step(net, trainer):
    with autograd.record():
        loss = net(nd.array(SAVED["input"])).square().sum()
    loss.backward()
    trainer.step(4)


def test_training_resumes_from_the_file_of_mxnet():
    net, trainer = model("sgd")
    trainer.load_states(CHECKPOINTS / "v191_resume.states")
    step(net, trainer)
    assert type(trainer.optimizer) is mx.optimizer.Adam and trainer.learning_rate == 0.05
    np.testing.assert_allclose(net.weight.data().asnumpy(), SAVED["weight"], rtol=1e-5)
    np.testing.assert_allclose(net.bias.data().asnumpy(), SAVED["bias"], rtol=1e-5)


def test_a_file_names_only_modules_that_mxnet_has():
    scheduler = mx.lr_scheduler.CosineScheduler(9, np.float32(0.5))
    updater = mx.optimizer.Updater(mx.optimizer.contrib.GroupAdaGrad(lr_scheduler=scheduler))
    updater(0, nd.ones((2, 2)), nd.ones((2, 2)))
    updater(1, nd.ones((2, 2)).tostype("row_sparse"), nd.ones((2, 2)).tostype("row_sparse"))
    content = updater.get_states(dump_optimizer=True)
    assert {name for code, name, _ in pickletools.genops(content) if code.name == "GLOBAL"} == {
        "mxnet.lr_scheduler CosineScheduler",
        "mxnet.ndarray.ndarray NDArray",
        "mxnet.ndarray.sparse RowSparseNDArray",
        "mxnet.optimizer.contrib GroupAdaGrad",
    }
    assert b"mxops" not in content and b"numpy" not in content
    updater.set_states(content)
    assert updater.states[1].stype == "row_sparse"


class OwnSchedule(mx.lr_scheduler.LRScheduler):
    def __call__(self, num_update):
        return self.rates[num_update]


class OwnAdam(mx.optimizer.Adam):
    pass


@pytest.mark.parametrize("own_pickle", [None, 2, 3, 4])
def test_imported_subclasses_and_numpy_values_load(own_pickle):
    schedule = OwnSchedule(0.001)
    schedule.rates = np.linspace(0.1, 0.2, 3)
    first, second = mx.optimizer.Updater(OwnAdam(lr_scheduler=schedule)), mx.optimizer.Updater(OwnAdam())
    first.optimizer.wd = np.float32(0.5)
    first(0, nd.ones(2), nd.ones(2))
    both = first.states, first.optimizer
    second.set_states(pickle.dumps(both, own_pickle) if own_pickle else first.get_states(True))
    assert type(second.optimizer) is OwnAdam and second.optimizer.wd == 0.5
    assert second.optimizer.learning_rate == first.optimizer.learning_rate
    assert (second.states[0][0] == first.states[0][0]).asnumpy().all()


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_file_cannot_run_code(tmp_path):
    (tmp_path / "states").write_bytes(pickle.dumps({0: MakesFolder(str(tmp_path / "made"))}))
    with pytest.raises(mx.MXNetError, match=r"states: it names \w+\.mkdir"):
        model()[1].load_states(tmp_path / "states")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "content,reason",
    [
        (b"", "ends too soon"),
        (pickle.dumps([1, 2]), "other than optimizer states"),
        (pickle.dumps({0: np.array([None])}), "dtype object"),
        (b"cthis\nAdam\n.", "names this.Adam"),
        (b"cmxnet.optimizer.optimizer\nAdam\n)R.", "calls Adam"),
        (b"cmxnet.optimizer.optimizer\nAdam\nN}Vupdate\nNs\x86b.", "changes a type"),
        (b"}K\x00cmxnet.ndarray.ndarray\nNDArray\nN\x85Rs.", "no values"),
        (b"}K\x00cmxnet.ndarray.ndarray\nNDArray\n)\x81s.", "no values"),
        (b"}cmxnet.optimizer.optimizer\nAdam\n)\x81\x86.", "optimizer lacks"),
    ],
)
def test_other_content_is_refused(content, reason):
    with pytest.raises(mx.MXNetError, match=reason):
        mx.optimizer.Updater(mx.optimizer.SGD()).set_states(content)


def test_a_damaged_file_is_named_and_changes_nothing(tmp_path):
    net, trainer = model()
    step(net, trainer)
    before = trainer.optimizer, trainer._updaters[0].get_states(True)
    content, path = (CHECKPOINTS / "v191_resume.states").read_bytes(), tmp_path / "cut.states"
    for length in range(0, len(content), 7):
        path.write_bytes(content[:length])
        with pytest.raises(mx.MXNetError, match=r"cut\.states"):
            trainer.load_states(path)
    assert (trainer.optimizer, trainer._updaters[0].get_states(True)) == before


def test_a_changed_byte_loads_or_raises_mxnet_error():
    content, refused = (CHECKPOINTS / "v191_resume.states").read_bytes(), 0
    for place in range(len(content)):
        changed = content[:place] + bytes([content[place] ^ 0x55]) + content[place + 1 :]
        try:
            mx.optimizer.Updater(mx.optimizer.SGD()).set_states(changed)
        except mx.MXNetError:
            refused += 1
    assert refused > len(content) / 2


def test_a_failed_save_keeps_the_old_file(tmp_path):
    trainer = model()[1]
    (tmp_path / "states").write_bytes(b"old")
    trainer.optimizer.lr_scheduler = lambda num_update: 0.1
    with pytest.raises(pickle.PicklingError):
        trainer.save_states(tmp_path / "states")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
