"""Pickles name only public paths, and those of earlier releases still load."""

import gzip
import io
import pickle
import pickletools
import re
from pathlib import Path

import numpy as np
import pytest

import mxops.gluon_compat as mx
from mxops.gluon_compat._tools.alias import _OLD_NAMES

import mxnet_pickles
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


def test_pickles_name_public_modules_that_are_not_loaded_yet():
    code = """
        import pickle
        from mxops.gluon_compat import nd
        try:
            nd.ones(2) + nd.ones(3)
        except RuntimeError as error:
            print(pickle.dumps([nd.ones(1), nd.ones(1).context, error], 0).decode("latin-1"))
    """
    modules = re.findall(r"cmxops\.gluon_compat(\S*)", output_of(run_python(code)))
    assert {".base", ".context"} <= set(modules) and not [name for name in modules if "._" in name]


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


BY_MXNET, OTHERS_BY_MXNET = pickle.loads(gzip.decompress(mxnet_pickles.PATH.read_bytes()))


@pytest.fixture
def as_mxnet():
    """Opens a pickle as it would open after `install()`."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            return super().find_class(re.sub(r"^mxnet\b", "mxops.gluon_compat", module), name)

    return lambda content: Unpickler(io.BytesIO(content)).load()


@pytest.mark.parametrize("text", BY_MXNET)
def test_a_block_that_mxnet_pickled(text, as_mxnet):
    shape, values, before_first_call, trained = BY_MXNET[text]
    np.testing.assert_allclose(mxnet_pickles.answer(mx, as_mxnet(trained), shape), values, 1e-4, 1e-5)
    assert mxnet_pickles.answer(mx, as_mxnet(before_first_call), shape).shape == np.shape(values)


def test_arrays_and_symbols_that_mxnet_pickled(as_mxnet):
    *arrays, group, single = as_mxnet(OTHERS_BY_MXNET)
    assert [type(array).__name__ for array in arrays] == ["CSRNDArray", "RowSparseNDArray", "ndarray"]
    assert all(array.asnumpy().tolist() == [[0, 2], [0, 0]] for array in arrays)
    assert (group.list_arguments(), single.list_arguments()) == (["a", "b"], ["a"])


def test_a_sparse_array_that_mxnet_pickled_before_it_was_filled(as_mxnet):
    """Its header counts no values."""
    array = as_mxnet((Path(__file__).parent / "recorded/unfinished_csr.pkl").read_bytes())
    x = np.linspace(-1, 1, 12).reshape(3, 4)
    assert array.stype == "csr"
    np.testing.assert_allclose(array.asnumpy(), x * (x > 0.2), atol=1e-6)
