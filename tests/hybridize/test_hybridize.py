"""The one line, and how a hybridized model lives among torch's other features."""

import copy
import gc
import io
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from twins import agree, captures_of, is_captured, operators_of, warmed_twins

import mxops

from support import ROOT


def perceptron():
    return nn.Sequential(nn.Linear(16, 40), nn.GELU(), nn.LayerNorm(40), nn.Linear(40, 8))


def convolutions():
    return nn.Sequential(
        nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(True), nn.Conv2d(16, 16, 3, padding=1)
    )


def test_new_sizes_do_not_capture_again():
    fast, plain = warmed_twins(perceptron)
    for shape in [(2, 2, 16), (5, 9, 16), (16, 300, 16), (40, 3, 16)]:
        agree(fast, plain, torch.randn(shape))
    assert captures_of(fast) == 1 and operators_of(fast) == {"_linears": 2, "_normalize": 1}


def test_images_of_any_size_and_layout():
    fast, plain = warmed_twins(convolutions)
    for shape in [
        (2, 3, 12, 12),
        (7, 3, 12, 12),
        (3, 3, 9, 20),
        (2, 3, 14, 7),
        (5, 3, 31, 8),
        (4, 3, 10, 11),
    ]:
        agree(fast, plain, torch.randn(shape))
    assert captures_of(fast) == 3
    for shape in [(1, 3, 4, 4), (2, 3, 3, 8), (0, 3, 5, 5)]:
        agree(fast, plain, torch.randn(shape))
        agree(fast, plain, torch.randn(shape).contiguous(memory_format=torch.channels_last))


@torch.no_grad()
def test_results_are_the_callers_to_keep():
    fast, plain = warmed_twins(perceptron)
    inputs = torch.randn(5, 9000, 16)
    assert_close([fast(x) for x in inputs], [plain(x) for x in inputs])


def test_with_gradients_it_trains_as_before():
    fast, plain = warmed_twins(convolutions, x := torch.randn(4, 3, 12, 12))
    for model in (fast, plain):
        model.train()(x).square().mean().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
    assert "gradients are on" in mxops.explain(fast)
    assert_close(fast.state_dict(), plain.state_dict(), rtol=0, atol=0)
    agree(fast.eval(), plain.eval(), x)


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("clone", [copy.deepcopy, saved_and_loaded, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_hybridized_and_its_own(clone):
    fast, plain = warmed_twins(perceptron, x := torch.randn(3, 16))
    other = clone(fast)
    nn.init.zeros_(fast[0].weight)
    agree(other, plain, x)
    assert is_captured(other) and list(other.state_dict()) == list(plain.state_dict())


def test_a_pickle_from_version_0_2_opens():
    model = pickle.loads((ROOT / "tests/hybridize/hybridized.pickle").read_bytes())
    with torch.no_grad():
        assert model(torch.tensor([[1.0, -2.0]])).tolist() == [[0.0, 3.0]] and is_captured(model)


@pytest.mark.parametrize("shallow", [copy.copy, lambda model: model._replicate_for_data_parallel()])
def test_a_shallow_copy_runs_itself(shallow):
    fast, _ = warmed_twins(perceptron, x := torch.randn(3, 16))
    other = shallow(fast)
    other._modules = {"0": nn.Identity()}
    with torch.no_grad():
        assert other(x) is x


def test_it_can_be_undone_and_repeated():
    fast, plain = warmed_twins(perceptron, x := torch.randn(3, 16))
    agree(mxops.hybridize(fast), plain, x)
    assert mxops.hybridize(fast, False) is fast and mxops.explain(fast) == "This model is not hybridized."
    assert [vars(each).keys() for each in fast.modules()] == [vars(each).keys() for each in plain.modules()]


def test_a_model_is_freed_without_the_collector():
    fast, _ = warmed_twins(perceptron, torch.randn(3, 16))
    gc.collect()
    gc.disable()
    try:
        weight = weakref.ref(fast[0].weight)
        del fast
        assert weight() is None
    finally:
        gc.enable()


def test_threads_share_one_capture():
    fast, plain = warmed_twins(perceptron)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: agree(fast, plain, torch.randn(rows, 16)), range(2, 200)))
    assert captures_of(fast) == 1


@torch.inference_mode()
def test_inference_mode():
    fast, _ = warmed_twins(convolutions, torch.randn(2, 3, 9, 9))
    assert is_captured(fast)


@torch.no_grad()
@pytest.mark.parametrize(
    "use",
    [
        lambda model, x: torch.export.export(model, (x,)).module()(x),
        lambda model, x: torch.export.export(model, (x,), strict=True).module()(x),
        lambda model, x: torch.compile(model, backend="eager", fullgraph=True)(x),
        lambda model, x: torch.jit.trace(model, x * 0)(x),
        lambda model, x: torch.jit.script(model)(x),
        lambda model, x: torch.fx.symbolic_trace(model)(x),
        lambda model, x: torch.vmap(model)(x),
        lambda model, x: torch.func.jvp(model, (x,), (x,)),
        lambda model, x: torch.func.functional_call(model, {"0.bias": x[0, :1].expand(40)}, (x,)),
        lambda model, x: torch.autocast("cpu")(model)(x),
        lambda model, x: copy.deepcopy(model).to("meta")(x.to("meta")).shape,
        lambda model, x: model(torch.nested.nested_tensor([x, x[:1]], layout=torch.jagged)).unbind(),
    ],
)
def test_torchs_other_features_see_the_plain_model(use):
    fast, plain = warmed_twins(perceptron, x := torch.randn(3, 16))
    assert_close(use(fast, x), use(plain, x))


@torch.no_grad()
def test_a_bad_call_raises_torchs_error_and_harms_no_later_one():
    fast, plain = warmed_twins(lambda: nn.Sequential(nn.Embedding(9, 16), perceptron()))
    with pytest.raises(RuntimeError, match="indices"):
        fast(torch.ones(2, 2))
    agree(fast, plain, torch.ones(2, 2).long())
    with pytest.raises(IndexError):
        fast(torch.full((2, 2), 9))
    assert is_captured(fast)


def test_what_cannot_be_captured_runs_as_before_and_is_explained():
    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = perceptron()

        def forward(self, x):
            return self.inner(x) if x.sum() > 0 else -x

    fast, plain = warmed_twins(Branching, torch.ones(2, 16))
    agree(fast, plain, -torch.ones(2, 16))
    share, outer, inner = mxops.explain(fast).splitlines()
    assert (
        share.startswith("100%") and "runs in Python: Data-dependent branching" in outer and __file__ in outer
    )
    assert inner == "inner (Sequential): captured once; 4 operators became 3 (2 linear, 1 norm)"


@pytest.mark.parametrize("arguments", [(len,), (nn.ReLU(), 8)])
def test_bad_arguments(arguments):
    with pytest.raises(TypeError, match="mxops.hybridize: expected"):
        mxops.hybridize(*arguments)
