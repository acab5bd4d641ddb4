"""No writer replaces a file that is write-protected, or one that is saved together with it."""

import os

import pytest

import mxops.gluon_compat as mx
from mxops.gluon_compat import gluon, nd, sym


def block():
    net = gluon.nn.Dense(1, in_units=1)
    net.initialize()
    net.hybridize()
    net(nd.ones((1, 1)))
    return net


def save_module():
    module = mx.mod.Module(sym.FullyConnected(sym.var("data"), num_hidden=1), label_names=None)
    module.bind([("data", (1, 1))])
    module.init_params()
    module.init_optimizer()
    module.save_checkpoint("m", 0, save_optimizer_states=True)


WRITERS = {
    "nd.save": (lambda: nd.save("m", [nd.ones(1)]), ["m"]),
    "npx.save": (mx.util.use_np(lambda: mx.npx.save("m", [mx.np.ones(1)])), ["m"]),
    "Symbol.save": (lambda: sym.var("x").save("m"), ["m"]),
    "save_parameters": (lambda: block().save_parameters("m"), ["m"]),
    "Block.save": (lambda: block().save("m"), ["m-model.json", "m-model.params"]),
    "export": (lambda: block().export("m"), ["m-symbol.json", "m-0000.params"]),
    "save_states": (lambda: gluon.Trainer(block().collect_params(), "sgd").save_states("m"), ["m"]),
    "save_checkpoint": (save_module, ["m-symbol.json", "m-0000.params", "m-0000.states"]),
    "records": (lambda: mx.recordio.MXIndexedRecordIO("m.idx", "m.rec", "w").close(), ["m.idx", "m.rec"]),
    "replace_file": (lambda: gluon.utils.replace_file("new", "m"), ["m", "new"]),
}


@pytest.mark.parametrize(
    "writer,protected",
    [(writer, name) for writer, (_, names) in WRITERS.items() for name in names if name != "new"],
)
def test_a_protected_file_is_named_and_nothing_changes(tmp_path, monkeypatch, writer, protected):
    monkeypatch.chdir(tmp_path)
    write, names = WRITERS[writer]
    for name in names:
        (tmp_path / name).write_text(name)
    os.chmod(protected, 0o444)
    with pytest.raises((mx.MXNetError, PermissionError), match="write-protected") as caught:
        write()
    assert protected in str(caught.value)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: name for name in names}


def test_a_link_does_not_lift_the_protection(tmp_path):
    (tmp_path / "file").touch(0o444)
    (tmp_path / "link").symlink_to("file")
    with pytest.raises(mx.MXNetError, match="write-protected"):
        nd.save(tmp_path / "link", [nd.ones(1)])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_replaced_file_keeps_who_may_read_it(tmp_path):
    (path := tmp_path / "file").touch(0o640)
    os.chown(path, 1234, 5678)
    nd.save(path, [nd.ones(1)])
    assert (path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o777) == (1234, 5678, 0o640)
