"""Stores and the Trainer."""

import os
import tempfile

from differential import Cases, normal, summary

cases = Cases()

TWO_BIT = {"type": "2bit", "threshold": 0.75}


def on_each(mx, random, count, item=None):
    return [(item or normal(3, 2)).make(mx, random).as_in_context(mx.cpu(i)) for i in range(count)]


def pulled(mx, store, key):
    out = mx.nd.zeros((3, 2))
    store.pull(key, out=out)
    return out


@cases.each(name=["local", "device", "LOCAL", "local_allreduce_device", "anything"])
def KVStore__type(mx, random, name):
    store = mx.kv.create(name)
    return store.type, store.rank, store.num_workers, store.is_capable("optimizer"), store._barrier()


@cases.each(name=["local", "device"], keys=[[5, 3], ["b", "a"]], update=[None, "function", "optimizer"])
def KVStore__push(mx, random, name, keys, update):
    store, seen = mx.kv.create(name), []

    def function(key, pushed, stored):
        seen.append(repr(key))
        stored += 2 * pushed

    first = on_each(mx, random, 1) + on_each(mx, random, 1)
    store.init(keys, first)
    first[0][:] = 0
    if update == "function":
        store._set_updater(function)
    elif update:
        store.set_optimizer(mx.optimizer.SGD(momentum=0.9, learning_rate=0.1))
    answers = [pulled(mx, store, keys[0])]
    store.push(keys[0], on_each(mx, random, 3))
    store.push(keys, [on_each(mx, random, 3), on_each(mx, random, 3)])
    store.push([keys[1]] * 3, on_each(mx, random, 3))
    outs = [on_each(mx, random, 2), on_each(mx, random, 2)]
    store.pull(keys, out=outs)
    values, out = on_each(mx, random, 3), mx.nd.zeros((3, 2))
    store.pushpull(keys[0], values, out=out)
    store.pushpull(keys[0], values)
    return answers, outs, out, values, seen


@cases.each()
def KVStore__broadcast(mx, random):
    outs = on_each(mx, random, 2)
    mx.kv.create().broadcast("w", normal(3, 2).make(mx, random), outs)
    return outs


@cases.each(settings=[TWO_BIT, {"type": "2bit"}], count=[1, 2, 3])
def KVStore__compression(mx, random, settings, count):
    store, answers = mx.kv.create("device"), []
    store.set_gradient_compression(settings)
    store.init(0, normal(3, 2).make(mx, random))
    for _ in range(4):
        answers.append(pulled(mx, store, 0))
        store.push(0, on_each(mx, random, count))
    return answers


@cases.each(name=["local", "device"], update=[False, True])
def KVStore__rows(mx, random, name, update):
    store, rows = mx.kv.create(name), normal(6, 2).sparse("row_sparse")
    store.init("w", normal(6, 2).make(mx, random).tostype("row_sparse"))
    if update:
        store.set_optimizer(mx.optimizer.Adam(0.1))
    store.push("w", on_each(mx, random, 2, rows))
    outs = [mx.nd.sparse.zeros("row_sparse", (6, 2), mx.cpu(i)) for i in range(6)]
    store.row_sparse_pull("w", outs[:2], row_ids=mx.nd.array([4, 1, 4, 0]))
    store.row_sparse_pull("w", outs[2:4], row_ids=[mx.nd.array([[5], [2]]), mx.nd.array([3], dtype="int64")])
    store.pull("w", outs[4])
    store.pull("w", outs[5], ignore_sparse=False)
    dense = mx.nd.ones((6, 2))
    store.pull("w", dense)
    return outs, dense


