"""test_utils, the profiler and the list of features."""

import gzip
import json
import os
import struct

import numpy as np
import pytest

import mxops.gluon_compat as mx

tools = mx.test_utils


def test_comparisons_use_the_tolerance_of_the_coarser_dtype():
    assert tools.almost_equal(mx.nd.ones(2), np.full(2, 1.0005))
    assert not tools.almost_equal(np.ones(2), np.full(2, 1.0005))
    with pytest.raises(AssertionError, match="got against want"):
        tools.assert_almost_equal(mx.nd.ones(2), mx.nd.zeros(2), names=("got", "want"))
    with pytest.raises(AssertionError, match="shapes"):
        tools.assert_almost_equal(np.ones(1), np.ones(2), use_broadcast=False)


def test_symbolic_checks_pass_right_answers_and_fail_wrong_ones():
    square, values = mx.sym.square(mx.sym.var("x")), np.array([1.0, -3.0])
    tools.check_symbolic_forward(square, [values], [values**2])
    tools.check_symbolic_backward(square, {"x": values}, [np.ones(2)], {"x": 2 * values})
    tools.check_numeric_gradient(square, [values], dtype=np.float64)
    with pytest.raises(AssertionError):
        tools.check_symbolic_backward(square, [values], [np.ones(2)], [values])
    with pytest.raises(AssertionError, match="differences in x"):
        tools.check_numeric_gradient(mx.sym.BlockGrad(square), [values])


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_random_sparse_array_has_the_density_asked_for(stype):
    np.random.seed(0)
    array = tools.rand_ndarray((2000, 3), stype, 0.25)
    assert array.stype == stype and abs((array.asnumpy() != 0).mean() - 0.25) < 0.04


def test_mnist_comes_from_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for part in ("train", "t10k"):
        pixels = struct.pack(">4i", 2051, 2, 28, 28) + bytes([51]) * 1568
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(pixels))
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">2i2B", 2049, 2, 7, 1))
        )
    mnist = tools.get_mnist()
    assert mnist["test_data"].shape == (2, 1, 28, 28) and mnist["train_label"].tolist() == [7, 1]
    np.testing.assert_allclose(mnist["train_data"], 0.2)


def test_environment_is_put_back():
    with tools.environment("MXOPS_TEST_SETTING", "1"):
        assert os.environ["MXOPS_TEST_SETTING"] == "1"
    assert "MXOPS_TEST_SETTING" not in os.environ


def test_profiler_counts_only_while_it_runs(tmp_path):
    x = mx.nd.ones(3)
    mx.profiler.set_config(filename=str(tmp_path / "trace.json"))
    for switch in (lambda: mx.profiler.set_state("run"), mx.profiler.pause, mx.profiler.resume):
        switch()
        mx.nd.tanh(x)
    mx.profiler.dump()
    assert "aten::tanh" in (tmp_path / "trace.json").read_text() and "aten::tanh" in mx.profiler.dumps()
    assert json.loads(mx.profiler.dumps(True, "json"))["Time"]["operator"]["aten::tanh"]["Count"] == 2


def test_features_answer_by_name():
    features = mx.runtime.Features()
    assert features.is_enabled("int64_tensor_size") and not features.is_enabled("TVM_OP")
    with pytest.raises(RuntimeError, match="WARP_DRIVE"):
        features.is_enabled("WARP_DRIVE")
