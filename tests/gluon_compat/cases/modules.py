"""Modules, their callbacks and their checkpoints."""

import contextlib
import io
import logging
import os
import re
import tempfile

from differential import Cases, summary

cases = Cases()


def network(mx, kind="dense"):
    sym, x = mx.sym, mx.sym.var("data")
    if kind == "conv":
        x = sym.Convolution(
            x.reshape((0, 1, 2, 2)), kernel=(2, 2), pad=(1, 1), num_filter=2, no_bias=True, name="c"
        )
        x = sym.BatchNorm(x, fix_gamma=False, name="bn")
    else:
        x = sym.FullyConnected(x, sym.var("a_weight", lr_mult=0.5), num_hidden=3, name="a")
    return sym.SoftmaxOutput(sym.FullyConnected(x.tanh(), num_hidden=3, name="b"), name="softmax")


def seeded(mx, random):
    class Seeded(mx.init.Initializer):
        def _init_weight(self, name, array):
            array[:] = random.uniform(-1, 1, array.shape)

    return Seeded()


def batches(mx, random, count=10, size=4):
    return mx.io.NDArrayIter(random.randn(count, 4), random.randint(0, 3, count), size)


def batch(mx, random, size=4, labelled=True):
    label = [mx.nd.array(random.randint(0, 3, size))] if labelled else None
    return mx.io.DataBatch([mx.nd.array(random.randn(size, 4))], label)


def contexts(mx, count):
    return [mx.cpu(at) for at in range(count)]


def ready(mx, random, kind="dense", devices=1, binding=None, **settings):
    module = mx.mod.Module(network(mx, kind), context=contexts(mx, devices), **settings)
    module.bind([("data", (4, 4))], [("softmax_label", (4,))], **binding or {})
    module.init_params(seeded(mx, random))
    return module


def params(mx, module):
    return summary(mx, [dict(sorted(table.items())) for table in module.get_params()])


def train(mx, random, module, sizes=(4, 4)):
    for size in sizes:
        module.forward_backward(batch(mx, random, size))
        module.update()
    return params(mx, module)


@contextlib.contextmanager
def logged():
    """The lines, without times and speeds, and with shorter numbers."""
    lines, root = [], logging.getLogger()
    handler, level = logging.Handler(), root.level
    handler.emit = lambda record: lines.append(
        re.sub(r"(\.\d{3})\d+", r"\1", re.sub(r'(cost=|Speed: )[\d.]+|"\S*/', "", record.getMessage()))
    )
    root.addHandler(handler)
    root.setLevel(logging.INFO)
    try:
        yield lines
    finally:
        root.removeHandler(handler)
        root.setLevel(level)


@cases.each(
    {"optimizer": "sgd", "momentum": 0.9},
    {"optimizer": "adam"},
    {"optimizer": "rmsprop"},
    {"optimizer": "nag", "momentum": 0.5, "clip_gradient": 0.1},
    {"optimizer": "adagrad", "rescale_grad": 1.0},
    kind=["dense", "conv"],
    devices=[1, 2],
    looseness=5,  # six steps compound the rounding
)
def Module__fit(mx, random, optimizer, kind, devices, **settings):
    module = mx.mod.Module(network(mx, kind), context=contexts(mx, devices))
    settings |= {"learning_rate": 0.1, "wd": 0.1, "lr_scheduler": mx.lr_scheduler.FactorScheduler(2, 0.5)}
    data = batches(mx, random)
    module.fit(
        data, optimizer=optimizer, optimizer_params=settings, initializer=seeded(mx, random), num_epoch=2
    )
    return params(mx, module), module.score(data, ["acc", "ce"]), module.predict(data)


@cases.each(
    kvstore=[None, "local", "device", "object"], devices=[1, 3], optimizer=["adam", "object"], looseness=3
)
def Module__kvstore(mx, random, kvstore, devices, optimizer):
    module = ready(mx, random, devices=devices, work_load_list=[2, 1, 1][:devices])
    module.init_optimizer(
        mx.kv.create("local") if kvstore == "object" else kvstore,
        mx.optimizer.SGD(momentum=0.5, learning_rate=0.1, wd=0.1) if optimizer == "object" else optimizer,
    )
    names = sorted(module._optimizer.idx2name.items())
    return train(mx, random, module), names, bool(module._update_on_kvstore), module._optimizer.num_update


