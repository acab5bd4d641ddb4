import importlib
import os
import re
import tempfile

from differential import Cases

cases = Cases()


def prepared(mx, random, hybrid=False, **options):
    """An estimator on fixed weights, its data, and the module of handlers."""
    module, gluon = importlib.import_module(f"{mx.__name__}.gluon.contrib.estimator"), mx.gluon
    net = gluon.nn.Dense(3, in_units=2, prefix="net_")
    net.initialize(mx.init.Constant(mx.nd.array(random.randn(3, 2))), options.get("context"))
    net.hybridize(hybrid)
    rows = gluon.data.ArrayDataset(mx.nd.array(random.randn(12, 2)), mx.nd.array(random.randint(0, 3, 12)))
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.5, "momentum": 0.5})
    estimator = module.Estimator(net, gluon.loss.SoftmaxCELoss(), trainer=trainer, **options)
    estimator.logger.handlers.clear()
    return estimator, gluon.data.DataLoader(rows, 4), module


def outcome(mx, estimator):
    metrics = [
        (metric.name, float(metric.get()[1])) for metric in estimator.train_metrics + estimator.val_metrics
    ]
    return metrics, estimator.net.weight.list_data()[0]


@cases.each({"epochs": 2}, {"batches": 4}, devices=[1, 2], validates=[False, True])
def Estimator(mx, random, devices, validates, **length):
    estimator, data, module = prepared(mx, random, context=[mx.cpu(at) for at in range(devices)])
    told, lines = [], []
    events = ["train_begin", "epoch_begin", "batch_begin", "batch_end", "epoch_end", "train_end"]
    bases = tuple(getattr(module, event.title().replace("_", "")) for event in events)
    methods = {e: lambda self, _, e=e, **details: told.append([e, sorted(details)]) for e in events}
    estimator.logger.info = lambda text, *values: lines.append(re.sub(r"[\d.]+s\b", "", text % values))
    handlers = [type("Listener", bases, methods)(), module.LoggingHandler(2, estimator.train_metrics)]
    estimator.fit(data, data if validates else None, event_handlers=handlers, **length)
    return outcome(mx, estimator), told, lines


@cases.each(
    {"first": {"epochs": 2}, "second": {"epochs": 4}, "options": {}},
    {"first": {"batches": 4}, "second": {"batches": 7}, "options": {"batch_period": 1, "epoch_period": None}},
    hybrid=[False, True],
)
def CheckpointHandler(mx, random, first, second, options, hybrid):
    estimator, data, module = prepared(mx, random, hybrid)
    with tempfile.TemporaryDirectory() as folder:
        best = {"monitor": estimator.train_metrics[1], "save_best": True, "mode": "min", "max_checkpoints": 2}
        estimator.fit(data, event_handlers=[module.CheckpointHandler(folder, **best, **options)], **first)
        listings = [sorted(os.listdir(folder)), mx.nd.load(os.path.join(folder, "model-best.params"))]
        estimator = prepared(mx, random)[0]
        resuming = module.CheckpointHandler(folder, resume_from_checkpoint=True, **options)
        estimator.fit(data, event_handlers=[resuming], **second)
        return listings, sorted(os.listdir(folder)), outcome(mx, estimator)


@cases.each(which=[0, 1], patience=[0, 2], min_delta=[0, 0.05], baseline=[None, 0.9])
def EarlyStoppingHandler(mx, random, which, **options):
    estimator, data, module = prepared(mx, random)
    handler = module.EarlyStoppingHandler(
        estimator.val_metrics[which], mode=["auto", "min"][which], **options
    )
    estimator.fit(data, data, 6, [handler])
    return handler.current_epoch, handler.stopped_epoch, outcome(mx, estimator)


@cases.each(
    call=[
        "estimator.fit(data)",
        "estimator.fit(data, epochs=1, batches=1)",
        "estimator.fit([1], epochs=1)",
        "estimator.fit(data, epochs=1, event_handlers=[1])",
        "estimator.evaluate([1])",
        "module.Estimator(estimator.net, 'loss')",
        "module.Estimator(estimator.net, estimator.loss, 'acc')",
        "module.Estimator(estimator.net, estimator.loss, context='cpu')",
        "module.Estimator(estimator.net, estimator.loss, trainer='sgd')",
        "module.Estimator(estimator.net, estimator.loss, batch_processor=1)",
        "module.LoggingHandler('often')",
        "module.EarlyStoppingHandler('acc')",
    ]
)
def Estimator__mistakes(mx, random, call):
    return eval(call, dict(zip(["estimator", "data", "module"], prepared(mx, random))))
