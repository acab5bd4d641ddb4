"""The base that array classes share."""

import pytest
import torch

import mxops.gluon_compat as mx
from mxops.gluon_compat import autograd, nd
from mxops.gluon_compat._arrays.array import Array, new_array
from mxops.gluon_compat._arrays.calling import function_on
from mxops.gluon_compat._operators.table import OPERATORS


class Plain(nd.NDArray):
    pass


class Labelled(nd.NDArray):
    def __init__(self, handle, label):
        super().__init__(handle)
        self.label = label


class OtherKind(Array):
    __slots__ = ()


def results_of(x):
    return [
        x + 1,
        x * x,
        x.relu(),
        nd.dot(x, x),
        x[0],
        x[[1]],
        x.reshape(4),
        x.copy(),
        x.detach(),
        *x.split(2),
    ]


def test_results_keep_a_subclass():
    x = Plain(torch.ones(2, 2))
    x.attach_grad()
    with autograd.record():
        recorded = results_of(x)
    assert {type(result) for result in [*results_of(x), *recorded, x.grad]} == {Plain}


def test_a_subclass_with_state_of_its_own_gives_plain_results():
    assert {type(result) for result in results_of(Labelled(torch.ones(2, 2), "a"))} == {nd.NDArray}


def test_a_second_kind_has_operators_and_gradients_and_does_not_mix():
    x, tanh = (
        new_array(OtherKind, torch.zeros(3), mx.cpu()),
        function_on(OtherKind, "tanh", OPERATORS["tanh"]),
    )
    x.attach_grad()
    with autograd.record():
        y = tanh(x) * 3
    y.backward()
    assert type(y) is type(x.grad) is OtherKind and x.grad.asnumpy().tolist() == [3, 3, 3]
    assert type(function_on(OtherKind, "_ones", OPERATORS["_ones"])(shape=2)) is OtherKind
    with pytest.raises(TypeError, match="cannot combine OtherKind with NDArray"):
        x + nd.ones(3)


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
@pytest.mark.parametrize("write", [lambda t: t.add_(1), lambda t: t[0].zero_()])
def test_a_write_to_a_sparse_arrays_dense_copy_is_refused(stype, write):
    with pytest.raises(RuntimeError, match="Inplace update"):
        write(nd.ones((2, 3)).tostype(stype)._tensor)


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_what_is_made_from_a_sparse_array_can_be_written_and_differentiated(stype):
    x = nd.ones((2, 3)).tostype(stype)
    dense_ways = [
        x.tostype("default"),
        nd.identity(x),
        nd.reshape(x, (6,)),
        nd.flip(x, 0),
        nd.expand_dims(x, 0),
    ]
    for made in [*dense_ways, nd.cast(x, "float32"), nd.array(x), x.copyto(nd.zeros((2, 3))), x.T, x + 1]:
        made += 1
        made.attach_grad()
        with autograd.record():
            made.square().sum().backward()
        assert made.grad.asnumpy().min() >= 4