@cases.each()
def Module__compression(mx, random):
    module = ready(mx, random, devices=2, compression_params={"type": "2bit", "threshold": 0.3})
    module.init_optimizer("device")
    return train(mx, random, module)


@cases.each(
    grad_req=["write", "add", {"a_bias": "add", "b_bias": "null"}, ["write"] * 5 + ["null"]], devices=[1, 2]
)
def Module__gradients(mx, random, grad_req, devices):
    binding = {"inputs_need_grad": True, "grad_req": grad_req}
    module = ready(mx, random, "dense", devices, binding, fixed_param_names=["a_bias"])
    module.init_optimizer()
    module.forward_backward(batch(mx, random))
    after = train(mx, random, module, [4])
    return after, module.get_input_grads(), module.get_input_grads(False), module.get_outputs(False)


@cases.each(devices=[1, 2], kind=["dense", "conv"], looseness=3)
def Module__changing_batches(mx, random, devices, kind):
    module = ready(mx, random, kind, devices)
    module.init_optimizer()
    answers = [train(mx, random, module, [4, 6, 2, 6, 4, 5]), repr(module.data_shapes), module.output_shapes]
    module.reshape([("data", (8, 4))], [("softmax_label", (8,))])
    module.forward(batch(mx, random, 8, labelled=False), is_train=False)
    return answers, module.get_outputs(), repr(module.label_shapes)


@cases.each(devices=[1, 2])
def Module__head_gradients(mx, random, devices):
    hidden = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="a")
    module = mx.mod.Module(
        mx.sym.Group([hidden, hidden.exp()]), label_names=None, context=contexts(mx, devices)
    )
    module.bind([("data", (4, 4))])
    module.init_params(seeded(mx, random))
    module.init_optimizer()
    module.forward(batch(mx, random, labelled=False))
    module.backward([mx.nd.array(random.randn(4, 2)) for _ in range(2)])
    module.update()
    return params(mx, module), module.predict(mx.io.NDArrayIter(random.randn(6, 4), None, 4))


@cases.each()
def Module__time_major(mx, random):
    with mx.name.NameManager(), mx.AttrScope(__layout__="TN"):
        doubled = mx.sym.var("data") * 2
    module = mx.mod.Module(doubled, label_names=[], context=contexts(mx, 2))
    module.bind([mx.io.DataDesc("data", (3, 4), layout="TN")], for_training=False)
    module.init_params()
    module.forward(mx.io.DataBatch([mx.nd.array(random.randn(3, 4))]))
    return module.get_outputs(), module.get_outputs(False), module.output_shapes


@cases.each()
def Module__pre_sliced(mx, random):
    module, metric = ready(mx, random, devices=2), mx.metric.create("ce")
    parts = [batch(mx, random, 2) for _ in range(2)]
    module.forward(parts)
    module.update_metric(metric, [part.label for part in parts], pre_sliced=True)
    return module.get_outputs(), metric.get()


@cases.each(devices=[1, 2])
def Module__states(mx, random, devices):
    total = mx.sym.var("data") + mx.sym.var("state")
    module = mx.mod.Module(total, label_names=None, state_names=["state"], context=contexts(mx, devices))
    module.bind([("data", (4, 4))])
    module.init_params()
    module.set_states(value=1)
    module.forward(batch(mx, random, labelled=False))
    module.set_states(module.get_outputs(False))
    module.forward(batch(mx, random, labelled=False))
    return module.get_outputs(), module.get_states(False)


@cases.each()
def Module__shared(mx, random):
    first = ready(mx, random, "conv")
    first.init_optimizer(optimizer_params={"momentum": 0.9, "learning_rate": 0.1})
    second = mx.mod.Module(network(mx, "conv"))
    second.bind([("data", (2, 4))], [("softmax_label", (2,))], shared_module=first)
    return train(mx, random, second, [2]), train(mx, random, first), params(mx, second)


