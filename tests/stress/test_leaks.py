import contextlib
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch

import mxops
import mxops.gluon_compat as mx

from ranks import Ranks, given, hooked, random_gradients
from workloads import assert_flat, every_operator

pytestmark = pytest.mark.slow


def in_a_fresh_process(function, *args):
    """The heap that other tests leave has holes, and the system fills them in its own time."""
    with contextlib.closing(Ranks(1)) as ranks:
        ranks.run(function, *args)


def operator_calls():
    torch.set_num_threads(2)

    def refused():
        with pytest.raises(IndexError):
            mxops.topk(torch.ones(2), 1, 5)

    def accelerated():
        with mxops.accelerate():
            torch.dropout(torch.ones(9), 0.5, True)

    calls = itertools.cycle([*every_operator().values()] * 20 + [refused, accelerated])
    assert_flat(lambda: next(calls)(), 100_000)


def test_operators():
    in_a_fresh_process(operator_calls)


def gluon_steps(hybridize):
    net, nn = mx.gluon.nn.HybridSequential(), mx.gluon.nn
    net.add(nn.Dense(32, "relu"), nn.BatchNorm(), nn.Dropout(0.2), nn.Dense(4))
    net.initialize()
    net.hybridize(hybridize)
    trainer, loss = mx.gluon.Trainer(net.collect_params(), "adam"), mx.gluon.loss.SoftmaxCrossEntropyLoss()
    accuracy, total = mx.metric.Accuracy(), mx.nd.zeros(1)

    def step():
        nonlocal total
        labels = mx.nd.arange(64) % 4
        with mx.autograd.record():
            out = net(mx.nd.random.normal(shape=(64, 50)))
            losses = loss(out, labels)
        losses.backward()
        trainer.step(64)
        accuracy.update(labels, out)
        total = total + losses.sum()

    assert_flat(step, 2000)


@pytest.mark.parametrize("hybridize", [False, True])
def test_gluon_steps(hybridize):
    in_a_fresh_process(gluon_steps, hybridize)


def ddp_steps():
    model, _ = hooked(module := given())
    gradients = random_gradients(module, 0)
    return tuple(assert_flat(lambda: model(gradients).backward(), 1000))


def test_ddp_steps():
    ranks = Ranks(2)
    print(ranks.run(ddp_steps))
    ranks.close()


def loader_epochs():
    multiprocessing.set_start_method("fork", force=True)  # this process came from a fork server
    data = mx.gluon.data.ArrayDataset(np.ones((64, 500), "float32"), np.arange(64)).transform_first(
        lambda x: x + 1
    )
    loader, lengths = mx.gluon.data.DataLoader(data, 8, shuffle=True, num_workers=2), itertools.cycle([3, 9])

    def epoch():
        assert all(x.shape == (8, 500) for x, _ in itertools.islice(loader, next(lengths)))

    assert_flat(epoch, 100)


def test_loader_epochs_that_are_finished_or_left():
    in_a_fresh_process(loader_epochs)


@pytest.mark.parametrize("ctrl_c", [True, False], ids=["ctrl-c", "kill"])
def test_no_worker_outlives_the_program(ctrl_c):
    code = """if True:
        import multiprocessing, signal, time, mxops.gluon_compat as mx
        signal.signal(signal.SIGINT, signal.default_int_handler)
        data = mx.gluon.data.SimpleDataset(range(1000)).transform(lambda x: time.sleep(0.1) or x)
        for _ in mx.gluon.data.DataLoader(data, 4, num_workers=2):
            print(*(worker.pid for worker in multiprocessing.active_children()), flush=True)
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as program:
        workers = [int(pid) for pid in program.stdout.readline().split()]
        assert len(workers) == 2
        for pid in [program.pid, *workers * ctrl_c]:  # a terminal interrupts all of them
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGINT if ctrl_c else signal.SIGKILL)
        program.communicate(timeout=40)  # the workers hold the pipe too, so it closes when the last is gone
        assert program.returncode == -(signal.SIGINT if ctrl_c else signal.SIGKILL)
