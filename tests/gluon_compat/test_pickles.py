"""Pickles name only public paths, and those of earlier releases still load."""

import pickle
import pickletools

import pytest

import mxops.gluon_compat as mx
from mxops.gluon_compat._tools.alias import _OLD_NAMES

from picklable import things
from support import output_of, run_python


def test_pickles_name_public_modules_and_load_in_a_fresh_process(tmp_path):
    pickles = {name: pickle.dumps(thing, 2) for name, thing in things(mx, tmp_path).items()}
    named = {
        argument
        for content in pickles.values()
        for instruction, argument, _ in pickletools.genops(content)
        if instruction.name == "GLOBAL" and argument.startswith("mxops")
    }
    assert len(named) > 100 and not [name for name in named if "._" in name]
    (tmp_path / "all").write_bytes(pickle.dumps(list(pickles.values())))
    code = f"import pickle; print(len([*map(pickle.loads, pickle.load(open('{tmp_path}/all', 'rb')))]))"
    assert output_of(run_python(code)).split()[-1] == str(len(pickles))


@pytest.mark.parametrize(
    "module,name",
    [
        ("formats.states", "loads"),
        ("formats.libsvm", "SparseRows"),
        ("operators._table", "Operator"),
        ("operators._attributes", "as_text"),
        ("operators.dense", "embedding"),
        ("_tape", "Variable"),
        ("gluon.nn._containers", "HybridSequential"),
        ("_bridge.block_module", "BlockModule"),
    ],
)
def test_a_name_of_an_earlier_release_is_found(module, name):
    assert pickle.loads(f"cmxops.gluon_compat.{module}\n{name}\n.".encode()).__name__ == name


def test_every_old_name_leads_somewhere():
    for old, new in _OLD_NAMES.items():
        assert pickle.loads(f"cmxops.gluon_compat.{old}\n__name__\n.".encode()).endswith(new)
