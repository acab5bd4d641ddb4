"""Checks that real MXNet 1.9.1 reads every kind of file that mxops writes:

    PYTHONPATH=tests/gluon_compat python tools/read_back.py PATH_TO_A_PYTHON_WITH_MXNET

Each kind has a writer and a reader. mxops writes, then both read, and their answers are compared.
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings

import numpy as np

from cases.modules import contexts, language_model, params, ready, sentences, train
from differential import Random, compare, summary

DTYPES = ["float16", "float32", "float64", "uint8", "int8", "int32", "int64", "bool"]
OPTIMIZERS = "adadelta adagrad adam adamax dcasgd ftml ftrl lamb lars nadam nag rmsprop sgd signum".split()  # noqa: SIM905
MOMENTUM = {"momentum": 0.9, "learning_rate": 0.1}


def dense(mx, random, stem):
    def write():
        arrays = {dtype: mx.nd.array(random.uniform(0, 9, (2, 3)), dtype=dtype) for dtype in DTYPES}
        for kind, content in (("dict", arrays), ("list", list(arrays.values())), ("empty", [])):
            mx.nd.save(f"{stem}.{kind}", content)

    return write, lambda: [mx.nd.load(f"{stem}.{kind}") for kind in ("dict", "list", "empty")]


def sparse(mx, random, stem):
    def write():
        values = mx.nd.array(random.randn(5, 3) * (random.rand(5, 1) < 0.6))
        mx.nd.save(
            stem, [(values * scale).tostype(stype) for stype in ("csr", "row_sparse") for scale in (1, 0)]
        )

    return write, lambda: mx.nd.load(stem)


def block(mx, prefix=None):
    nn = mx.gluon.nn
    net = nn.HybridSequential(prefix)
    with net.name_scope():
        net.add(nn.Conv1D(3, 2), nn.BatchNorm(), nn.PReLU(), nn.MaxPool1D(), nn.Dropout(0.5))
        net.add(mx.gluon.rnn.LSTM(2, 2, "NTC", bidirectional=True), nn.LayerNorm(), nn.Dense(2))
    return net


def block_files(mx, random, stem):
    x = mx.nd.array(random.randn(2, 2, 5))

    def write():
        net = block(mx, "net_")
        net.initialize(mx.init.Normal(0.5))
        net.hybridize()
        net(x)
        net.save_parameters(f"{stem}.params")
        net.collect_params().save(f"{stem}.full")
        net.export(stem)

    def read():
        by_structure, by_name = block(mx), block(mx, "net_")
        by_structure.load_parameters(f"{stem}.params")
        by_name.collect_params().load(f"{stem}.full")
        imported = mx.gluon.SymbolBlock.imports(f"{stem}-symbol.json", ["data"], f"{stem}-0000.params")
        module = mx.mod.Module.load(stem, 0, label_names=None)
        module.bind([("data", x.shape)], for_training=False)
        return by_structure(x), by_name(x), imported(x), module.predict(x)

    return write, read


def trainer_states(mx, random, stem, optimizer, devices=1):
    x = mx.nd.array(random.randn(4, 3))

    def start(**settings):
        net = mx.gluon.nn.Dense(2, in_units=3, prefix="dense_")
        net.initialize(mx.init.Normal(1), contexts(mx, devices))
        return net, mx.gluon.Trainer(net.collect_params(), optimizer, settings)

    def step(net, trainer):
        with mx.autograd.record():
            losses = [
                net(part).square().sum() for part in mx.gluon.utils.split_and_load(x, contexts(mx, devices))
            ]
        mx.autograd.backward(losses)
        trainer.step(4)

    def write():
        settings = {"momentum": 0.9} if optimizer in ("sgd", "nag", "lars") else {}
        net, trainer = start(lr_scheduler=mx.lr_scheduler.FactorScheduler(1, 0.5), **settings)
        for _ in range(2):
            step(net, trainer)
        net.save_parameters(f"{stem}.params")
        trainer.save_states(f"{stem}.states")

    def read():
        net, trainer = start()
        net.load_parameters(f"{stem}.params")
        trainer.load_states(f"{stem}.states")
        step(net, trainer)
        return net.weight.data(mx.cpu()), net.bias.data(mx.cpu())

    return write, read


def module_checkpoint(mx, random, stem, devices):
    def write():
        module = ready(mx, random, "conv", devices)
        module.init_optimizer(optimizer_params=MOMENTUM)
        train(mx, random, module)
        module.save_checkpoint(stem, 1, save_optimizer_states=True)

    def read():
        module = mx.mod.Module.load(stem, 1, load_optimizer_states=True, context=contexts(mx, devices))
        module.bind([("data", (4, 4))], [("softmax_label", (4,))])
        module.init_optimizer(optimizer_params=MOMENTUM)
        return train(mx, random, module)

    return write, read


def bucket_checkpoint(mx, random, stem):
    data, generate = sentences(mx, random), language_model(mx, mx.rnn.LSTMCell(2))

    def write():
        module = mx.mod.BucketingModule(generate, data.default_bucket_key)
        module.fit(data, eval_metric=mx.metric.Perplexity(0), num_epoch=1)
        module.save_checkpoint(stem, 1)

    def read():
        with mx.name.NameManager():
            module = mx.mod.BucketingModule.load(stem, 1, generate, data.default_bucket_key)
        module.bind(data.provide_data, data.provide_label, for_training=False)
        graph = mx.sym.load(f"{stem}-{data.default_bucket_key}-symbol.json")
        return params(mx, module), graph.infer_shape(**dict(data.provide_data + data.provide_label))

    return write, read


def records(mx, random, stem):
    magic = (0xCED7230A).to_bytes(4, "little")
    contents = {7: (1.5, b"abc"), 2: ([1, 2, 3], b""), 5: (0, magic + b"1234" + magic)}

    def write():
        file = mx.recordio.MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "w")
        for key, (label, payload) in contents.items():
            file.write_idx(key, mx.recordio.pack(mx.recordio.IRHeader(0, label, key, 0), payload))
        file.close()

    def read():
        file = mx.recordio.MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "r")
        unpacked = [mx.recordio.unpack(file.read_idx(key)) for key in sorted(file.keys)]
        in_order = iter(mx.recordio.MXRecordIO(f"{stem}.rec", "r").read, None)
        return [(list(header), payload.hex()) for header, payload in unpacked], [
            raw.hex() for raw in in_order
        ]

    return write, read


def images(mx, random, stem):
    def write():
        file = mx.recordio.MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "w")
        for key, kind in enumerate([".png", ".jpg"]):
            image = random.randint(0, 256, (8, 8, 3) if kind == ".png" else 3) + np.zeros((8, 8, 3))
            header = mx.recordio.IRHeader(0, key, key, 0)
            file.write_idx(key, mx.recordio.pack_img(header, image.astype("uint8"), 9, kind))
        file.close()

    def read():
        batch = next(mx.io.ImageRecordIter(path_imgrec=f"{stem}.rec", data_shape=(3, 8, 8), batch_size=2))
        samples = list(mx.gluon.data.vision.ImageRecordDataset(f"{stem}.rec"))
        return samples, batch.data[0].asnumpy(), batch.label[0].asnumpy()

    return write, read


KINDS = [
    *((kind,) for kind in (dense, sparse, block_files, bucket_checkpoint, records, images)),
    *((trainer_states, optimizer) for optimizer in OPTIMIZERS),
    (trainer_states, "adam", 2),
    (module_checkpoint, 1),
    (module_checkpoint, 2),
]


def halves(mx, folder, which):
    """By name, the writers (0) or the readers (1)."""
    for kind, *arguments in KINDS:
        name = "-".join(map(str, [kind.__name__, *arguments]))
        yield name, kind(mx, Random(name), f"{folder}/{name}", *arguments)[which]


def read_with_mxnet(folder):
    import mxnet as mx

    assert mx.__version__ == "1.9.1" and not hasattr(mx, "install"), "this is not real MXNet 1.9.1"
    answers = {}
    for name, read in halves(mx, folder, 1):
        try:
            answers[name] = summary(mx, read())
        except Exception as error:
            answers[name] = repr(error)
    with open(f"{folder}/answers.json", "w") as file:
        json.dump(answers, file)
    os._exit(0)  # MXNet can hang at exit after an operator has failed


def check(python):
    import mxops.gluon_compat as mx

    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for _, write in halves(mx, folder, 0):
            write()
        settings = {"OMP_NUM_THREADS": "1", "MXNET_ENGINE_TYPE": "NaiveEngine"}
        subprocess.run([python, __file__, "--read", folder], env=settings | os.environ, check=True)
        with open(f"{folder}/answers.json") as file:
            answers = json.load(file)
        for name, read in halves(mx, folder, 1):
            try:
                compare(summary(mx, read()), answers[name], looseness=5)
                print(f"ok     {name}")
            except AssertionError as error:
                failures += 1
                print(f"FAILED {name}: {answers[name] if isinstance(answers[name], str) else error}")
    return failures


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["--read"]:
        read_with_mxnet(sys.argv[2])
    sys.exit(check(sys.argv[1]) > 0 if len(sys.argv) == 2 else __doc__)