@cases.each({}, {"merge_batches": False}, {"always_output_list": True}, {"num_batch": 1}, {"num_batch": 0})
def Module__predict(mx, random, **settings):
    return ready(mx, random, "conv").predict(batches(mx, random), **settings)


@cases.each(for_training=[False, True])
def Module__predict_array(mx, random, for_training):
    return ready(mx, random, "conv", binding={"for_training": for_training}).predict(random.randn(4, 4))


@cases.each()
def Module__iter_predict(mx, random):
    steps = ready(mx, random).iter_predict(batches(mx, random))
    return [summary(mx, [outputs, number, batch.pad]) for outputs, number, batch in steps]


@cases.each(
    change=["drop", "extra", "shape", "dtype"], allow_missing=[False, True], allow_extra=[False, True]
)
def Module__set_params(mx, random, change, allow_missing, allow_extra):
    module = ready(mx, random)
    given = {name: array + 1 for name, array in module.get_params()[0].items()}
    bias = given.pop("b_bias")
    given |= {
        "drop": {},
        "extra": {"b_bias": bias, "other": bias},
        "shape": {"b_bias": bias[:2]},
        "dtype": {"b_bias": bias.astype("float64")},
    }[change]
    module.set_params(given, {}, allow_missing, allow_extra=allow_extra)
    return params(mx, module)


@cases.each(force_init=[False, True])
def Module__init_params(mx, random, force_init):
    module = ready(mx, random, "conv")
    module.init_params(mx.init.Constant(2), {"b_bias": mx.nd.ones(3)}, None, True, force_init)
    return params(mx, module)


@cases.each(devices=[1, 2], looseness=3)
def Module__checkpoint(mx, random, devices):
    module, settings = ready(mx, random, "conv", devices), {"momentum": 0.9, "learning_rate": 0.1}
    module.init_optimizer(optimizer_params=settings)
    train(mx, random, module)
    with tempfile.TemporaryDirectory() as folder:
        module.save_checkpoint(f"{folder}/m", 3, True)
        loaded = mx.mod.Module.load(f"{folder}/m", 3, True, context=contexts(mx, devices))
        loaded.bind(module.data_shapes, module.label_shapes)
        loaded.init_optimizer(optimizer_params=settings)
        resumed = train(mx, random, loaded)
        loaded.load_params(f"{folder}/m-0003.params")
        return sorted(os.listdir(folder)), resumed, params(mx, loaded)


@cases.each(stype=["default", "row_sparse"], devices=[1, 2])
def Module__sparse(mx, random, stype, devices):
    weight = mx.sym.var("weight", stype=stype, shape=(6, 2))
    scores = mx.sym.sparse.dot(mx.sym.var("data", stype="csr"), weight)
    module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"), context=contexts(mx, devices))
    module.bind([("data", (4, 6))], [("softmax_label", (4,))])
    module.init_params(arg_params={"weight": mx.nd.array(random.randn(6, 2)).tostype(stype)})
    module.init_optimizer(mx.kv.create("local") if stype == "row_sparse" else None, "adam")
    outputs = []
    for _ in range(3):
        data = mx.nd.array(random.randn(4, 6) * (random.rand(4, 6) < 0.3)).tostype("csr")
        one = mx.io.DataBatch([data], [mx.nd.array(random.randint(0, 2, 4))])
        module.prepare(one, lambda one: {"weight": one.data[0].indices})
        module.forward_backward(one)
        module.update()
        outputs.append(summary(mx, module.get_outputs()))
    return outputs, params(mx, module)


@cases.each()
def Module__sparse_embedding(mx, random):
    rows = mx.sym.Embedding(mx.sym.var("data"), input_dim=6, output_dim=3, sparse_grad=True, name="e")
    module = mx.mod.Module(mx.sym.SoftmaxOutput(rows, name="softmax"))
    data = mx.io.NDArrayIter(random.randint(0, 5, 6), random.randint(0, 3, 6), 2)
    module.fit(
        data, optimizer_params={"momentum": 0.9, "wd": 0.1}, initializer=seeded(mx, random), num_epoch=1
    )
    return params(mx, module)


