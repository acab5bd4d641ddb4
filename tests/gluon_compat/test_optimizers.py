"""What the differential cases cannot show: MXNet's own faults, half types, noise and sparse cost."""

import numpy as np
import pytest
import torch

import mxops.gluon_compat as mx
from mxops.gluon_compat import autograd, gluon, nd
from mxops.gluon_compat._core import unstable
from mxops.gluon_compat._operators.table import OPERATORS
from mxops.gluon_compat.ndarray.sparse import RowSparseNDArray

pytestmark = pytest.mark.filterwarnings("ignore:updating float16")

NAMES = (
    "adadelta adagrad adam adamax dcasgd ftml ftrl groupadagrad lamb lars lbsgd nadam nag rmsprop sgd signum"
)


def updater(name, **options):
    momentum = {"momentum": 0.9} if name in ("sgd", "nag", "lars", "lbsgd", "dcasgd") else {}
    return mx.optimizer.Updater(mx.optimizer.create(name, **{"learning_rate": 0.1} | momentum | options))


def values(*shape, seed=0):
    return np.random.RandomState(seed).uniform(0.5, 1.5, shape).astype("float32")


def trained(name, dtype="float32", **options):
    update, weight = updater(name, rescale_grad=0.5, **options), nd.array(values(5, 37), dtype=dtype)
    for step in range(3):
        grad = nd.array(values(5, 37, seed=step + 1), dtype=dtype)
        update(0, grad, weight)
        assert (grad == nd.array(values(5, 37, seed=step + 1), dtype=dtype)).asnumpy().all()
    return weight.astype("float64").asnumpy()


@pytest.mark.parametrize("name", NAMES.split())
@pytest.mark.parametrize("dtype,tolerance", [("float64", 1e-5), ("float16", 1e-2), ("bfloat16", 5e-2)])
@pytest.mark.parametrize("multi_precision", [False, True])
def test_every_dtype_follows_float32_and_keeps_the_gradient(name, dtype, tolerance, multi_precision):
    got = trained(name, dtype, multi_precision=multi_precision)
    np.testing.assert_allclose(got, trained(name), tolerance, tolerance)


@pytest.mark.parametrize("rate", [1.0, 1e-4, 1e-8, 1e-12, 0.0])
def test_momentum_keeps_its_precision_at_any_rate(rate):
    update, grad = updater("sgd", learning_rate=rate), values(100)
    update(0, nd.array(grad), nd.zeros(100))
    np.testing.assert_allclose(update.states[0].asnumpy(), -rate * grad, rtol=1e-6)


def test_dcasgd_takes_a_momentum():
    update, weight = updater("dcasgd", lamda=0.5), nd.ones(2)
    for _ in range(2):
        update(0, nd.full(2, 2), weight)
    np.testing.assert_allclose(weight.asnumpy(), 0.8 - 0.9 * 0.2 - 0.1 * (2 - 0.5 * 4 * 0.2), rtol=1e-6)


def test_lbsgd_gathers_gradients_from_one_buffer():
    update = updater("lbsgd", momentum=0, batch_scale=2, warmup_strategy="none")
    weight, grad = nd.zeros(1), nd.zeros(1)
    for value in (1, 3):
        grad[:] = value
        update(0, grad, weight)
    assert weight.asscalar() == pytest.approx(-0.2)


def test_sgld_adds_noise_of_the_rate_as_variance():
    def step():
        mx.random.seed(1)
        weight = nd.ones(100_000)
        updater("sgld", learning_rate=0.04, wd=1.0)(0, nd.full(100_000, 4), weight)
        return weight.asnumpy()

    assert step().mean() == pytest.approx(0.9, abs=0.003) and step().std() == pytest.approx(0.2, rel=0.01)
    assert (step() == step()).all()


