"""Each kernel agrees with its operator's plain formula."""

import pytest
import torch
from torch.testing import assert_close

from mxops._loader import native
from mxops.ops import _inner
from mxops.ops._formulas import FORMULAS

from support import assert_identical, on_other_device, with_layout

ops = torch.ops.mxops
FUNCTIONS = list(_inner.FUNCTIONS)
# These have their one formula in C++, or go through the CPU's kernel.
WITHOUT_FORMULA = {"_softmax_backward", "_broadcast_backward", "_attention_backward", "_attention_kept"}
WITHOUT_FORMULA |= {"_exchange_encode", "_exchange_decode", "_quantize_weight"}


def samples(dtype):
    x, tall = torch.randn(7, 300).to(dtype), torch.randn(300, 70).to(dtype)
    index, heads = torch.randint(7, (300,)), torch.randn(3, 1, 2, 9, 8).to(dtype)
    sparse = (x * (x > 1)).index_fill(0, torch.tensor(3), 0).to_sparse_csr()
    crow, col, values = sparse.crow_indices(), sparse.col_indices(), sparse.values()
    weights = torch.cat([x.abs(), x[:1], x[:1] * 0])
    return {
        "fast_softmax": [(x, 1, 0.5, index[:7] * 9), (x[0, 0], 0, 1.0, index[0] * 0)],
        "fast_log_softmax": [(x, 0, 3.0, None)],
        "fast_exp": [(x,)],
        **{name: [(x.abs(), x[0])] for name in FORMULAS if name.startswith("broadcast_")},
        "topk": [(x.round(), 5, 1, True, True)],
        "search": [(x.float(), tall.t(), 3, metric) for metric in ("dot", "cosine", "l2")],
        "attention": [(*heads, heads[0, 0, 0, :, :1] > 0, 0.0, True, None, False)],
        "csr_dot": [(crow, col, values, 300, tall, False), (crow, col, values, 300, x[:, 0], True)],
        "csr_sum": [(crow, col, values, 300, 0)],
        "csr_mean": [(crow, col, values, 300, 1)],
        "_csr_sampled_dot": [(crow, col, x[:, :70], tall)],
        "_csr_extreme": [(crow, col, values, tall, *choice) for choice in [(True, True), (False, False)]],
        "quantize_2bit": [(x, x * 0.5, 0.5)],
        "dequantize_2bit": [(torch.arange(256).byte(), 1020, 0.5)],
        "_pointwise": [*((x.t(), name) for name in FUNCTIONS), (x, "gelu", with_layout(x, "permuted"))],
        "_sort": [(x, True), (x.t(), False)],
        "_multinomial": [(weights, torch.rand(9, 5).double(), choice) for choice in (False, True)],
        "_gather_rows": [(x, index), (x, index[:0])],
        "_scatter_rows": [(x[:, :70], index, tall, name, name > "b") for name in ("sum", "mean", "amax")],
        "_multiply": [
            (a, b, b[0], 0.5, 0.1, name) for a, b in [(x, tall), (tall, tall.t())] for name in FUNCTIONS[:2]
        ]
        + [(x, tall, None, 1.0, 0.1, "gelu"), (heads[0, 0], heads[1, 0].mT)],
        "_multiply_packed": [(x, FORMULAS["_pack"](tall), 70, tall[0], "relu")],
    }


@pytest.mark.cpu_kernel
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_kernels_agree_with_their_formulas(dtype):
    def copied(arguments):
        return [x.clone() if isinstance(x, torch.Tensor) else x for x in arguments]

    for name, calls in samples(dtype).items():
        for arguments in calls:
            got, want = getattr(ops, name)(*copied(arguments)), FORMULAS[name](*copied(arguments))
            tolerance = 1e-4 if dtype == torch.float32 else 1e-2
            assert_close(
                got, want, rtol=tolerance, atol=1e-4, equal_nan=True, msg=lambda text, n=name: n + text
            )


def test_every_kernel_has_a_formula_that_other_devices_run():
    ours = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("mxops::")]
    kernels = {name[7:] for name in ours if torch._C._dispatch_has_kernel_for_dispatch_key(name, "CPU")}
    assert kernels - FORMULAS.keys() == WITHOUT_FORMULA
    for name, calls in samples(torch.float32).items():
        if name.startswith("_"):
            assert_identical(on_other_device(getattr(ops, name), *calls[0]), FORMULAS[name](*calls[0]))


@pytest.mark.cpu_kernel
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("layout", ["contiguous", "permuted", "gapped"])
@pytest.mark.parametrize("shape", [(17, 1, 17), (40, 900, 1100), (33, 5000, 35)])
def test_packed_panels_give_the_same_bits_under_any_instruction_set(dtype, layout, shape, isa):
    a, b = (with_layout(torch.randn(shape[i : i + 2]).to(dtype), layout) for i in (0, 1))
    want = ops._multiply(a, b, b[0], activation="gelu")
    for packer in {isa, "baseline"}:
        native.select_isa(packer)
        panels = ops._pack(b)
        native.select_isa(isa)
        assert_identical(ops._multiply_packed(a, panels, shape[2], b[0], "gelu"), want)


@pytest.mark.parametrize(
    "call,message",
    [
        (lambda x: ops._gather_rows(x, torch.tensor([2])), r"indices in \[0, 2\)"),
        (lambda x: ops._scatter_rows(x, torch.tensor([1]), x, "sum", True), "a row of 2 for each"),
        (lambda x: ops._pointwise(x, "gelu", x[0]), "grad to have the shape"),
        (lambda x: ops._pointwise(x.double(), "gelu"), "got float64"),
        (lambda x: ops._multiply(x, x[:1]), "shapes that fit"),
        (lambda x: ops._multiply(x, x, activation="elu"), "got 'elu'"),
        (lambda x: ops._multiply_packed(x, ops._pack(x), 99), "panels of a 2 by 99 matrix"),
        (lambda x: ops._multinomial(x, x[:1].double(), True), "expected weights"),
    ],
)
def test_inner_operators_check_their_arguments(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(torch.ones(2, 2))
