"""What the recorded answers cannot show: types, and the places where MXNet is at fault."""

import pickle

import numpy as np
import pytest

from mxops.gluon_compat import metric, nd

LABELS = [0, 1, 1, 1]
SCORES = [[0.3, 0.7], [0.1, 0.9], [0.6, 0.4], [0.2, 0.8]]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("name", ["acc", "f1", "mcc", "pcc", "mae", "mse", "rmse", "ce", "nll_loss", "loss"])
def test_values_are_python_floats_and_survive_pickling(name, dtype):
    measure = metric.create(name)
    measure.update(nd.array(LABELS), nd.array(SCORES).astype(dtype))
    assert type(measure.get()[1]) is float and type(measure.get_global()[1]) is float
    assert pickle.loads(pickle.dumps(measure)).get() == measure.get()


def test_a_subclass_that_adds_numpy_numbers_gives_a_python_float():
    measure = metric.EvalMetric("sum")
    measure.sum_metric += np.float32(3)
    measure.num_inst += 2
    assert type(measure.get()[1]) is float and measure.get()[1] == 1.5


def test_micro_pearson_keeps_local_and_global_statistics_apart():
    labels, preds = np.random.RandomState(0).randn(2, 10).astype("float32")
    measure = metric.PearsonCorrelation(average="micro")
    measure.update(nd.array(labels[:4]), nd.array(preds[:4]))
    measure.reset_local()
    measure.update(nd.array(labels[4:]), nd.array(preds[4:]))
    assert measure.get()[1] == pytest.approx(np.corrcoef(labels[4:], preds[4:])[0, 1])
    assert measure.get_global()[1] == pytest.approx(np.corrcoef(labels, preds)[0, 1])


def test_f1_takes_labels_as_a_column():
    measure = metric.F1()
    measure.update(nd.array(LABELS).reshape(4, 1), nd.array(SCORES))
    assert measure.get()[1] == pytest.approx(2 / 3)


def test_top_k_ties_go_to_the_lower_class():
    measure = metric.TopKAccuracy(2)
    measure.update(nd.array([0, 1, 1, 4]), nd.ones((4, 5)))
    assert measure.get()[1] == 0.75


def test_what_mxnet_lets_pass_is_refused():
    with pytest.raises(ValueError, match="index"):
        metric.CompositeEvalMetric(["acc"]).get_metric(1)
    with pytest.raises(ValueError, match="one size"):
        metric.PCC().update([nd.array(LABELS[:3])], [nd.array(SCORES)])
    with pytest.raises(AssertionError, match="row of scores"):
        metric.TopKAccuracy(2).update(nd.array(LABELS), nd.array(LABELS))
