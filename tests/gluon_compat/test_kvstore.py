"""Stores that MXNet cannot be asked about here: those for GPUs, and for several processes."""

import os

import numpy as np
import pytest
import torch

import mxops.gluon_compat as mx
from mxops.gluon_compat import gluon, nd

from ranks import Ranks

WORKERS = 3
TWO_BIT = {"type": "2bit", "threshold": 0.75}


@pytest.fixture(scope="module")
def workers():
    ranks = Ranks(WORKERS)
    yield ranks
    ranks.close()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_nccl_says_that_it_needs_a_gpu():
    with pytest.raises(mx.MXNetError, match="no GPU"):
        mx.kv.create("nccl")


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_nccl_sums_over_gpus():
    store, arrays = mx.kv.create("nccl"), [nd.full(3, index + 1, mx.gpu(index)) for index in range(2)]
    store.init(0, arrays[0])
    store.pushpull(0, arrays)
    assert all((array.asnumpy() == 3).all() for array in arrays)


@pytest.mark.parametrize("name", ["dist_async", "dist_device_async"])
def test_asynchronous_stores_are_refused(name):
    with pytest.raises(NotImplementedError, match="parameter servers"):
        mx.kv.create(name)


def test_dist_sync_alone_says_how_to_start_workers(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: False)
    with pytest.raises(mx.MXNetError, match="torchrun"):
        mx.kv.create("dist_sync")


def test_rows_out_of_range_are_refused():
    store, rows = mx.kv.create(), nd.ones((3, 2)).tostype("row_sparse")
    store.init(0, rows)
    with pytest.raises(mx.MXNetError, match=r"row_ids in \[0, 2\]"):
        store.row_sparse_pull(0, rows, row_ids=nd.array([3]))


def push_and_pull(name):
    store = mx.kv.create(name)
    dtypes = {"a": "float32", "b": "int32", "c": "float16", "d": "float32"}
    arrays = [nd.full(2, store.rank + 1, dtype=dtype) for dtype in dtypes.values()]
    first = [nd.zeros_like(array) for array in arrays]
    store.broadcast(list(dtypes), arrays, first)
    store.pushpull(list(dtypes), [[array, array.as_in_context(mx.cpu(1))] for array in arrays], out=arrays)
    store._barrier()
    return store.type, store.rank, store.num_workers, [array.asnumpy()[0] for array in first + arrays]


@pytest.mark.parametrize("name", ["dist_sync", "dist_device_sync", "dist_sync_device"])
def test_workers_start_from_rank_0_and_get_the_sum(workers, name):
    want = [(name, rank, WORKERS, [1] * 4 + [12] * 4) for rank in range(WORKERS)]
    assert workers.run(push_and_pull, name) == want


def train(ranks, store, dtype, options):
    """Each of `ranks` is a context, with gradients of its own."""
    contexts = [mx.cpu(index) for index in range(len(ranks))]
    stypes = {name: options.pop(name, "default") for name in ("stype", "grad_stype")}
    params = [
        gluon.Parameter(name, shape=(rows, 3), dtype=dtype, init=mx.init.Constant(ranks[0] + 1), **stypes)
        for name, rows in (("a", 5), ("b", 301))
    ]
    for param in params:
        param.initialize(ctx=contexts)
    trainer = gluon.Trainer(params, "sgd", {"momentum": 0.5, "learning_rate": 0.125}, store, **options)
    trainer._prepare()
    for step in range(4):
        for param in params:
            for rank, weight, grad in zip(ranks, param._data, param.list_grad()):
                random = np.random.RandomState(10 * step + rank)
                values = random.randint(-8, 8, param.shape) / 8 * (random.rand(len(weight), 1) < 0.3 * rank)
                nd.array(values, dtype=dtype).tostype(grad.stype).copyto(grad)
                weight._fresh_grad = True
        trainer.step(step + 1)
        trainer.set_learning_rate(0.25)
    return [param._reduce().asnumpy() for param in params]


def train_as_worker(dtype, options):
    return train([torch.distributed.get_rank()], "dist_sync", dtype, options)


@pytest.mark.filterwarnings("ignore:updating float16")
@pytest.mark.parametrize(
    "dtype,options",
    [
        ("float32", {}),
        ("float32", {"update_on_kvstore": False}),
        *((dtype, {"compression_params": TWO_BIT}) for dtype in ("float16", "float32", "float64")),
        ("float32", {"compression_params": TWO_BIT, "update_on_kvstore": False}),
        ("float32", {"grad_stype": "row_sparse"}),
        ("float32", {"grad_stype": "row_sparse", "update_on_kvstore": False}),
        ("float32", {"grad_stype": "row_sparse", "stype": "row_sparse"}),
    ],
)
def test_workers_train_as_contexts_do(workers, dtype, options):
    want = train(range(WORKERS), "device", dtype, dict(options))
    assert all((weight != 1).any() for weight in want)
    for got in workers.run(train_as_worker, dtype, options):
        for ours, theirs in zip(got, want):
            np.testing.assert_array_equal(ours, theirs)


def disagree():
    store = mx.kv.create("dist_sync")
    store.init([0, 1], [nd.ones(2), nd.ones(2)])
    with pytest.raises(mx.MXNetError) as caught:
        store.push(store.rank % 2, nd.ones(2))
    return str(caught.value)


def test_workers_that_push_different_keys_are_told(workers):
    assert all("another worker differs" in message for message in workers.run(disagree))


def lose_a_worker():
    store = mx.kv.create("dist_sync")
    store.init(0, nd.ones(2))
    store._barrier()
    if store.rank == 1:
        os._exit(1)
    with pytest.raises(mx.MXNetError) as caught:
        store.push(0, nd.ones(2))
    return str(caught.value)


def test_a_dead_worker_is_an_error():
    pair = Ranks(2, timeout=20)
    try:
        assert "lost touch" in pair.run(lose_a_worker, dying=[1])[0]
    finally:
        pair.close()


def test_is_capable_on_the_class_and_on_a_store():
    store, ask = mx.kv.create(), mx.kv.KVStore.is_capable
    assert ask("optimizer") and ask(store, "optimizer") and store.is_capable("optimizer")
    with pytest.raises(ValueError, match="'flight'"):
        ask("flight")
