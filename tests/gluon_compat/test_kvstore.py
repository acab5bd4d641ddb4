"""Stores that MXNet cannot be asked about here: those for GPUs, and for several processes."""

import os
from unittest import mock

import numpy as np
import pytest
import torch

import mxops.gluon_compat as mx
from mxops.gluon_compat import gluon, nd
from mxops.gluon_compat._core.nesting import leaves_of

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


class Jittery(mx.optimizer.Optimizer):
    def __init__(self, seed, **settings):
        super().__init__(**settings)
        self.random = np.random.RandomState(seed)

    def update(self, index, weight, grad, state):
        (weight - grad.tostype("default") / 8 + self.random.rand()).copyto(weight)


def optimizer_of(rank, difference):
    """Rank 0's is the same whatever the others do."""
    mx.random.seed(rank)
    name = difference if difference in ("sgld", "jittery", "lars") else "sgd"
    settings = {"learning_rate": 0.125, "rescale_grad": 0.125} | ({"momentum": 0.5} if name == "sgd" else {})
    if difference in ("learning_rate", "lars"):
        settings["learning_rate"] *= 1 + rank
    elif difference == "schedule":
        settings["lr_scheduler"] = mx.lr_scheduler.MultiFactorScheduler([2 + rank], 0.5, 0.125)
    elif difference == "momentum" and rank:
        settings["momentum"] = 0
    return Jittery(rank, **settings) if name == "jittery" else mx.optimizer.create(name, **settings)


def arrays_in(*things):
    return [array.asnumpy().tolist() for array in leaves_of(things) if isinstance(array, nd.NDArray)]


def with_trainer(rank, store, scale, difference, route):
    stypes = {"sparse": ["stype", "grad_stype"], "sparse_grad": ["grad_stype"]}.get(route, [])
    param = gluon.Parameter("w", shape=(2, 2), **dict.fromkeys(stypes, "row_sparse"))
    param.initialize(mx.init.Constant(rank + 1), [mx.cpu(0), mx.cpu(1)][: 1 + (route == "contexts")])
    optimizer = optimizer_of(rank, difference)
    trainer = gluon.Trainer([param], optimizer, None, store, None, route in ("trainer", "sparse"))
    for step in range(4):
        for weight, grad in zip(param._data, param.list_grad()):
            nd.array([[scale, -scale], [0, 0]]).tostype(grad.stype).copyto(grad)
            weight._fresh_grad = True
        batch = 2 + (rank if difference == "batch" and step == 1 else 0)
        if route == "halves":
            trainer.allreduce_grads()
            param.grad()[:] *= 1 + (rank if step == 2 else 0)
            trainer.update(batch)
        else:
            trainer.step(batch)
    updater = store._updater or trainer._updaters[-1]
    return arrays_in(param._reduce() if route == "sparse" else param._data), arrays_in(updater.states[0])


def with_module(rank, store, scale, difference, route):
    module = mx.mod.Module(mx.sym.MakeLoss(mx.sym.var("data") * mx.sym.var("w")), label_names=None)
    module.bind([("data", (2, 2))])
    module.init_params(arg_params={"w": nd.full((2, 2), rank + 1)})
    with mock.patch.dict(os.environ, MXNET_UPDATE_ON_KVSTORE=str(int(route == "module"))):
        module.init_optimizer(store, optimizer_of(rank, difference))
    for step in range(4):
        if step == 2 and (rank == 0 or difference == "batch"):
            module.set_params({"w": nd.full((2, 2), rank + 7)}, {})
        module.forward_backward(mx.io.DataBatch([nd.full((2, 2), scale)]))
        module.update()
    return arrays_in(module.get_params()[0]["w"]), arrays_in(
        *(store._updater or module._updater).states.values()
    )


def with_store(rank, store, scale, difference, route):
    weight = nd.full(2, rank + 1)
    store.init(0, weight)
    if route == "updater":
        store._set_updater(lambda key, grad, stored: stored.__isub__(grad * (rank + 1)))
    else:
        store.set_optimizer(optimizer_of(rank, difference))
    for _ in range(4):
        store.pushpull(0, nd.full(2, scale), out=weight)
    return arrays_in(weight), []


