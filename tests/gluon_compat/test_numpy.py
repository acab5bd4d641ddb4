"""mx.np where real MXNet is no oracle: it refuses, is wrong, or draws other random numbers."""

import multiprocessing
import pickle

import numpy as onp
import pytest
import scipy.stats
import torch
from numpy_calls import BEYOND_MXNET, evaluate, make_inputs

import mxops.gluon_compat as mx
from mxops.gluon_compat import autograd, gluon, np, npx, test_utils

from differential import FAMILIES, Random, load_cases

for _family in FAMILIES:
    load_cases(_family)
NOT_AS_IN_NUMPY = ("npx.", "a.sort()", "np.insert(t, at", "np.ldexp", "(j, dtype", "(byte")


@pytest.fixture(autouse=True)
def numpy_mode():
    npx.set_np()
    yield
    npx.reset_np()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("text", [t for t in BEYOND_MXNET if not any(part in t for part in NOT_AS_IN_NUMPY)])
def test_what_mxnet_cannot_do_is_as_in_numpy(text):
    ours = make_inputs(mx, Random(text), text)
    theirs = {name: array.asnumpy() for name, array in ours.items()}
    if "[0.5]" in text:
        with pytest.raises(TypeError):
            evaluate(text, np, npx, ours)
        return
    got, want = evaluate(text, np, npx, ours), evaluate(text.replace("round_", "round"), onp, None, theirs)
    for a, b in zip(*(x if isinstance(x, list | tuple) else [x] for x in (got, want)), strict=True):
        assert onp.shape(a) == onp.shape(b)
        onp.testing.assert_allclose(onp.asarray(a), b, 2e-3, 1e-6)


@pytest.mark.parametrize(
    "text",
    ["np.arctan2(2, q)", "np.where(m, 1, a)", "np.where(m, a, 2.5)", "np.rot90(t)", "np.linalg.solve(sq, v)"],
)
def test_gradients_that_mxnet_gets_wrong_match_differences(text):
    inputs = make_inputs(mx, Random(text), text)
    inputs = {k: x.astype("float64") if x.dtype.kind == "f" else x for k, x in inputs.items()}
    name = next(key for key, x in inputs.items() if x.dtype.kind == "f")
    x = inputs[name]

    def total(value):
        result = evaluate(text, np, npx, inputs | {name: value})
        return (result * np.arange(result.size).reshape(result.shape)).sum()

    x.attach_grad()
    with autograd.record():
        total(x).backward()
    step = np.array(onp.random.default_rng(0).normal(size=x.shape)) * 1e-6
    assert float((x.grad * step).sum()) == pytest.approx(float(total(x + step) - total(x - step)) / 2, 1e-5)


@pytest.mark.parametrize(
    "name,arguments,distribution",
    [
        ("uniform", (1, 3), scipy.stats.uniform(1, 2)),
        ("normal", (1, 2), scipy.stats.norm(1, 2)),
        ("lognormal", (0, 0.5), scipy.stats.lognorm(0.5)),
        ("gamma", (2, 3), scipy.stats.gamma(2, scale=3)),
        ("beta", (0.5, 3), scipy.stats.beta(0.5, 3)),
        ("chisquare", (3,), scipy.stats.chi2(3)),
        ("gumbel", (1, 2), scipy.stats.gumbel_r(1, 2)),
        ("logistic", (1, 2), scipy.stats.logistic(1, 2)),
        ("exponential", (2,), scipy.stats.expon(scale=2)),
        ("rayleigh", (2,), scipy.stats.rayleigh(scale=2)),
        ("weibull", (2,), scipy.stats.weibull_min(2)),
        ("pareto", (3,), scipy.stats.lomax(3)),
        ("power", (3,), scipy.stats.powerlaw(3)),
    ],
)
def test_draws_follow_their_distribution_and_the_seed(name, arguments, distribution):
    draws = []
    for given in arguments, [np.array(value) for value in arguments], arguments:
        npx.random.seed(3)
        draws.append(getattr(np.random, name)(*given, size=20000).asnumpy())
        assert scipy.stats.kstest(draws[-1], distribution.cdf).pvalue > 1e-3
    assert (draws[0] == draws[2]).all()


def test_discrete_and_joint_draws_have_the_right_moments():
    npx.random.seed(0)
    chances, spread = [0.2, 0.5, 0.3], np.array([[2, 1], [1, 3]])
    chosen = np.random.choice(3, 20000, p=np.array(chances))
    onp.testing.assert_allclose(np.bincount(chosen).asnumpy() / 20000, chances, atol=0.02)
    onp.testing.assert_allclose(
        np.random.multinomial(10, chances, 5000).mean(0).asnumpy() / 10, chances, atol=0.02
    )
    joint = np.random.multivariate_normal(np.array([1, -1]), spread, 20000)
    onp.testing.assert_allclose(np.cov(joint.T).asnumpy(), spread.asnumpy(), atol=0.1)
    assert float(npx.random.bernoulli(0.2, size=20000).mean()) == pytest.approx(0.2, abs=0.02)


