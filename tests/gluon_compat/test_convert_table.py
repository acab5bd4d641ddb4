"""Every operator converts to both formats, or says why it does not."""

import pytest
import torch
from converted_values import convert_together

import mxops.gluon_compat as mx
from mxops.gluon_compat._export.portable import REFUSED
from mxops.gluon_compat._operators.table import OPERATORS

from convertible import from_other, from_text, has_numpy_operators, samples

GRAPHS = 6  # an export has a large fixed cost, so each takes many operators


def convertible(for_onnx):
    return [
        op
        for op in dict.fromkeys(OPERATORS.values())
        if op not in REFUSED or (REFUSED[op][1] and not for_onnx)
    ]


def test_every_operator_has_a_sample_or_a_reason():
    assert [op.name for op in convertible(False) if op not in samples()] == []
    assert all(len(reason.split()) > 2 for reason, _ in REFUSED.values())


@pytest.mark.slow
@pytest.mark.parametrize("part", range(GRAPHS))
@pytest.mark.parametrize("is_numpy", [False, True], ids=["classic", "numpy"])
@pytest.mark.parametrize("for_onnx", [False, True], ids=["pt2", "onnx"])
def test_converted_operators_give_the_same_values(for_onnx, is_numpy, part):
    chosen = [samples()[op][0] for op in convertible(for_onnx)]
    chosen = list(
        {sample[0]: sample for sample in chosen if has_numpy_operators(sample) == is_numpy}.values()
    )
    convert_together(chosen[part::GRAPHS], for_onnx)


@pytest.mark.parametrize("for_onnx", [False, True], ids=["pt2", "onnx"])
def test_forms_that_only_some_attributes_reach(for_onnx):
    x, chosen = mx.nd.random.normal(shape=(3, 2, 2)), []
    for mode, gates in ("gru", 3), ("lstm", 4):
        arrays = {"data": x, "parameters": mx.nd.random.normal(shape=2 * gates * 12), "state": x[:2]}
        arrays |= {"state_cell": x[1:]} if mode == "lstm" else {}
        arrays["sequence_length"] = mx.nd.array([2, 3])
        settings = {"bidirectional": True, "state_outputs": True, "use_sequence_length": True}
        inputs = {name: mx.sym.var(name) for name in arrays}
        chosen.append((mode, mx.sym.RNN(**inputs, state_size=2, num_layers=1, mode=mode, **settings), arrays))
    convert_together(chosen, for_onnx)
    convert_together(
        [(text, *from_text(text)) for text in ("np.delete(t, at, 1)", "np.isnan(i)", "np.isfinite(m)")],
        for_onnx,
    )


# Attributes that choose another formula, and what is worked out in a wider dtype.
VARIANTS = [
    *(f"sym.Activation(t, '{kind}')" for kind in ("sigmoid", "softrelu", "softsign", "tanh")),
    *(f"sym.LeakyReLU(t, act_type='{kind}')" for kind in ("elu", "selu")),
    *(f"sym.{name}(t, temperature=1e-3)" for name in ("softmax", "log_softmax", "softmin")),
    *(
        f"sym.Pooling(image, {window}, pool_type='{kind}', p_value=2)"
        for kind in ("avg", "sum", "lp", "max")
        for window in ("global_pool=True", "kernel=(2, 2), stride=(2, 2), pooling_convention='full'")
    ),
    "sym.Pooling_v1(image, kernel=(2, 2), pool_type='avg')",
    "contrib.AdaptiveAvgPooling2D(image, (2, 3))",
    *(f"sym.{name}(t, axis=1)" for name in ("mean", "max", "argmin", "sort", "argsort", "norm")),
    *(f"sym.{name}(t)" for name in ("abs", "log1p", "expm1")),
    *(f"sym.{name}(t, 0.5)" for name in ("maximum", "minimum", "hypot")),
    *(f"t {operation}" for operation in ("% 3", "+ 1e-9")),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=["float32", "float16"])
@pytest.mark.parametrize("for_onnx", [False, True], ids=["pt2", "onnx"])
def test_variants_and_half_precision(for_onnx, dtype):
    convert_together([(text, *from_other(text)) for text in VARIANTS], for_onnx, dtype)
