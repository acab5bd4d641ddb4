"""MXNet's recorded answers, replayed on `mx.gpu(0)`, and work that crosses between a GPU and the CPU."""

import collections
import os
import re

import numpy as np
import pytest

import mxops.gluon_compat as mx
from mxops.gluon_compat import autograd, gluon, nd

from differential import FAMILIES, answer, compare, load_cases, load_recording, raises
from support import ROOT

# Of each operator, class or function. A real GPU takes them all.
CASES_ON_A_PRETEND_GPU = int(os.environ.get("MXOPS_PRETEND_CASES", 3))
ASSUME_THE_CPU = re.compile(
    r"Block__save|Module__shared|Parameter|Constant\(|SequentialModule\(loss='python'"  # as in MXNet
    r"|files\(|.*__getstate__"  # files name the context
    r"|topk\(\[1,2,2,1,2\]"  # torch's top-k leaves the order of ties open
    r"|relu\(\[nan"  # looking for a NaN would make every step wait for the GPU
)
BEYOND_PRETENCE = re.compile(r"from_dlpack|.*SyncBatchNorm")


@pytest.fixture
def ctx(gpu):
    return mx.cpu() if gpu.type == "cpu" else mx.gpu(0)


class WithFirstCpuAs:
    """The package, with another context for `mx.cpu(0)`."""

    def __init__(self, ctx):
        self.cpu = lambda number=0: mx.cpu(number) if number else ctx

    def __getattr__(self, name):
        return getattr(mx, name)


def without_contexts(value):
    if isinstance(value, dict):
        return {
            k: item if k == "values" else without_contexts(item) for k, item in value.items() if k != "ctx"
        }
    if isinstance(value, list):
        return list(map(without_contexts, value))
    return value.replace("gpu(0)", "cpu(0)") if isinstance(value, str) else value


@pytest.mark.parametrize("family", FAMILIES)
def test_recorded_answers(family, gpu, ctx):
    recording, seen, failures = load_recording(family), collections.Counter(), []
    for name, case in load_cases(family).items():
        want = recording[name]
        seen[case.subject] += not raises(want)
        is_enough = raises(want) or seen[case.subject] > CASES_ON_A_PRETEND_GPU or BEYOND_PRETENCE.match(name)
        if ASSUME_THE_CPU.match(name) or (gpu.type != "cuda" and is_enough):
            continue
        try:
            with ctx:
                got = answer(WithFirstCpuAs(ctx), name, case, explain=not raises(want))
            compare(without_contexts(got), without_contexts(want), case.looseness)
        except Exception as error:
            failures.append(f"{name}: {type(error).__name__}: {' '.join(str(error).split()):.300}")
    assert not failures, "\n".join(failures)


def test_arrays_are_where_their_context_says(gpu, ctx):
    with ctx:
        x = nd.arange(6).reshape(2, 3)
    results = [
        x,
        x + 1,
        x[[1, 0]],
        x.T,
        nd.ones(2).copyto(ctx),
        x.tostype("csr").data,
        nd.random.normal(ctx=ctx),
    ]
    assert {(result.context, result._tensor.device) for result in results} == {(ctx, gpu)}
    assert x.as_in_context(mx.cpu())._tensor.is_cpu


def test_mixing_contexts_is_an_error(gpu, ctx):
    if gpu.type == "cpu":
        pytest.skip("needs a GPU")
    with pytest.raises(mx.MXNetError, match="device"):
        nd.ones(3, ctx) + nd.ones(3)


def test_augmenters_made_under_a_gpu_take_pictures_on_the_cpu(ctx):
    pytest.importorskip("PIL")
    options = dict.fromkeys(["brightness", "contrast", "saturation", "hue", "pca_noise"], 0.2)
    with ctx:
        batches = mx.image.ImageDetIter(
            batch_size=2,
            data_shape=(3, 8, 8),
            imglist=[[[2, 5, 0, 0.1, 0.1, 0.6, 0.7], name] for name in ("mode_RGB.png", "plain.bmp")],
            path_root=str(ROOT / "tests/gluon_compat/pictures"),
            rand_gray=1,
            mean=True,
            std=True,
            **options,
        )
        (batch,) = batches
    assert batch.pad == 0 and batch.data[0].context == ctx


def trained(ctx, make, hybridize, workers):
    """Batches come from the CPU, as they do in most programs."""
    random, contexts = np.random.RandomState(0), ctx if isinstance(ctx, list) else [ctx]
    data = gluon.data.ArrayDataset(random.randint(9, size=(16, 5)), random.rand(16, 3).astype("float32"))
    net = make()
    net.initialize(mx.init.Constant(0.1), contexts)
    net.hybridize(hybridize)
    trainer = gluon.Trainer(net.collect_params(), "adam")
    for x, y in gluon.data.DataLoader(data, 4, num_workers=workers, pin_memory=True):
        with autograd.record():
            pieces = zip(*(gluon.utils.split_and_load(array, contexts) for array in (x, y)))
            losses = [gluon.loss.L2Loss()(net(x), y) for x, y in pieces]
        autograd.backward(losses)
        trainer.step(4)
    return [parameter.data(contexts[0]).asnumpy().ravel() for parameter in net.collect_params().values()]


def embedding_net():
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Embedding(9, 4, sparse_grad=True), gluon.nn.Dense(3))
    return net


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("hybridize,workers", [(False, 0), (True, 1)])
def test_training_split_between_a_gpu_and_the_cpu(ctx, hybridize, workers):
    got, want = (trained(where, embedding_net, hybridize, workers) for where in ([ctx, mx.cpu(1)], mx.cpu()))
    np.testing.assert_allclose(np.concatenate(got), np.concatenate(want), 1e-4, 1e-6)