BLOCKS = {
    "nn.InstanceNorm() nn.GroupNorm(2) nn.ReflectionPad2D(1) nn.Conv2D(2,1) contrib.nn.PixelShuffle2D(2)": [
        (2, 4, 3, 3)
    ],
    "contrib.nn.PixelShuffle1D(2) contrib.nn.SyncBatchNorm() rnn.LSTM(2) nn.HybridLambda('tanh')": [
        (2, 4, 3)
    ],
    "loss.HuberLoss(.2) loss.HingeLoss() loss.SquaredHingeLoss() loss.LogisticLoss() loss.KLDivLoss()": [
        (3, 4)
    ]
    * 2,
    "loss.PoissonNLLLoss(compute_full=True) loss.SDMLLoss()": [(3, 4)] * 2,
    "loss.TripletLoss()": [(3, 4)] * 3,
    "loss.CosineEmbeddingLoss()": [(3, 4), (3, 4), (3,)],
    "loss.CTCLoss()": [(2, 5, 4), (2, 2)],
}


def in_both_kinds(make, shapes, hybrid, call=lambda block, *inputs: block(*inputs)):
    results = []
    for is_numpy in False, True:
        npx.set_np(is_numpy, is_numpy)
        mx.random.seed(0)
        block, inputs = make(), [mx.nd.random.uniform(0.1, 2, shape) for shape in shapes]
        block.initialize()
        block.hybridize(hybrid)
        results.append(call(block, *(x.as_np_ndarray() if is_numpy else x for x in inputs)))
    assert type(results[1]) is np.ndarray
    onp.testing.assert_allclose(results[1].asnumpy(), results[0].asnumpy(), 1e-6)


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize(
    "text,shapes", [(t, shapes) for texts, shapes in BLOCKS.items() for t in texts.split()]
)
def test_blocks_give_what_they_give_on_classic_arrays(text, shapes, hybrid):
    in_both_kinds(lambda: eval(f"gluon.{text}"), shapes, hybrid)


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize(
    "text",
    [
        *(f"{kind}Cell(3)" for kind in ("RNN", "LSTM", "GRU")),
        "ResidualCell(GRUCell(3))",
        "ZoneoutCell(LSTMCell(3), 0.1, 0.1)",
        "BidirectionalCell(GRUCell(2), LSTMCell(2))",
    ],
)
def test_cells_unroll_as_on_classic_arrays(text, hybrid):
    def call(cell, x, lengths):
        return cell.unroll(4, x, merge_outputs=True, valid_length=lengths * 0 + 3)[0]

    in_both_kinds(lambda: eval(text, vars(gluon.rnn).copy()), [(2, 4, 3), (2,)], hybrid, call)


def test_the_model_zoo_takes_the_new_arrays():
    in_both_kinds(lambda: gluon.model_zoo.vision.mobilenet_v2_0_25(), [(1, 3, 32, 32)], True)


@pytest.mark.parametrize("name", ["acc", "loss", "top_k_accuracy", "pcc"])
def test_metrics_take_the_new_arrays(name):
    labels, scores, values = np.array([0, 1, 2]), np.eye(3)[::-1] + np.arange(3) / 9, []
    for convert in np.ndarray.as_nd_ndarray, np.ndarray.as_np_ndarray:
        metric = mx.metric.create(name, **{"top_k": 2} if "top" in name else {})
        metric.update([convert(labels)], [convert(scores)])
        values.append(metric.get())
    assert values[0] == values[1]


@pytest.mark.parametrize(
    "step", ["CenterCrop(4)", "RandomResizedCrop(4)", "CropResize(0,0,5,5,4)", "Resize(4)"]
)
def test_transforms_give_the_new_arrays(step):
    result = eval(step, vars(gluon.data.vision.transforms).copy())(np.ones((6, 8, 3), dtype="uint8"))
    assert type(result) is np.ndarray and result.shape == (4, 4, 3)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_give_the_new_arrays(method, monkeypatch):
    context = multiprocessing.get_context(method)
    for name in "Process", "Queue":
        monkeypatch.setattr(multiprocessing, name, getattr(context, name))
    batches = list(gluon.data.DataLoader(gluon.data.ArrayDataset(np.eye(2), [3, 4]), 2, num_workers=1))
    assert [(type(part), part.tolist()) for part in batches[0]] == [
        (np.ndarray, [[1, 0], [0, 1]]),
        (np.ndarray, [3, 4]),
    ]


