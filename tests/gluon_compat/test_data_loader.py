import gc
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import mxops.gluon_compat as mx

nd, data = mx.nd, mx.gluon.data
pytestmark = pytest.mark.skipif(multiprocessing.get_all_start_methods()[0] != "fork", reason="uses closures")


def loader_of(function, length=8, batch_size=2, **settings):
    dataset = data.SimpleDataset(range(length)).transform(function)
    return data.DataLoader(dataset, batch_size, **{"num_workers": 2} | settings)


def values(batches):
    return [value for batch in batches for value in batch.asnumpy().tolist()]


def run_program(tmp_path, text):
    (tmp_path / "program.py").write_text(text)
    command = [sys.executable, "-m", "mxops.gluon_compat", str(tmp_path / "program.py")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_the_same_workers_serve_every_epoch():
    loader = loader_of(lambda _: os.getpid())
    workers = set(values(loader))
    assert len(workers) == 2 and os.getpid() not in workers and set(values(loader)) == workers


@pytest.mark.parametrize("settings", [{}, {"prefetch": 0}, {"prefetch": 7}, {"thread_pool": True}])
def test_several_iterators_can_be_alive_at_once(settings):
    loader = loader_of(int, 41, **settings)
    abandoned = iter(loader)
    next(abandoned)
    for batches in zip(*zip(loader, loader, loader)):
        assert values(batches) == list(range(41))
    assert values(abandoned) == list(range(2, 41))


def test_threads_can_share_a_loader():
    loader, epochs = loader_of(int, 60), []
    threads = [threading.Thread(target=lambda: epochs.append(values(loader))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert epochs == [list(range(60))] * 3


def test_kept_batches_of_any_size_and_structure_stay_intact():
    def batchify(samples):
        (size,) = samples
        return {"array": nd.full(1 + size**3, size), "rest": (np.arange(size), "text", nd.ones(2)[1:1])}

    for size, batch in enumerate(list(loader_of(int, 40, 1, batchify_fn=batchify))):
        assert batch["array"].asnumpy().tolist() == [size] * (1 + size**3)
        counted, text, empty = batch["rest"]
        assert (counted.tolist(), text, empty.shape) == (list(range(size)), "text", (0,))


def test_sparse_batches_come_back_sparse():
    loader = loader_of(lambda index: np.eye(8)[index], batchify_fn=lambda rows: nd.array(rows).tostype("csr"))
    assert {batch.stype for batch in loader} == {"csr"} and values(loader) == np.eye(8).tolist()


def test_batches_from_workers_go_straight_into_a_network():
    net = mx.gluon.nn.Dense(1, use_bias=False)
    net.initialize(mx.init.One())
    for hybridize in (False, True):
        net.hybridize(hybridize)
        assert values(map(net, loader_of(np.float32, 4))) == [[0], [1], [2], [3]]


def test_random_numbers_follow_the_seed_and_not_the_number_of_workers():
    def draws(seed, num_workers):
        mx.random.seed(seed)
        loader = loader_of(
            lambda _: [np.random.rand(), random.random(), nd.random.uniform().asscalar()],
            num_workers=num_workers,
        )
        return values(loader) + values(loader)

    first = draws(1, 1)
    assert len(np.unique(first)) == 48 and first == draws(1, 2) != draws(2, 2)


class NeedsTwo(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@pytest.mark.parametrize(
    "error,kind,text",
    [
        (KeyError("absent"), KeyError, "absent"),
        (NeedsTwo("this", "that"), RuntimeError, "NeedsTwo: this and that"),
        (StopIteration(), RuntimeError, "StopIteration"),
        (SystemExit(0), RuntimeError, "SystemExit"),
    ],
)
def test_an_error_in_a_worker_is_raised_at_its_batch(error, kind, text):
    def read(index):
        if index == 2:
            raise error
        return index

    loader = loader_of(read)
    for _ in range(2):
        batches = iter(loader)
        assert values([next(batches)]) == [0, 1]
        with pytest.raises(kind, match=text):
            next(batches)


def test_a_batch_that_cannot_be_sent_is_an_error():
    with pytest.raises(TypeError, match="pickle"):
        list(loader_of(int, batchify_fn=lambda samples: threading.Lock()))


@pytest.mark.parametrize("die", [lambda: os._exit(0), lambda: os.kill(os.getpid(), signal.SIGKILL)])
def test_a_dead_worker_is_reported_and_replaced(tmp_path, die):
    def read(index):
        if index == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            die()
        return index

    loader = loader_of(read)
    with pytest.raises(RuntimeError, match="died with exit code"):
        list(loader)
    assert values(loader) == list(range(8))


def test_a_timeout_ends_the_stuck_workers():
    before = set(multiprocessing.active_children())
    loader = loader_of(lambda _: time.sleep(600), timeout=0.2)
    with pytest.raises(multiprocessing.TimeoutError, match="timeout=0.2"):
        list(loader)
    assert set(multiprocessing.active_children()) <= before


def test_threads_time_out_too():
    release = threading.Event()
    with pytest.raises(multiprocessing.TimeoutError):
        list(loader_of(lambda _: release.wait(), timeout=0.1, thread_pool=True))
    release.set()


@pytest.mark.parametrize("auto_reload", [False, True])
def test_workers_end_with_their_loader_without_the_collector(auto_reload):
    before = set(multiprocessing.active_children())
    gc.disable()
    try:
        loader = loader_of(int, auto_reload=auto_reload)
        list(loader)
        next(iter(loader))
        del loader
        assert set(multiprocessing.active_children()) <= before
    finally:
        gc.enable()


def test_ragged_samples_ask_for_a_batchify_fn():
    with pytest.raises(ValueError, match="batchify_fn"):
        list(loader_of(np.ones, num_workers=0))


def pickled_sum(indices, batchify_fn, dataset):
    return pickle.dumps(batchify_fn([sum(indices)]))


def test_libraries_can_run_the_iterator_on_their_own_pool():
    module = data.dataloader
    with multiprocessing.Pool(1) as pool:
        batches = module._MultiWorkerIter(
            pool, module.default_mp_batchify_fn, [[1, 2], [3, 4]], worker_fn=pickled_sum, prefetch=1
        )
        assert len(batches) == 2 and values(module._as_in_context(list(batches), mx.cpu())) == [3, 7]


PROGRAM = """
import multiprocessing

import mxnet as mx
import torch


def heavy(row):
    square = mx.nd.ones((400, 400))
    return row + mx.nd.dot(square, square.softmax()).mean().round()


if __name__ == "__main__":
    multiprocessing.set_start_method("{method}")
    torch.set_num_threads(2)
    heavy(0)
    dataset = mx.gluon.data.ArrayDataset(mx.nd.arange(4).reshape(4, 1)).transform(heavy)
    loader = mx.gluon.data.DataLoader(dataset, 2, num_workers=2)
    print([batch.sum().asscalar().item() for _ in range(2) for batch in loader])
    if "{method}" == "fork":
        with multiprocessing.Pool(1) as pool:
            assert pool.apply(heavy, [1]).asscalar() == 2
    unfinished = iter(loader)
    next(unfinished)
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_compute_after_the_parent_has_used_threads(tmp_path, method):
    assert run_program(tmp_path, PROGRAM.format(method=method)) == "[3.0, 7.0, 3.0, 7.0]\n"