@pytest.mark.parametrize("name", ["sgd", "adam", "adagrad", "groupadagrad"])
@pytest.mark.parametrize("width", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_lazy_update_is_the_dense_one_on_the_stored_rows(name, width, dtype, monkeypatch):
    rows, start, data = [1, 4], values(6, width), values(2, width, seed=1)
    weight, part = nd.array(start, dtype=dtype), nd.array(start[rows], dtype=dtype)
    grad = nd.sparse.row_sparse_array((data, rows), shape=(6, width), dtype=dtype)
    updater(name)(0, nd.array(data, dtype=dtype), part)
    monkeypatch.setattr(RowSparseNDArray, "_tensor", property(lambda _: pytest.fail("made dense")))
    updater(name)(0, grad, weight)
    want = start.astype(dtype)
    want[rows] = part.asnumpy()
    np.testing.assert_array_equal(weight.asnumpy(), want)


def test_a_lazy_operator_without_out_leaves_the_weight():
    weight, grad = nd.ones((3, 1)), nd.array([[0], [2], [0]]).tostype("row_sparse")
    assert nd.sgd_update(weight, grad, lr=0.5, wd=1).asnumpy().ravel().tolist() == [1, -0.5, 1]
    assert (weight.asnumpy() == 1).all()


@pytest.mark.parametrize("name", ["sgd", "adam"])
@pytest.mark.parametrize("stype", ["default", "row_sparse"])
def test_a_state_of_another_shape_is_refused(name, stype):
    update, weight = updater(name), nd.ones((50, 3))
    update(0, nd.ones((50, 2)), nd.ones((50, 2)))
    with pytest.raises(mx.MXNetError, match="shape"):
        update(0, nd.ones((50, 3)).tostype(stype), weight)
    assert (weight.asnumpy() == 1).all()


def step(trainer, *params):
    with autograd.record():
        losses = [array.sum() for param in params for array in param.list_data()]
    autograd.backward(losses)
    trainer.step(1)


def parameter(name="w", contexts=1, **options):
    param = gluon.Parameter(name, shape=(3, 2), init="ones", **options)
    param.initialize(ctx=[mx.cpu(index) for index in range(contexts)])
    return param


@pytest.mark.parametrize("name,kernel", [("sgd", "fused_sgd_"), ("adam", "fused_adam_")])
def test_a_step_is_one_kernel_call(name, kernel, monkeypatch):
    params, calls = [parameter(f"w{index}") for index in range(9)], []
    monkeypatch.setattr(unstable, kernel, lambda weights, *_, **__: calls.append(len(weights)))
    step(gluon.Trainer(params, updater(name).optimizer), *params)
    assert calls == [9]


@pytest.mark.parametrize("contexts", [1, 2])
def test_a_parameter_listed_twice_is_updated_once(contexts):
    param = parameter(contexts=contexts)
    step(gluon.Trainer([param, param], "sgd", {"learning_rate": 0.25}, update_on_kvstore=True), param)
    assert (param.list_data()[0].asnumpy() == 1 - 0.25 * contexts).all()


def test_training_goes_on_after_a_cast():
    param = parameter()
    trainer = gluon.Trainer([param], "sgd", {"learning_rate": 0.25, "momentum": 0.5})
    step(trainer, param)
    param.cast("float16")
    step(trainer, param)
    assert param.data().dtype == np.float16 and (param.data().asnumpy() == 0.375).all()


@pytest.mark.parametrize("name", NAMES.split())
def test_a_late_cast_with_multi_precision_says_what_is_missing(name):
    param = parameter()
    trainer = gluon.Trainer([param], updater(name, multi_precision=True).optimizer)
    step(trainer, param)
    param.cast("float16")
    with pytest.raises(mx.MXNetError, match="no float32 copy"):
        step(trainer, param)


@pytest.mark.parametrize("store", [lambda: "device", lambda: mx.kv.create("device")])
def test_setting_one_parameter_keeps_the_rows_of_a_sparse_one(store):
    dense, sparse = parameter("a"), parameter("b", stype="row_sparse", grad_stype="row_sparse")
    trainer = gluon.Trainer([dense, sparse], "sgd", kvstore=store())
    sparse.row_sparse_data(nd.array([1]))
    dense.set_data(nd.zeros((3, 2)))
    assert (sparse.row_sparse_data(nd.arange(3)).asnumpy() == 1).all()
    assert trainer._update_on_kvstore


@pytest.mark.parametrize(
    "name,states,attributes",
    [("sgd_mom_update", 1, {"momentum": 0.9}), ("adam_update", 2, {}), ("ftrl_update", 2, {})],
)
def test_update_operators_take_strided_and_meta_tensors(name, states, attributes):
    def update(tensors):
        return OPERATORS[name].function(*tensors, lr=0.1, **attributes)

    strided = [torch.rand(3, 20).t() for _ in range(2 + states)]
    plain = [tensor.contiguous() for tensor in strided]
    torch.testing.assert_close([update(strided), *strided], [update(plain), *plain])
    assert update([tensor.to("meta") for tensor in plain]).shape == (20, 3)