@cases.each(dump_optimizer=[False, True])
def KVStore__states(mx, random, dump_optimizer):
    stores = [mx.kv.create(), mx.kv.create()]
    for store, rate in zip(stores, (0.1, 0.5)):
        store.init(0, mx.nd.ones((3, 2)))
        store.set_optimizer(mx.optimizer.Adam(rate))
    stores[0].push(0, on_each(mx, random, 1))
    with tempfile.TemporaryDirectory() as folder:
        stores[0].save_optimizer_states(os.path.join(folder, "states"), dump_optimizer)
        stores[1].load_optimizer_states(os.path.join(folder, "states"))
    stores[1].push(0, on_each(mx, random, 1))
    return pulled(mx, stores[1], 0)


STORE_MISTAKES = {
    "name": lambda mx, store, x: mx.kv.create(None),
    "nccl": lambda mx, store, x: mx.kv.create("nccl").init(0, x.copyto(mx.gpu(99))),
    "twice": lambda mx, store, x: store.init(0, x),
    "mixed keys": lambda mx, store, x: store.init("a", x),
    "mixed list": lambda mx, store, x: store.init([1, "a"], [x, x]),
    "float key": lambda mx, store, x: store.init(1.5, x),
    "counts": lambda mx, store, x: store.init([1, 2], [x]),
    "no array": lambda mx, store, x: store.push(0, [1.0]),
    "unknown key": lambda mx, store, x: store.pull(1, x),
    "no out": lambda mx, store, x: store.pull(0),
    "shape": lambda mx, store, x: store.pull(0, mx.nd.ones(5)),
    "dense rows": lambda mx, store, x: store.row_sparse_pull(0, x.tostype("row_sparse"), row_ids=x),
    "no rows": lambda mx, store, x: store.row_sparse_pull(0, x),
    "local compression": lambda mx, store, x: mx.kv.create().set_gradient_compression(TWO_BIT),
    "compression type": lambda mx, store, x: store.set_gradient_compression({"type": "3bit"}),
    "threshold": lambda mx, store, x: store.set_gradient_compression({"type": "2bit", "threshold": 0}),
    "no optimizer": lambda mx, store, x: store.save_optimizer_states("unwritten"),
    "capability": lambda mx, store, x: store.is_capable("flight"),
    "abstract": lambda mx, store, x: mx.kv.KVStoreBase().pushpull(0, x),
}


@cases.each(mistake=STORE_MISTAKES)
def KVStore__mistake(mx, random, mistake):
    store, x = mx.kv.create("device"), mx.nd.ones((3, 2))
    store.init(0, x)
    STORE_MISTAKES[mistake](mx, store, x)


class Model:
    """Parameters whose gradients are random."""

    def __init__(self, mx, random, count=1, names="ba", **options):
        self.mx, self.random, self.contexts = mx, random, [mx.cpu(i) for i in range(count)]
        self.params = mx.gluon.ParameterDict()
        for name in names:
            init = mx.init.Constant(normal(4, 2).make(mx, random))
            self.params.get(f"{name}_weight", shape=(4, 2), init=init, **options).initialize(
                ctx=self.contexts
            )
        self.list = list(self.params.values())

    def trainer(self, optimizer="sgd", **options):
        settings = {"learning_rate": 0.1, "wd": 0.1} | ({"momentum": 0.9} if optimizer == "sgd" else {})
        return self.mx.gluon.Trainer(
            self.params, optimizer, settings | options.pop("settings", {}), **options
        )

    def loss(self, param, ctx):
        mx = self.mx
        if param._grad_stype == "default":
            return (param.data(ctx) * mx.nd.array(self.random.randn(4, 2), ctx, param.dtype)).sum()
        ids = mx.nd.array(self.random.randint(4, size=2), ctx)
        weight = param.data(ctx) if param._stype == "default" else param.row_sparse_data(ids)
        picks = mx.nd.sparse.csr_matrix(mx.nd.one_hot(ids, 4), ctx=ctx)
        return (mx.nd.sparse.dot(picks, weight) * mx.nd.array(self.random.randn(2, 2), ctx)).sum()

    def backward(self, params=None):
        with self.mx.autograd.record():
            losses = [self.loss(param, ctx) for param in params or self.list for ctx in self.contexts]
        self.mx.autograd.backward(losses)

    def train(self, trainer, steps=3):
        for _ in range(steps):
            self.backward([param for param in self.list if param.grad_req != "null"])
            trainer.step(2)
        return self.values()

    def values(self):
        rows = self.mx.nd.arange(4)
        return summary(
            self.mx,
            [p.list_data() if p._stype == "default" else p.list_row_sparse_data(rows) for p in self.list],
        )


