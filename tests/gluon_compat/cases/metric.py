import inspect
import json

import numpy as np

from differential import Cases

cases = Cases()


def classified(classes):
    def batch(random, size):
        scores = random.uniform(0.05, 1, (size, classes))
        return random.randint(0, classes, size), scores / scores.sum(1, keepdims=True)

    return batch


def regressed(random, size):
    return random.randn(size), random.randn(size)


METRICS = [
    {"subject": "Accuracy"},
    {"subject": "Accuracy", "axis": -1, "name": "right"},
    {"subject": "TopKAccuracy", "top_k": 2},
    {"subject": "TopKAccuracy", "top_k": 4},
    *(
        {"subject": subject, "average": average}
        for subject in ("F1", "MCC")
        for average in ("macro", "micro")
    ),
    {"subject": "PCC"},
    {"subject": "PCC", "has_global_stats": False},
    {"subject": "Perplexity", "ignore_label": None},
    {"subject": "Perplexity", "ignore_label": 1},
    {"subject": "CrossEntropy", "eps": 0.1},
    {"subject": "CompositeEvalMetric", "metrics": ["acc", "ce"]},
    *(
        {"subject": subject}
        for subject in ("CrossEntropy", "NegativeLogLikelihood", "Loss", "Torch", "Caffe")
    ),
    *({"subject": subject} for subject in ("MAE", "MSE", "RMSE", "PearsonCorrelation")),
]
BATCHES = dict.fromkeys(["F1", "MCC"], classified(2))
BATCHES |= dict.fromkeys(["MAE", "MSE", "RMSE", "PearsonCorrelation"], regressed)


def batch_for(mx, random, subject, size=9):
    return [mx.nd.array(values) for values in BATCHES.get(subject, classified(4))(random, size)]


def state(metric):
    counters = [getattr(metric, name, None) for name in ("sum_metric", "num_inst", "global_num_inst")]
    return (
        metric.get(),
        metric.get_global(),
        metric.get_name_value(),
        metric.get_global_name_value(),
        counters,
    )


@cases.each(*METRICS)
def life(mx, random, subject, **arguments):
    metric = getattr(mx.metric, subject)(**arguments)
    states = [str(metric), metric.get_config(), state(metric)]
    metric.update(*batch_for(mx, random, subject))
    states.append(state(metric))
    metric.update(*map(list, zip(batch_for(mx, random, subject, 12), batch_for(mx, random, subject, 7))))
    states.append(state(metric))
    metric.reset_local()
    states.append(state(metric))
    label, pred = batch_for(mx, random, subject)
    metric.update_dict({"label": label}, {"pred": pred})
    states.append(state(metric))
    metric.reset()
    return states, state(metric)


@cases.each(*(row for row in METRICS if row["subject"] != "PCC"), fault=["lists", "rows"])
def mismatch(mx, random, subject, fault, **arguments):
    metric = getattr(mx.metric, subject)(**arguments)
    label, pred = batch_for(mx, random, subject)
    metric.update([label, label] if fault == "lists" else [label[:5]], [pred])
    return metric.get()


@cases.each(
    subject=sorted({row["subject"] for row in METRICS} | {"EvalMetric", "CustomMetric", "np", "create"})
)
def signature(mx, random, subject):
    parameters = inspect.signature(getattr(mx.metric, subject)).parameters.values()
    return [(p.name, None if p.default is p.empty else repr(p.default)) for p in parameters]


def result(mx, metric, label, pred, dtype="float32"):
    metric.update([mx.nd.array(label, dtype=dtype)], [mx.nd.array(pred)])
    return metric.get()


@cases.each(
    {"label": (6, 1), "pred": (6, 3), "axis": 1},
    {"label": (2, 4), "pred": (2, 3, 4), "axis": 1},
    {"label": (2, 4), "pred": (2, 4, 3), "axis": 2},
    {"label": (6,), "pred": (6,), "axis": 1},
    {"label": (6,), "pred": (6, 1), "axis": 1},
    {"label": (6,), "pred": (6, 3), "axis": 2},
    dtype=["float32", "int64"],
)
def Accuracy__shapes(mx, random, label, pred, axis, dtype):
    return result(
        mx, mx.metric.Accuracy(axis), random.randint(0, 3, label), random.uniform(0, 3, pred), dtype
    )


@cases.each({"top_k": 1, "pred": (4, 3)}, {"top_k": 9, "pred": (4, 3)}, {"top_k": 2, "pred": (4, 3, 2)})
def TopKAccuracy__refusals(mx, random, top_k, pred):
    return result(mx, mx.metric.TopKAccuracy(top_k), np.zeros(4), random.rand(*pred))


@cases.each(subject=["F1", "MCC", "PCC"], label=[[0, 0, 0], [1, 1, 1], [0, 1, 2], [1, 2, 2], [5, 0, 1]])
def degenerate(mx, random, subject, label):
    return result(mx, getattr(mx.metric, subject)(), label, [[0, 1], [0, 1], [1, 0]])


@cases.each()
def F1__counts(mx, random):
    metric = mx.metric.F1(average="micro")
    metric.update(*batch_for(mx, random, "F1", 20))
    metric.reset_local()
    metric.update(*batch_for(mx, random, "F1", 20))
    names = "true_positives false_positives true_negatives false_negatives precision recall fscore".split()  # noqa: SIM905
    return [getattr(metric.metrics, prefix + name) for prefix in ("", "global_") for name in names]