class Scaled(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.dense, self.scale = (
            gluon.nn.Dense(2),
            self.params.get("scale", shape=(), init=mx.init.Constant(2)),
        )

    def hybrid_forward(self, F, x, scale):
        return F.np.tanh(self.dense(x[:, 1:])).sum(axis=0) * scale + F.np.ones(())


@pytest.mark.parametrize("hybrid", [False, True])
def test_a_block_leaves_for_torch_and_comes_back_from_files(hybrid, tmp_path):
    block, x = Scaled(), np.arange(6).reshape(2, 3)
    block.initialize()
    block.hybridize(hybrid)
    want = block(x).asnumpy()
    assert (pickle.loads(pickle.dumps(block))(x).asnumpy() == want).all()
    block.save_parameters(tmp_path / "weights")
    twin = Scaled()
    twin.load_parameters(tmp_path / "weights")
    assert type(twin.scale.data()) is np.ndarray and (twin(x).asnumpy() == want).all()
    if hybrid:
        block.export(tmp_path / "net")
        block = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params")
        assert type(block(x)) is np.ndarray
    module = mx.to_torch(block)
    npx.reset_np()
    for run in module, torch.export.export(module, (x.handle,)).module():
        onp.testing.assert_allclose(run(x.handle).detach(), want, 1e-6)


def test_arrays_keep_numpys_shapes_without_the_switch():
    npx.reset_np()
    x = np.zeros((0, 2)).sum()
    assert x.shape == np.ones(2)[0].shape == pickle.loads(pickle.dumps(x)).shape == ()
    assert not npx.is_np_shape() and b"._" not in pickle.dumps(x)
    with pytest.raises(ValueError, match="set_np"):
        npx.load("anything")


def test_sparse_arrays_are_not_saved_in_a_format_that_lacks_them(tmp_path):
    with pytest.raises(mx.MXNetError, match="sparse"):
        mx.nd.save(tmp_path / "both", [mx.nd.ones((1, 1)), mx.nd.ones((1, 1)).tostype("csr")])
    assert not list(tmp_path.iterdir())


def test_what_is_left_out_says_so():
    x = np.ones(2)
    with pytest.raises(NotImplementedError, match=r"mxnet\.np\.npv"):
        np.npv(0.1, x)
    with pytest.raises(AttributeError, match=r"mxnet\.numpy\.fft"):
        np.fft  # noqa: B018
    with autograd.record(), pytest.raises(ValueError, match="cov.*no gradient"):
        np.cov(x)


def test_helpers_for_suites_find_faults():
    class Inconsistent(gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            return x * (2 if F is mx.sym else 1)

    test_utils.check_gluon_hybridize_consistency(Scaled, [np.ones((2, 3))])
    with pytest.raises(AssertionError):
        test_utils.check_gluon_hybridize_consistency(Inconsistent, [np.ones(2)])
    buckets = test_utils.gen_buckets_probs_with_ppf(scipy.stats.norm.ppf, 5)
    npx.random.seed(0)
    test_utils.verify_generator(lambda n: np.random.normal(size=n), *buckets, 5000)
    with pytest.raises(AssertionError):
        test_utils.verify_generator(lambda n: np.random.normal(0.2, size=n), *buckets, 5000)
    test_utils.assert_almost_equal_with_err([1.0, 1, 1, 9], [1.0] * 4, etol=0.25)
    with pytest.raises(AssertionError):
        test_utils.assert_almost_equal_with_err([1.0, 9], [1.0, 1], etol=0.25)
    total = mx.sym.np.sum(mx.sym.var("x").as_np_ndarray() ** 2)
    test_utils.check_numeric_gradient(total, [np.array([1, 2])], rtol=1e-2)
    npx.reset_np()
    first, second = mx.optimizer.SGD(momentum=0.9), mx.optimizer.SGD(momentum=0.9, learning_rate=1)
    test_utils.compare_optimizer(first, first, (4, 3), "float32", g_stype="row_sparse")
    with pytest.raises(AssertionError):
        test_utils.compare_optimizer(first, second, (4, 3), "float32")
    dense = mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=2, name="fc")
    settings = [{"ctx": mx.cpu(), "x": (2, 3), "type_dict": {"x": dtype}} for dtype in ("float32", "float64")]
    assert set(test_utils.check_consistency(dense, settings)) == {"fc_output", "x", "fc_weight", "fc_bias"}
    assert test_utils.collapse_sum_like(onp.ones((2, 3, 4)), (3, 1)).tolist() == [[8]] * 3
    assert not onp.iscomplex(onp.linalg.eigvals(test_utils.new_matrix_with_real_eigvals_nd((2, 4, 4)))).any()