STORES = [
    {"count": 1},
    {"count": 1, "update_on_kvstore": False},
    {"count": 2, "kvstore": None},
    *(
        {"count": 2, "kvstore": name, "update_on_kvstore": where}
        for name in ("local", "device")
        for where in (None, True, False)
    ),
]


@cases.each(*STORES, optimizer=["sgd", "adam"])
@cases.each({"count": 2}, {"count": 3, "update_on_kvstore": False}, optimizer=["nadam", "lars", "lamb"])
@cases.each(
    {"count": 1}, {"count": 2}, {"count": 3, "update_on_kvstore": False}, {"count": 2, "kvstore": "local"},
    compression_params=[TWO_BIT],
)  # fmt: skip
def Trainer__steps(mx, random, count, **options):
    model = Model(mx, random, count)
    model.list[0].lr_mult, model.list[1].wd_mult = 0.5, 0
    trainer = model.trainer(**options)
    values = model.train(trainer)
    store = trainer._kvstore and trainer._kvstore.type
    grads = [param.list_grad() for param in model.list]
    return values, grads, store, trainer._update_on_kvstore, trainer._param2idx, trainer.optimizer.num_update


@cases.each(*STORES, stype=["default", "row_sparse"], optimizer=["adam"])
def Trainer__sparse(mx, random, count, stype, **options):
    model = Model(mx, random, count, stype=stype, grad_stype="row_sparse")
    trainer = model.trainer(**options)
    return model.train(trainer), trainer._update_on_kvstore


@cases.each(count=[1, 2], update_on_kvstore=[None, False])
def Trainer__halves(mx, random, count, update_on_kvstore):
    model = Model(mx, random, count)
    trainer = model.trainer(update_on_kvstore=update_on_kvstore, settings={"rescale_grad": 3.0})
    model.backward()
    trainer.allreduce_grads()
    grads = summary(mx, [param.list_grad() for param in model.list])
    trainer.update(4)
    return grads, model.values(), trainer._optimizer.rescale_grad


@cases.each(
    {"count": 1}, {"count": 2}, {"count": 2, "update_on_kvstore": False}, ignore=[False, True], earlier=[0, 1]
)
def Trainer__stale(mx, random, count, ignore, earlier, **options):
    model = Model(mx, random, count)
    trainer = model.trainer(**options)
    model.train(trainer, earlier)
    model.backward(model.list[:1])
    trainer.step(1, ignore_stale_grad=ignore)
    return model.values()


@cases.each(count=[1, 2], change=["rate", "freeze", "add", "set_data", "multiplier", "schedule"])
def Trainer__changed(mx, random, count, change):
    model = Model(mx, random, count)
    settings = {"lr_scheduler": mx.lr_scheduler.FactorScheduler(2, 0.5)} if change == "schedule" else {}
    trainer = model.trainer(settings=settings)
    model.train(trainer, 2)
    if change == "rate":
        trainer.set_learning_rate(0.5)
    elif change in ("freeze", "add"):
        model.list[0].grad_req = "null" if change == "freeze" else "add"
    elif change == "set_data":
        model.list[0].set_data(mx.nd.ones((4, 2)))
    elif change == "multiplier":
        model.list[0].lr_mult = 3
    return model.train(trainer), trainer.learning_rate


@cases.each(count=[1, 2], optimizer=["sgd", "adam"])
def Trainer__cast(mx, random, count, optimizer):
    model = Model(mx, random, count)
    trainer = model.trainer(optimizer, settings={"multi_precision": True})
    for param in model.list:
        param.cast("float16")
    return model.train(trainer)