@cases.each()
def PCC__classes(mx, random):
    metric = mx.metric.PCC()
    return result(mx, metric, [1, 0, 3, 3], [1, 0, 2, 3]), metric.k, metric.lcm, metric.gcm


@cases.each(
    {"label": [-1, 5, 0], "ignore_label": None},
    {"label": [-1, 1, 0], "ignore_label": -1},
    {"label": [1, 1, 1], "ignore_label": 1},
    {"label": [[1], [0], [1]], "ignore_label": 0},
)
def Perplexity__labels(mx, random, label, ignore_label):
    return result(mx, mx.metric.Perplexity(ignore_label), label, [[0.3, 0.7], [1, 0], [0.6, 0.4]])


@cases.each()
def Perplexity__axis(mx, random):
    return result(mx, mx.metric.Perplexity(None, axis=0), [1, 0], [[0.2, 0.3], [0.8, 0.7]])


@cases.each(label=[[1, 1], [-1, 0], [0, 5]])
def CrossEntropy__labels(mx, random, label):
    return result(mx, mx.metric.CrossEntropy(), label, [[0.3, 0.7], [1, 0]])


@cases.each(subject=["MAE", "MSE", "RMSE", "PearsonCorrelation"], label=[(4,), (4, 2)], pred=[(4, 1), (4, 2)])
def shapes(mx, random, subject, label, pred):
    return result(mx, getattr(mx.metric, subject)(), random.randn(*label), random.randn(*pred))


@cases.each()
def PearsonCorrelation__micro(mx, random):
    metric = mx.metric.PearsonCorrelation(average="micro")
    return [result(mx, metric, random.randn(size) + size, random.randn(size)) for size in (5, 1, 8)]


def distance(label, pred):
    return np.abs(label - pred).mean()


@cases.each(allow_extra_outputs=[False, True], outputs=[1, 2])
def CustomMetric(mx, random, allow_extra_outputs, outputs):
    label, pred = batch_for(mx, random, "MAE")
    metrics = [
        mx.metric.CustomMetric(distance, allow_extra_outputs=allow_extra_outputs),
        mx.metric.CustomMetric(lambda a, b: (a.sum(), len(b)), None, allow_extra_outputs),
        mx.metric.np(distance, "gap", allow_extra_outputs),
    ]
    for metric in metrics * 2:
        metric.update([label], [pred] * outputs)
    return [state(metric) for metric in metrics]


@cases.each()
def CustomMetric__config(mx, random):
    return mx.metric.np(distance).get_config()


@cases.each(
    metric=[
        *"acc ACCURACY f1 mcc pcc mae mse rmse ce nll_loss pearsonr loss torch caffe composite".split(),  # noqa: SIM905
        *["top_k_acc", "perplexity", "missing", ["acc", ["mse", "mae"]], ("acc", "mse"), distance],
        *['["top_k_accuracy", {"top_k": 3}]', {"metric": "acc", "axis": 2}],
    ]
)
def create(mx, random, metric):
    made = mx.metric.create(metric)
    return type(made).__name__, made.get(), mx.metric.create(made) is made


@cases.each()
def create__from_config(mx, random):
    metric = mx.metric.create(["acc", "ce"], output_names=["out"])
    return mx.metric.create(json.dumps(metric.get_config())).get_config()


@cases.each()
def CompositeEvalMetric__names(mx, random):
    metric = mx.metric.CompositeEvalMetric(output_names=["b", "c"], label_names=["y"])
    metric.add(mx.metric.MAE(output_names=["c"]))
    metric.add("loss")
    arrays = [mx.nd.array(random.randn(3)) for _ in range(5)]
    metric.update_dict(dict(zip("xy", arrays)), dict(zip("abc", arrays[2:])))
    return metric.get(), metric.get_metric(-1).get(), len(metric.metrics)


@cases.each()
def EvalMetric__subclass(mx, random):
    class Largest(mx.metric.EvalMetric):
        def __init__(self, scale=1):
            super().__init__("largest", scale=scale)

        def update(self, labels, preds):
            self.sum_metric += preds[0].asnumpy().max()
            self.num_inst += 1

    class Two(mx.metric.EvalMetric):
        def reset(self):
            self.sum_metric = [1.0, 2.0]

        def update(self, labels, preds):
            pass

        def get(self):
            return ["a", "b"], self.sum_metric

    mx.metric.register(Largest)
    metric = mx.metric.CompositeEvalMetric([mx.metric.create("largest", 2), Two("two")])
    metric.update([], [mx.nd.array([1, 5])])
    return state(metric), str(metric), metric.get_metric(0).get_config()


@cases.each()
def EvalMetric__update(mx, random):
    return mx.metric.EvalMetric("bare").update([], [])


@cases.each(wrap=[False, True], shape=[False, True], pred=[(2,), (2, 3), (3,)])
def check_label_shapes(mx, random, wrap, shape, pred):
    return mx.metric.check_label_shapes(mx.nd.ones(2), mx.nd.ones(pred), wrap, shape)