MISUSES = {
    "data_name": lambda mx, random: mx.mod.Module(network(mx), ["x"]),
    "fixed_name": lambda mx, random: mx.mod.Module(network(mx), fixed_param_names=["x"]),
    "loads": lambda mx, random: mx.mod.Module(network(mx), work_load_list=[1, 1]),
    "shape_name": lambda mx, random: mx.mod.Module(network(mx)).bind([("x", (4, 4))]),
    "batch_sizes": lambda mx, random: ready(mx, random).reshape(
        [("data", (4, 4))], [("softmax_label", (2,))]
    ),
    "other_width": lambda mx, random: ready(mx, random).reshape(
        [("data", (4, 5))], [("softmax_label", (4,))]
    ),
    "small_batch": lambda mx, random: ready(mx, random, devices=5),
    "unbound": lambda mx, random: mx.mod.Module(network(mx)).forward(batch(mx, random)),
    "no_optimizer": lambda mx, random: ready(mx, random).update(),
    "no_epochs": lambda mx, random: ready(mx, random).fit(batches(mx, random)),
    "no_input_grads": lambda mx, random: ready(mx, random).get_input_grads(),
    "no_training": lambda mx, random: ready(mx, random, binding={"for_training": False}).backward(),
    "kvstore": lambda mx, random: ready(mx, random).init_optimizer(3),
    "predict_list": lambda mx, random: ready(mx, random).predict([1]),
}


@cases.each(misuse=list(MISUSES))
def Module__misuse(mx, random, misuse):
    MISUSES[misuse](mx, random)


@cases.each(auto_reset=[False, True])
def Speedometer(mx, random, auto_reset):
    module, callback, seen = mx.mod.Module(network(mx)), mx.callback, []
    with tempfile.TemporaryDirectory() as folder, logged() as lines:
        module.fit(
            batches(mx, random, 20),
            batches(mx, random),
            ["acc", "ce"],
            [
                callback.do_checkpoint(f"{folder}/a", 2),
                callback.module_checkpoint(module, f"{folder}/b", 3, True),
            ],
            [
                callback.Speedometer(4, 2, auto_reset),
                callback.log_train_metric(3, auto_reset),
                callback.ProgressBar(5, 7),
                lambda p: seen.append(
                    [p.epoch, p.nbatch, p.locals["self"] is module, p.locals["data_batch"].pad]
                ),
            ],
            eval_end_callback=[callback.LogValidationMetricsCallback(), lambda p: seen.append(p.nbatch)],
            eval_batch_end_callback=lambda p: seen.append(p.locals["eval_batch"].pad),
            initializer=seeded(mx, random),
            begin_epoch=1,
            num_epoch=3,
            validation_metric="acc",
        )
        return lines, seen, sorted(os.listdir(folder))


@cases.each(sort=[False, True])
def Monitor(mx, random, sort):
    module, monitor = (
        ready(mx, random),
        mx.monitor.Monitor(2, pattern="(a|b|softmax)_(output|weight)", sort=sort),
    )
    module.install_monitor(monitor)
    seen = []
    for _ in range(3):
        monitor.tic()
        module.forward_backward(batch(mx, random))
        seen.append([[step, name, float(text), text[-1]] for step, name, text in monitor.toc()])
    return seen


def language_model(mx, cell):
    def generate(length):
        words = mx.sym.Embedding(mx.sym.var("data"), input_dim=5, output_dim=2)
        outputs, _ = cell.unroll(length, words, merge_outputs=True)
        scores = mx.sym.FullyConnected(outputs.reshape((-1, 2)), num_hidden=5)
        labels = mx.sym.var("softmax_label").reshape((-1,))
        return mx.sym.SoftmaxOutput(scores, labels, name="softmax"), ["data"], ["softmax_label"]

    return generate


def sentences(mx, random):
    import random as python_random

    python_random.seed(0)
    text = [list(random.randint(1, 5, random.randint(1, 6))) for _ in range(16)]
    return mx.rnn.BucketSentenceIter(text, 2, [2, 3, 5], invalid_label=0)