ROUTES = (
    dict.fromkeys(["trainer", "locally", "halves", "contexts", "sparse", "sparse_grad"], with_trainer)
    | dict.fromkeys(["module", "module_locally"], with_module)
    | dict.fromkeys(["store", "updater"], with_store)
)


def as_worker(difference, route):
    store = mx.kv.create("dist_sync")
    return ROUTES[route](store.rank, store, 1, difference, route)


@pytest.mark.filterwarnings("ignore:the optimizer's rescale_grad")
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "difference", ["batch", "learning_rate", "schedule", "momentum", "lars", "sgld", "jittery"]
)
def test_all_workers_get_the_update_of_rank_0(workers, difference, route):
    want = ROUTES[route](0, mx.kv.create("local"), WORKERS, difference, route)
    for rank, (weights, states) in enumerate(workers.run(as_worker, difference, route)):
        assert weights == want[0][:1] * len(want[0])
        assert states == want[1] or (difference == "momentum" and rank)


def use_own_parameter():
    rank, params = torch.distributed.get_rank(), [gluon.Parameter(name, shape=1) for name in "abcd"]
    for param in params:
        param.initialize(mx.init.One())
    trainer = gluon.Trainer(params, "sgd", {"learning_rate": 0.25, "wd": 1}, "dist_sync", None, False)
    with mx.autograd.record():
        loss = params[rank].data() * (rank + 1)
    loss.backward()
    trainer.step(1, ignore_stale_grad=True)
    return [param.data().asscalar() for param in params]


def test_a_parameter_that_only_one_worker_used_is_updated_on_all(workers):
    assert workers.run(use_own_parameter) == [[0.5, 0.25, 0, 1]] * WORKERS


def count_broadcasts(path):
    store, weight = mx.kv.create("dist_sync"), nd.ones(2)
    store.init(0, weight)
    store.set_optimizer(mx.optimizer.SGD(momentum=0.5, learning_rate=1))
    counts = []
    with mock.patch.object(torch.distributed, "broadcast", wraps=torch.distributed.broadcast) as broadcast:
        for step in range(5):
            if store.rank == 0 and step == 1:
                store.save_optimizer_states(path)
            if store.rank == 0 and step == 3:
                store.load_optimizer_states(path)
            store.pushpull(0, nd.ones(2), out=weight)
            counts.append(broadcast.call_count)
    return counts, weight.asnumpy()[0]


def test_weights_travel_only_when_they_differ_as_after_one_worker_loads_states(workers, tmp_path):
    want = [0, 0, 0, 2, 2], 1 - 3 - 4.5 - 5.25 - 4.5 - 5.25
    assert workers.run(count_broadcasts, tmp_path / "states") == [want] * WORKERS


def set_one_optimizer():
    store = mx.kv.create("dist_sync")
    if store.rank == 0:
        store.set_optimizer(mx.optimizer.SGD())
    store.init(0, nd.ones(2))
    with pytest.raises(mx.MXNetError) as caught:
        store.push(0, nd.ones(2))
    return str(caught.value)


def test_workers_are_told_if_only_some_have_an_optimizer(workers):
    assert all("has an optimizer" in message for message in workers.run(set_one_optimizer))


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


def test_mxnets_example_of_a_custom_store_trains():
    store, out = mx.kv.create("teststore"), [nd.zeros(2), nd.zeros(2)]
    assert type(store).is_capable("optimizer") is False and store.type == "teststore"
    store.pushpull(0, [nd.ones(2), nd.ones(2)], out)
    assert [one.asnumpy().tolist() for one in out] == [[2, 2]] * 2
    weight = mx.gluon.Parameter("weight", shape=(1,), init="zeros")
    weight.initialize(ctx=[mx.cpu(0), mx.cpu(1)])
    trainer = mx.gluon.Trainer([weight], "sgd", {"learning_rate": 1}, kvstore=store)
    with mx.autograd.record():
        losses = [3 * copy for copy in weight.list_data()]
    mx.autograd.backward(losses)
    trainer.step(1)
    assert [copy.asscalar() for copy in weight.list_data()] == [-6, -6]
