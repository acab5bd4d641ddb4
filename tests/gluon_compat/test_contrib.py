"""Contrib operators: what is random or undefined in MXNet, and shapes in graphs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mxops.gluon_compat as mx
from mxops.gluon_compat import nd

from differential import find, load_cases, load_recording, raises


def test_zipfian_draws_follow_their_expected_counts():
    mx.random.seed(0)
    drawn, expected, of_drawn = (item.asnumpy() for item in nd.contrib.rand_zipfian(nd.arange(6), 40000, 6))
    assert_allclose(np.bincount(drawn), expected, rtol=0.06)
    assert_allclose(of_drawn, expected[drawn])


def test_while_loop_pads_with_zeros():
    outputs, _ = nd.contrib.while_loop(lambda i: i < 3, lambda i: (i, i + 1), nd.ones(1), 4)
    assert_array_equal(outputs.asnumpy(), [[1], [2], [0], [0]])


def test_half_precision_range_keeps_a_fractional_step():
    assert_array_equal(nd.contrib.arange_like(nd.ones(3, dtype="float16"), step=1.5).asnumpy(), [0, 1.5, 3])


def test_region_of_no_image_gives_zeros():
    rois = nd.array([[-1, 0, 0, 2, 2], [0, 0, 0, 2, 2], [1, 0, 0, 2, 2]])
    assert_allclose(nd.contrib.ROIAlign(nd.ones((1, 1, 3, 3)), rois, (1, 1), 1).asnumpy().ravel(), [0, 1, 0])


def test_suppression_along_a_chain_keeps_every_other_box():
    left = np.arange(1200.0)
    rows = np.stack([0 * left, 2000 - left, left, 0 * left, left + 2, 0 * left + 1], 1)
    kept = nd.contrib.box_nms(nd.array(rows), overlap_thresh=0.3).asnumpy()
    assert_array_equal(kept[:600], rows[::2])
    assert (kept[600:] == -1).all()


def test_minimum_negative_samples():
    anchors, label = (
        nd.contrib.MultiBoxPrior(nd.ones((1, 1, 4, 4)), sizes=(0.25,)),
        nd.array([[[0, 0, 0, 0.25, 0.25]]]),
    )
    options = {"negative_mining_ratio": 1, "minimum_negative_samples": 5}
    classes = nd.contrib.MultiBoxTarget(anchors, label, nd.ones((1, 2, 16)), **options)[2]
    assert (classes == 0).sum().asscalar() == 5


def test_other_background_classes_are_refused():
    with pytest.raises(NotImplementedError, match="background_id"):
        nd.contrib.MultiBoxDetection(nd.ones((1, 2, 1)), nd.ones((1, 4)), nd.ones((1, 1, 4)), background_id=1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("family", ["sequence", "contrib", "detection"])
def test_half_types_keep_their_dtype(family, dtype):
    recording = load_recording(family)
    calls = {
        case.subject: case.operator_call
        for title, case in load_cases(family).items()
        if case.operator_call and not raises(recording[title])
    }
    for name in calls.keys() - {"contrib.allclose", "contrib.index_array"}:
        random = np.random.RandomState(0)
        inputs = [item.make(mx, random).astype(dtype) for item in calls[name]["inputs"]]
        results = find(mx, name)(*inputs, **calls[name]["attributes"])
        assert (results[0] if isinstance(results, list) else results).dtype == inputs[0].dtype, name


@pytest.mark.parametrize("family", ["sequence", "contrib", "detection"])
def test_inferred_shapes_are_those_of_the_results(family):
    recording = load_recording(family)
    for title, case in load_cases(family).items():
        call = case.operator_call
        if not call or raises(recording[title]) or call["name"] == "contrib.boolean_mask":
            continue
        random = np.random.RandomState(0)
        shapes = [np.shape(item.draw(random)) for item in call["inputs"]]
        inputs = [mx.sym.var(f"x{index}") for index in range(len(shapes))]
        inferred = find(mx, call["name"], "sym")(*inputs, **call["attributes"]).infer_shape(*shapes)[1]
        results = recording[title]["result"]
        assert inferred == [
            tuple(item["shape"]) for item in (results if isinstance(results, list) else [results])
        ], title