@cases.each(cell=["LSTMCell", "GRUCell", "FusedRNNCell"], devices=[1, 2], looseness=5)
def BucketingModule(mx, random, cell, devices):
    data, generate = sentences(mx, random), language_model(mx, getattr(mx.rnn, cell)(2))
    module = mx.mod.BucketingModule(generate, data.default_bucket_key, context=contexts(mx, devices))
    metric, settings = mx.metric.Perplexity(0), {"learning_rate": 0.1, "momentum": 0.9, "wd": 0.01}
    module.fit(data, None, metric, optimizer_params=settings, initializer=seeded(mx, random), num_epoch=2)
    answers = [params(mx, module), module.score(data, metric), sorted(module._buckets), module.output_names]
    with tempfile.TemporaryDirectory() as folder, mx.name.NameManager():  # MXNet's load needs fresh names
        module.save_checkpoint(f"{folder}/m", 1)
        loaded = mx.mod.BucketingModule.load(f"{folder}/m", 1, generate, data.default_bucket_key)
        loaded.bind(data.provide_data, data.provide_label, for_training=False)
        return answers, sorted(os.listdir(folder)), mx.nd.load(f"{folder}/m.buckets"), params(mx, loaded)


@cases.each(loss=["symbol", "python"], looseness=3)
def SequentialModule(mx, random, loss):
    first = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4, name="first")
    chain = mx.mod.SequentialModule().add(mx.mod.Module(first, label_names=None))
    if loss == "symbol":
        last = mx.mod.Module(network(mx))
    else:
        last = mx.mod.PythonLossModule(grad_func=lambda scores, y: (scores - y.one_hot(4)).asnumpy())
    chain.add(last, take_labels=True, auto_wiring=True)
    data = batches(mx, random)
    chain.fit(data, initializer=seeded(mx, random), num_epoch=2)
    return (
        params(mx, chain),
        chain.score(data, "acc"),
        chain.predict(data),
        chain.output_shapes,
        chain.data_names,
    )


@cases.each(epoch_size=[None, 2], looseness=3)
def FeedForward(mx, random, epoch_size):
    x, y = random.randn(12, 4), random.randint(0, 3, 12)
    start = ready(mx, random, "conv").get_params()
    given = {"arg_params": start[0], "aux_params": start[1], "numpy_batch_size": 4}
    model = mx.model.FeedForward.create(
        network(mx, "conv"),
        x,
        y,
        num_epoch=2,
        epoch_size=epoch_size,
        learning_rate=0.1,
        momentum=0.9,
        **given,
    )
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/m")
        loaded = mx.model.FeedForward.load(f"{folder}/m", 2, numpy_batch_size=5)
    return model.predict(x), loaded.predict(x[:7], return_data=True), model.score(mx.io.NDArrayIter(x, y, 4))


@cases.each(size=[1, 2, 5, 7, 9, 10], loads=[[1, 1], [1, 3], [1, 1, 1], [1] * 6])
def _split_input_slice(mx, random, size, loads):
    return repr(mx.executor_manager._split_input_slice(size, loads))


@cases.each(shape=[None, {"data": (1, 2, 6, 6)}, {}], positions=[(0.4, 0.6, 0.7, 1), (12, 30, 40, 50)])
def print_summary(mx, random, shape, positions):
    sym = mx.sym
    x = sym.BatchNorm(sym.Convolution(sym.var("data"), kernel=(3, 3), num_filter=4, name="conv"), name="bn")
    y = sym.Convolution(x, kernel=(1, 1), num_filter=4, num_group=2, no_bias=True, name="grouped")
    x = sym.FullyConnected(sym.Flatten(sym.concat(x, y, name="both"), name="flat"), num_hidden=3, name="fc")
    with contextlib.redirect_stdout(io.StringIO()) as text:
        mx.visualization.print_summary(sym.SoftmaxOutput(x, name="softmax"), shape, 70, positions)
    return text.getvalue().splitlines()
