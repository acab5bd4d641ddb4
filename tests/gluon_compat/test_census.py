"""The names that real code bases use are all there."""

from functools import reduce
from pathlib import Path

import mxops.gluon_compat as mx

NAMES = Path(__file__).with_name("census.txt").read_text().splitlines()[1:]

INSTANCES = {
    "Block": lambda: mx.gluon.HybridBlock(),
    "DataIter": lambda: mx.io.NDArrayIter(mx.nd.ones((1, 1))),
    "Dataset": lambda: mx.gluon.data.SimpleDataset([]),
    "EvalMetric": lambda: mx.metric.Accuracy(),
    "Module": lambda: mx.mod.Module(mx.sym.var("data"), label_names=None),
    "NDArray": lambda: mx.nd.ones((1, 1)),
    "Parameter": lambda: mx.gluon.Parameter("weight"),
    "ParameterDict": lambda: mx.gluon.ParameterDict(),
    "RNN": lambda: mx.gluon.rnn.LSTMCell(1),
    "Symbol": lambda: mx.sym.var("data"),
    "Trainer": lambda: mx.gluon.Trainer([], "sgd"),
}


def look_up(name):
    first, *rest = name.split(".")
    return reduce(getattr, rest, INSTANCES[first]() if first in INSTANCES else getattr(mx, first))


def test_every_name_resolves():
    missing = []
    for name in NAMES:
        try:
            look_up(name)
        except AttributeError:
            missing.append(name)
    assert len(NAMES) > 300 and missing == []
