"""Times typical Gluon work here and on real MXNet, in turn. Prints the table in docs/performance.md.

    python -m mxops.gluon_compat benchmarks/gluon_speed.py --mxnet .venv/mxnet/bin/python

`make compare-libraries` sets up that Python. Without --mxnet, this is an ordinary MXNet program that prints
its own milliseconds a step as JSON.
"""

import argparse
import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import mxnet as mx
import numpy as np
import scipy.sparse
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn, rnn

Step = Callable[[], Any]
rs = np.random.RandomState(0)


def sequential(*blocks: Any) -> Any:
    net = nn.HybridSequential()
    net.add(*blocks)
    return net


def training(net: Any, data: Any, label: Any, optimizer: str = "sgd") -> Step:
    net.initialize(mx.init.Xavier())
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 0.001})
    loss_fn = gluon.loss.SoftmaxCrossEntropyLoss()
    data, label = nd.array(data), nd.array(label)

    def step() -> None:
        with autograd.record():
            loss = loss_fn(net(data), label)
        loss.backward()
        trainer.step(data.shape[0])

    return step


def small_mlp() -> Step:
    net = sequential(*[nn.Dense(32, activation="relu") for _ in range(6)], nn.Dense(10))
    return training(net, rs.randn(16, 32), rs.randint(10, size=16))


def dropout_mlp() -> Step:
    hidden = [block for _ in range(2) for block in (nn.Dense(512, activation="relu"), nn.Dropout(0.5))]
    return training(sequential(*hidden, nn.Dense(10)), rs.randn(256, 784), rs.randint(10, size=256), "adam")


def convnet() -> Step:
    stages = [
        block
        for channels in (32, 64, 128)
        for block in (
            nn.Conv2D(channels, 3, padding=1),
            nn.BatchNorm(),
            nn.Activation("relu"),
            nn.MaxPool2D(),
        )
    ]
    return training(sequential(*stages, nn.Dense(10)), rs.randn(32, 3, 32, 32), rs.randint(10, size=32))


def lstm() -> Step:
    net = sequential(
        nn.Embedding(5000, 128), rnn.LSTM(128, layout="NTC"), nn.Dropout(0.2), nn.Dense(5000, flatten=False)
    )
    return training(net, rs.randint(5000, size=(16, 35)), rs.randint(5000, size=(16, 35)))


