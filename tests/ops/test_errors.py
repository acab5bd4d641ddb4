"""A bad argument gets a message with the operator's name, what it expected and what it got."""

import contextlib
import math

import pytest
import torch

import mxops

X = torch.ones(3, 4)
A = X.to_sparse_csr()
CROW, COL, VALUES = A.crow_indices(), A.col_indices(), A.values()
BYTES = torch.zeros(4, dtype=torch.uint8)

MISTAKES = [
    ("fast_softmax", (X.long(),), "float32.*got int64"),
    ("fast_softmax", (X, 2), r"dim in \[-2, 1\].*got 2"),
    ("fast_softmax", (A,), "dense, got layout SparseCsr"),
    ("fast_softmax", (None,), "a tensor, got None"),
    *(("fast_log_softmax", (X, 1, t), "temperature, got") for t in (0.0, -1, math.nan, math.inf)),
    ("fast_softmax", (X, 1, 1.0, torch.ones(3)), "integers, got float32"),
    ("fast_softmax", (X, 0, 1.0, torch.ones(3).long()), r"\[4\], got \[3\]"),
    ("fast_exp", (X.cfloat(),), "got complex64"),
    ("dropout", (X, 1.5, False), r"p in \[0, 1\], got 1.5"),
    ("dropout", (X, 0.5, True, [-3]), r"axes in \[-2, 1\].*got -3"),
    ("dropout", (X.int(),), "got int32"),
    ("broadcast_add", (X, X.t()), r"broadcast together, got \[3, 4\] and \[4, 3\]"),
    ("broadcast_mul", (X, X.to_sparse()), "b to be dense"),
    ("topk", (X, 5), r"k in \[0, 4\].*got 5"),
    ("topk", (X.cfloat(), 1), "got complex64"),
    ("sparse_dot", (X, X), "CSR, CSC or COO tensor, got layout Strided"),
    ("sparse_dot", (A, X), r"4 rows.*got the shape \[3, 4\]"),
    ("sparse_dot", (A, X.t().double()), "one dtype, got float32 and float64"),
    ("sparse_dot", (A, A), "b to be dense"),
    ("sparse_dot", (torch.ones(2, 3, 4).to_sparse_csr(), X), "two axes"),
    ("sparse_dot", (X.to_sparse(1), X), "both sparse"),
    ("sparse_sum", (A, 2), r"dim in \[-2, 1\]"),
    ("sparse_mean", (X.long().to_sparse_csr(), 0), "got int64"),
    (
        "sparse_sum",
        (torch.sparse_coo_tensor([[7], [0]], [1.0], (2, 2), check_invariants=False), 0),
        "row indices",
    ),
    ("csr_sum", (CROW[:0], COL, VALUES, 4, 0), "at least one offset"),
    ("quantize_2bit", (X, X.double(), 0.5), "one dtype"),
    ("quantize_2bit", (X, X[0].clone(), 0.5), r"shape \[3, 4\], got \[4\]"),
    ("quantize_2bit", (X, X.clone(), 0.0), "positive threshold"),
    ("quantize_2bit", (X, X, 0.5), "overlaps"),
    ("quantize_2bit", (X, torch.zeros(4).expand(3, 4), 0.5), "overlaps"),
    ("dequantize_2bit", (BYTES, 17, 0.5), "8 packed bytes for 17 values, got 4"),
    ("dequantize_2bit", (BYTES, -1, 0.5), "got -1"),
    ("dequantize_2bit", (BYTES.int(), 4, 0.5), "uint8, got int32"),
]


@pytest.mark.parametrize(
    "mode", [contextlib.nullcontext, torch.inference_mode], ids=["autograd", "inference"]
)
@pytest.mark.parametrize("name,arguments,message", MISTAKES)
def test_message(name, arguments, message, mode):
    for function in (getattr(mxops, name), getattr(torch.ops.mxops, name)):
        with mode(), pytest.raises((RuntimeError, IndexError), match=f"mxops.{name}: expected .*{message}"):
            function(*arguments)
    assert (X == 1).all()


@pytest.mark.parametrize(
    "parts,message",
    [
        ((CROW.int(), COL, VALUES), "one dtype"),
        ((CROW, COL, VALUES[1:]), "one value for each"),
        ((CROW.float(), COL.float(), VALUES), "int32 or int64"),
        ((CROW + 1, COL, VALUES), "from 0 to the 12"),
    ],
)
def test_parts_that_make_no_matrix(parts, message):
    with pytest.raises(RuntimeError, match=message):
        mxops.csr_dot(*parts, 4, X.t())


def test_an_argument_of_the_wrong_type_is_named():
    with pytest.raises(RuntimeError, match="(?s)topk.*argument 'k'.*str"):
        mxops.topk(X, "two")


def test_a_residual_that_requires_grad():
    with pytest.raises(RuntimeError, match="does not require grad"):
        mxops.quantize_2bit(X, X.clone().requires_grad_(), 0.5)