@cases.each(count=[1, 2])
def Trainer__deferred(mx, random, count):
    net, contexts = mx.gluon.nn.Dense(2), [mx.cpu(i) for i in range(count)]
    net.initialize(mx.init.One(), contexts)
    trainer = mx.gluon.Trainer(net.collect_params(), mx.optimizer.Adam(0.1))
    with mx.autograd.record():
        outputs = [net(x) for x in on_each(mx, random, count)]
    mx.autograd.backward(outputs)
    trainer.step(3)
    return net.weight.list_data(), net.bias.list_data()


@cases.each({"count": 1}, {"count": 2}, {"count": 2, "update_on_kvstore": False}, optimizer=["sgd", "adam"])
def Trainer__resumed(mx, random, count, **options):
    model = Model(mx, random, count)
    model.list[0].lr_mult = 0.5
    first = model.trainer(settings={"lr_scheduler": mx.lr_scheduler.PolyScheduler(9, 0.1)}, **options)
    model.train(first, 2)
    with tempfile.TemporaryDirectory() as folder:
        first.save_states(os.path.join(folder, "states"))
        second = model.trainer(settings={"learning_rate": 7.0}, **options)
        second.load_states(os.path.join(folder, "states"))
    return model.train(second, 2), second.learning_rate


@cases.each(count=[1, 2], update_on_kvstore=[None, False])
def Trainer__given_store(mx, random, count, update_on_kvstore):
    model, store = Model(mx, random, count), mx.kv.create("device")
    trainer = model.trainer(kvstore=store, update_on_kvstore=update_on_kvstore, compression_params=TWO_BIT)
    return model.train(trainer), trainer._kvstore is store, trainer._update_on_kvstore


@cases.each(update_on_kvstore=[None, False, True])
def KVStoreBase(mx, random, update_on_kvstore):
    class Doubling(mx.kv.KVStoreBase):
        type = "doubling"

        def is_capable(self, capability):
            return False

        def broadcast(self, key, value, out, priority=0):
            for array in out:
                array[:] = value.as_in_context(array.context)

        def pushpull(self, key, value, out=None, priority=0):
            total = 2 * sum(array.as_in_context(mx.cpu()) for array in value)
            self.broadcast(key, total, out or value)

    mx.kv.KVStoreBase.register(Doubling)
    try:
        model = Model(mx, random, 2)
        return model.train(model.trainer(kvstore="doubling", update_on_kvstore=update_on_kvstore))
    finally:
        del mx.kv.KVStoreBase.kv_registry["doubling"]


TRAINER_MISTAKES = {
    "no list": lambda mx, model: mx.gluon.Trainer(model.list[0], "sgd"),
    "values": lambda mx, model: mx.gluon.Trainer(model.params.values(), "sgd"),
    "arrays": lambda mx, model: mx.gluon.Trainer([mx.nd.ones(1)], "sgd"),
    "not initialised": lambda mx, model: mx.gluon.Trainer([mx.gluon.Parameter("w", shape=(1,))], "sgd"),
    "contexts": lambda mx, model: mx.gluon.Trainer(model.list + Model(mx, model.random, 2, "c").list, "sgd"),
    "settings twice": lambda mx, model: mx.gluon.Trainer(model.list, mx.optimizer.SGD(), {"wd": 0.1}),
    "unknown optimizer": lambda mx, model: mx.gluon.Trainer(model.list, "nothing"),
    "store": lambda mx, model: model.train(model.trainer(kvstore=3)),
    "empty batch": lambda mx, model: model.trainer().step(0),
    "no file": lambda mx, model: model.trainer().load_states("no such file"),
}


@cases.each(mistake=TRAINER_MISTAKES)
def Trainer__mistake(mx, random, mistake):
    TRAINER_MISTAKES[mistake](mx, Model(mx, random))