class Attention(nn.HybridBlock):
    def __init__(self, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.project = nn.Dense(3 * width, flatten=False)
            self.drop = nn.Dropout(0.1)
            self.norm = nn.LayerNorm()

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        query, key, value = F.split(self.project(x), 3, axis=2)
        weights = self.drop(F.softmax(F.batch_dot(query, key, transpose_b=True) * 0.125))
        return self.norm(x + F.batch_dot(weights, value))


def attention() -> Step:
    net = sequential(Attention(64), Attention(64), nn.Dense(10))
    return training(net, rs.randn(32, 128, 64), rs.randint(10, size=32), "adam")


def sparse_linear() -> Step:
    rows, columns, per_row = 2048, 500_000, 40
    entries = (np.repeat(np.arange(rows), per_row), rs.randint(columns, size=rows * per_row))
    matrix = scipy.sparse.csr_matrix((np.ones(rows * per_row, "float32"), entries), (rows, columns))
    data, label = nd.sparse.csr_matrix(matrix), nd.array(rs.randint(2, size=rows))
    weight = gluon.Parameter("weight", shape=(columns, 2), grad_stype="row_sparse")
    weight.initialize()
    trainer = gluon.Trainer([weight], "adam")
    loss_fn = gluon.loss.SoftmaxCrossEntropyLoss()

    def step() -> None:
        with autograd.record():
            loss = loss_fn(nd.sparse.dot(data, weight.data()), label)
        loss.backward()
        trainer.step(rows)

    return step


def imperative_calls() -> Step:
    x, row = nd.array(rs.randn(8, 16)), nd.array(rs.randn(1, 16))

    def step() -> None:
        for _ in range(20):
            nd.relu(nd.broadcast_mul(x, row) + 1).reshape((4, -1))[1].sum()

    return step


def loader_epoch() -> Step:
    dataset = gluon.data.ArrayDataset(rs.rand(1024, 3, 32, 32).astype("float32"), rs.randint(10, size=1024))
    loader = gluon.data.DataLoader(dataset, batch_size=64, shuffle=True, num_workers=2)
    return lambda: [batch.wait_to_read() for batch, _ in loader]


def image_records(count: int, height: int, width: int, **options: Any) -> Step:
    """An epoch of JPEG files that have about as much detail as photographs."""
    from PIL import Image

    folder = tempfile.TemporaryDirectory()
    writer = mx.recordio.MXRecordIO(f"{folder.name}/images.rec", "w")
    for index in range(count):
        coarse = Image.fromarray(rs.randint(256, size=(height // 8, width // 8, 3), dtype="uint8"))
        coarse.resize((width, height), Image.Resampling.BICUBIC).save(
            file := io.BytesIO(), "JPEG", quality=90
        )
        writer.write(mx.recordio.pack((0, index % 10, index, 0), file.getvalue()))
    writer.close()
    options |= {"shuffle": True, "rand_mirror": True, "mean_r": 120, "std_r": 60, "preprocess_threads": 2}
    reader = mx.io.ImageRecordIter(
        path_imgrec=f"{folder.name}/images.rec", batch_size=64, verbose=False, **options
    )

    def step(folder: Any = folder) -> None:
        reader.reset()
        for batch in reader:
            batch.data[0].wait_to_read()

    return step


def small_image_records() -> Step:
    return image_records(4096, 32, 32, data_shape=(3, 32, 32), pad=4, rand_crop=True)


def large_image_records() -> Step:
    return image_records(512, 375, 500, data_shape=(3, 224, 224), resize=256, rand_crop=True)


def detector_inference() -> Step:
    """One picture through a narrow, deep network with heads at several scales, as in LFFD."""

    def layer(x: Any, filters: int, size: int = 3, stride: int = 1) -> Any:
        pad = (int(size == 3 and stride == 1),) * 2
        return mx.sym.Convolution(
            x, kernel=(size, size), stride=(stride, stride), pad=pad, num_filter=filters
        )

    x, heads = layer((mx.sym.var("data") - 127.5) / 127.5, 32, stride=2).relu(), []
    for filters in 64, 64, 64, 128:
        x = layer(x, filters, stride=2)
        for _ in range(2):
            x = x + layer(mx.sym.Activation(layer(mx.sym.Activation(x, "relu"), filters), "relu"), filters)
        x = mx.sym.Activation(x, "relu")
        shared = mx.sym.Activation(layer(x, 128, 1), "relu")
        scores, boxes = (layer(mx.sym.Activation(layer(shared, 128, 1), "relu"), n, 1) for n in (2, 4))
        heads += [mx.sym.softmax(scores, axis=1).slice_axis(axis=1, begin=0, end=1), boxes]
    module, batch = (
        mx.mod.Module(mx.sym.Group(heads), label_names=None),
        [nd.array(rs.rand(1, 3, 480, 640) * 255)],
    )
    module.bind([("data", batch[0].shape)], for_training=False)
    module.init_params(mx.init.Xavier())
    return lambda: module.forward(mx.io.DataBatch(batch), is_train=False)


def milliseconds(step: Step) -> float:
    best = float("inf")
    for _ in range(6):  # the first round also warms up
        count, start = 0, time.perf_counter()
        while time.perf_counter() - start < 0.25:
            step()
            nd.waitall()
            count += 1
        best = min(best, (time.perf_counter() - start) / count)
    return round(best * 1e3, 3)


def compare(mxnet_python: str, rounds: int, only: list[str]) -> None:
    # -I keeps the launcher's stand-in for mxnet out of the other Python.
    commands = [[mxnet_python, "-I", __file__, *only], [sys.executable, __file__, *only]]
    runs = [
        [json.loads(subprocess.check_output(command).splitlines()[-1]) for command in commands]
        for _ in range(rounds)
    ]
    theirs, ours = ({name: min(run[side][name] for run in runs) for name in runs[0][0]} for side in range(2))
    print("| Workload | MXNet | mxops | Speed-up |\n|---|--:|--:|--:|")
    gains = {name: theirs[name] / ours[name] for name in ours}
    for name in ours:
        print(f"| {name.replace('_', ' ')} | {theirs[name]:.3g} | {ours[name]:.3g} | {gains[name]:.2f}x |")
    print(f"| geometric mean | | | {statistics.geometric_mean(gains.values()):.2f}x |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mxnet", metavar="PYTHON", help="of an environment with real MXNet")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("only", nargs="*", metavar="WORKLOAD", help="such as small_mlp (default: all)")
    options = parser.parse_args()
    if options.mxnet:
        compare(options.mxnet, options.rounds, options.only)
    else:
        work = [
            small_mlp,
            dropout_mlp,
            convnet,
            lstm,
            attention,
            sparse_linear,
            imperative_calls,
            loader_epoch,
            small_image_records,
            large_image_records,
            detector_inference,
        ]
        print(
            json.dumps(
                {
                    make.__name__: milliseconds(make())
                    for make in work
                    if make.__name__ in (options.only or [make.__name__])
                }
            )
        )
