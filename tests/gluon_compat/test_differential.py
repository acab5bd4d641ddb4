"""Replays every case against what real MXNet 1.9.1 answered.

MXOPS_FAMILIES=softmax,reduce in the environment selects families, and skips loading the others.
"""

import dataclasses
import functools
import os

import pytest
from numpy_calls import as_block

import mxops.gluon_compat as mx
from mxops.gluon_compat._operators.table import OPERATORS
from mxops.gluon_compat.ndarray._array import invoke

from differential import (
    FAMILIES,
    Random,
    answer,
    compare,
    find,
    head_gradients,
    load_cases,
    load_recording,
    raises,
    summary,
)
from refusals import is_refusal

CHOSEN = os.environ.get("MXOPS_FAMILIES", ",".join(FAMILIES)).split(",")
SHAPED_BY_VALUES = {"contrib.boolean_mask", "_contrib_boolean_mask"}
recording = functools.cache(load_recording)


@pytest.mark.parametrize("family,name", [(family, name) for family in CHOSEN for name in load_cases(family)])
def test_case_matches_mxnet(family, name):
    assert name in recording(family), "this case has no recorded answer: run `make record`"
    case, want = load_cases(family)[name], recording(family)[name]
    compare(answer(mx, name, case, explain=not raises(want)), want, case.looseness)
    if raises(want):
        with pytest.raises(Exception) as caught:
            answer(mx, name, case, explain=True)
        assert is_refusal(caught.value), f"the right type, but by accident: {caught.value!r}"


def test_a_bug_or_a_missing_name_is_no_refusal():
    def raised_by(call):
        with pytest.raises(Exception) as caught:
            call()
        return caught.value

    x, relu = mx.nd.ones(3), OPERATORS["relu"]
    assert is_refusal(raised_by(lambda: x.reshape(2, 2)))
    assert not is_refusal(raised_by(lambda: mx.nd.no_such_operator(x)))
    assert not is_refusal(raised_by(lambda: x.no_such_method()))
    for bug in (lambda data: data + None, lambda data: data.shape[1], lambda data: data.backward()):
        error = raised_by(lambda bug=bug: invoke(dataclasses.replace(relu, function=bug), [x], {}))
        assert isinstance(error, mx.MXNetError) and not is_refusal(error)


def as_symbol(name, inputs, attributes, **_):
    function = find(mx, name, "sym")
    symbol = function(*(mx.sym.var(f"in{at}") for at in range(len(inputs))), **attributes)
    return mx.sym.load_json(symbol.tojson())


@pytest.mark.parametrize("family", CHOSEN)
def test_operators_give_the_same_through_symbols_and_json(family):
    failures = []
    for name, case in load_cases(family).items():
        want = recording(family).get(name)
        if case.operator_call and want and not raises(want):
            try:
                check_through_symbol(name, case, want)
            except Exception as error:
                failures.append(f"{name}: {type(error).__name__}: {' '.join(str(error).split()):.300}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("family", [family for family in CHOSEN if family.startswith("numpy")])
def test_numpy_expressions_give_the_same_hybridized_and_imported(family, tmp_path):
    failures = []
    for name, case in load_cases(family).items():
        if case.numpy_text and not raises(want := recording(family)[name]):
            try:
                block = as_block(mx, name)
                compare(case.run(mx, Random(name), call=block), want, case.looseness)
                block.export(tmp_path / "block")
                names = [variable.name for variable in block._cached_graph[0]]
                block = mx.gluon.SymbolBlock.imports(tmp_path / "block-symbol.json", names)
                compare(case.run(mx, Random(name), call=block), want, case.looseness)
            except Exception as error:
                failures.append(f"{name}: {type(error).__name__}: {' '.join(str(error).split()):.300}")
    assert not failures, "\n".join(failures)


def check_through_symbol(name, case, want):
    call, random = case.operator_call, Random(name)
    symbol = as_symbol(**call)
    arrays = {f"in{at}": item.make(mx, random) for at, item in enumerate(call["inputs"])}
    variables = [
        key
        for key, item in zip(arrays, call["inputs"])
        if call["grad"] and item.differentiable and item.dtype.startswith("float")
    ]
    grads = {
        key: mx.nd.zeros(arrays[key].shape, dtype=arrays[key].dtype, stype=arrays[key].stype)
        for key in variables
    }
    executor = symbol.bind(mx.cpu(), arrays, grads, aux_states=arrays)
    inferred = [(list(output.shape), output.dtype) for output in executor.outputs]
    outputs = executor.forward(call["train"])
    results = want["result"] if isinstance(want["result"], list) else [want["result"]]
    compare(summary(mx, outputs), results, case.looseness)
    if call["name"] not in SHAPED_BY_VALUES:
        assert inferred == [(list(output.shape), output.dtype) for output in outputs]
    if variables:
        executor.backward(head_gradients(mx, random, outputs))
        compare(summary(mx, list(grads.values())), want["gradients"], case.looseness, "gradients")
