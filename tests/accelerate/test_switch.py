import asyncio
import contextlib
import threading

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import mxops

from support import assert_identical, assert_same_layout, floats, output_of, run_python, tensors


def is_on():
    with torch.profiler.profile() as profile:
        torch.ones(3).softmax(0)
    return any(event.name == "mxops::fast_softmax" for event in profile.events())


def with_gradients(call, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    torch.manual_seed(1)
    out = call(*inputs)
    return out, *torch.autograd.grad(out, inputs, torch.randn(out.shape, dtype=out.dtype))


def replaced_in(call, *inputs, **tolerances):
    """Checks values, layout and gradients against torch's own."""
    want = with_gradients(call, *inputs)
    with mxops.accelerate() as acceleration:
        got = with_gradients(call, *inputs)
    torch.testing.assert_close(got, want, equal_nan=True, **tolerances)
    assert_same_layout(got[0], want[0])
    return acceleration.report()


def test_importing_changes_nothing_and_undoing_restores_the_dispatcher():
    code = """
        import sys, warnings, torch
        names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
        tables = lambda: [torch._C._dispatch_dump(name) for name in names]
        before = tables()
        import mxops
        assert tables() == before and "torch._dynamo" not in sys.modules
        with mxops.accelerate():
            changed = {name for name, now, then in zip(names, tables(), before) if now != then}
        listed = mxops._loader.native.stand_ins().values()
        assert changed == {f"aten::{kernel}" for kernels in listed for kernel, _ in kernels}
        assert tables() == before
        mxops.accelerate()
        print("exits while on")
    """
    assert output_of(run_python(code)).strip() == "exits while on"


@pytest.mark.parametrize("cuda", [True, False])
def test_the_choice_for_gpus_leaves_the_cpu_as_it_is(cuda):
    with mxops.accelerate(cuda=cuda):
        assert is_on()


def test_cuda_true_needs_the_kernels_only_where_there_is_a_gpu(monkeypatch):
    with pytest.raises(TypeError, match="cuda to be True or False, got 'cuda:0'"):
        mxops.accelerate(cuda="cuda:0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    facts = {"MXOPS_CUDA": "0", "CUDA kernels": "not built, because no nvcc was found"}
    monkeypatch.setattr(mxops._loader, "_build_facts", lambda: facts)
    with pytest.raises(RuntimeError, match="needs the CUDA kernels.*no nvcc"):
        mxops.accelerate(cuda=True)
    assert not is_on()


def test_switches_and_blocks_nest():
    mxops.accelerate()
    with mxops.accelerate(False):
        assert not is_on()
        with mxops.accelerate():
            assert is_on()
        assert not is_on()
    assert is_on()
    mxops.accelerate(False)
    first, second = mxops.accelerate(), mxops.accelerate()
    first.undo()
    first.undo()
    assert is_on()
    second.undo()
    with contextlib.suppress(KeyError), mxops.accelerate():
        raise KeyError
    assert not is_on()


def test_it_decorates_functions_of_every_kind():
    @mxops.accelerate()
    def steps():
        yield is_on()

    @mxops.accelerate(only="softmax")
    async def serve():
        return is_on()

    @mxops.accelerate
    async def stream():
        yield is_on()

    async def all_of(items):
        return all([item async for item in items])

    assert not is_on() and next(held := steps()) and not is_on() and not list(held)
    assert asyncio.run(serve()) and asyncio.run(all_of(stream())) and mxops.accelerate(is_on)()
    with mxops.accelerate():
        assert not mxops.accelerate(False)(is_on)() and is_on()
    with pytest.raises(TypeError, match="expected a function to decorate, got ReLU"):
        mxops.accelerate()(nn.ReLU())
    assert not is_on()


@pytest.mark.filterwarnings("ignore:.*previously registered")
@pytest.mark.parametrize(
    "name,key,kernel,call",
    [
        ("tanh", "CPU", torch.neg, torch.tanh),
        ("topk", "CPU", lambda x, *_: (-x, x.long()), lambda x: x.topk(9).values),
        ("mm.out", "CPU", lambda a, b, out: out.copy_(-a), lambda x: torch.mm(x, x, out=x.clone())),
        ("mv", "CompositeExplicitAutograd", lambda a, b: -b, lambda x: x.mv(x[0])),
    ],
)
def test_a_declined_call_goes_to_the_kernel_of_another_library(name, key, kernel, call):
    x, library = torch.ones(1, 1), torch.library.Library("aten", "IMPL")
    library.impl(name, kernel, key)
    with mxops.accelerate(False), mxops.accelerate() as acceleration:
        try:
            assert call(x) == -1
        finally:
            library._destroy()
        with contextlib.suppress(RuntimeError):  # torch's own top-k refuses it
            assert call(x) > 0
    assert acceleration.report() == {}


def test_misuse():
    with pytest.raises(TypeError, match="takes no model"):
        mxops.accelerate(nn.ReLU())
    with pytest.raises(ValueError, match="skip has 'sofmax', which is none of: add, addmm, .*softmax"):
        mxops.accelerate(skip=["mm", "sofmax"])
    with pytest.raises(TypeError, match="expected only to be names, got int"):
        mxops.accelerate(only=3)
    with pytest.raises(TypeError, match="memory_cap to be an int of bytes, got '1GB'"):
        mxops.accelerate(memory_cap="1GB")
    with pytest.raises(ValueError, match="at least 0, got -1"):
        mxops.accelerate(memory_cap=-1)
    assert not is_on()
    with mxops.accelerate() as used:
        pass
    with pytest.raises(RuntimeError, match="has been undone"), used:
        pass


@pytest.mark.parametrize(
    "choice,replaced",
    [
        ({"only": "softmax"}, {"softmax", "softmax backward"}),
        ({"only": ["softmax", "topk"], "skip": "softmax backward"}, {"softmax", "topk"}),
        ({"skip": {"softmax", "memory"}}, {"dropout", "topk"}),
        ({"only": []}, set()),
    ],
)
def test_only_and_skip(choice, replaced):
    x = torch.randn(4, 9, requires_grad=True)
    with mxops.accelerate():
        with mxops.accelerate(**choice) as acceleration:
            F.dropout(x).softmax(1).topk(2).values.sum().backward()
        assert is_on()
    assert set(acceleration.report()) == replaced


def test_a_child_forked_while_another_thread_switches_can_switch_and_allocate():
    code = """
        import os, signal, sys, threading, torch, mxops
        sys.setswitchinterval(1e-5)
        def switch():
            while True:
                with mxops.accelerate():
                    torch.empty(1 << 20)
        threading.Thread(target=switch, daemon=True).start()
        for _ in range(40):
            if not (child := os.fork()):
                signal.alarm(20)
                with mxops.accelerate():
                    torch.empty(1 << 20)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        print("none hung", flush=True)
        os._exit(0)
    """
    assert "none hung" in output_of(run_python(code))


def test_it_reaches_other_threads_and_may_be_switched_while_they_run():
    x, stop, worst = torch.randn(5, 9), threading.Event(), []
    want = x.softmax(1)

    def work():
        while not stop.is_set():
            worst.append((x.softmax(1) - want).abs().max().item())

    thread = threading.Thread(target=work)
    thread.start()
    for _ in range(300):
        mxops.accelerate().undo()
    with mxops.accelerate() as acceleration:
        while thread.is_alive() and not acceleration.report():
            stop.wait(0.001)
    stop.set()
    thread.join()
    assert acceleration.report()["softmax"] > 0 and max(worst) < 1e-6


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_softmax(name, dim):
    x = torch.randn(7, 33, 5).transpose(0, 2)
    assert replaced_in(lambda x: getattr(x, name)(dim), x) == {name: 1, f"{name} backward": 1}


def test_topk():
    assert replaced_in(lambda x: x.topk(5, 0, largest=False).values, torch.randn(90, 3)) == {"topk": 1}


def test_attention_with_rows_that_are_masked_whole_or_hold_nan():
    mask = torch.randn(6, 6)
    mask[2], mask[4, 1] = -torch.inf, torch.nan
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        report = replaced_in(lambda x: F.scaled_dot_product_attention(x, x, x, mask), torch.randn(2, 3, 6, 8))
    assert report["softmax"] == 1


@pytest.mark.cpu_kernel
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("filler", [-1e9, -1e30, None])
def test_attention_gradients_for_rows_that_are_masked_whole_with_a_finite_number(dtype, filler):
    inputs, places = torch.randn(3, 1, 2, 70, 32).to(dtype), torch.arange(70)
    is_hidden = (places[:, None] < places) | (places < 40)
    mask = torch.zeros(70, 70, dtype=dtype).masked_fill(is_hidden, filler or torch.finfo(dtype).min)

    def attend(*inputs):
        return F.scaled_dot_product_attention(*inputs, mask)

    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        want = with_gradients(attend, *inputs)
    with mxops.accelerate():
        got = with_gradients(attend, *inputs)
    torch.testing.assert_close(got, want, rtol=0, atol=1e-4 if dtype == torch.float32 else 0.05)


def test_transformer_layer_in_training_and_on_its_fused_inference_path():
    layer, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), torch.randn(3, 7, 16)
    with mxops.accelerate() as training:
        layer(x).sum().backward()
    assert training.report() == {"dropout": 3, "attention": 1}
    with torch.no_grad():
        want = layer.eval()(x)
        with mxops.accelerate() as inference:
            torch.testing.assert_close(layer(x), want)
    assert inference.report() == {"softmax": 1}


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_dropout_is_ours(inplace, mode):
    leaf = torch.ones(1000, requires_grad=True)
    with mxops.accelerate(), mode():
        x = leaf.clone()
        torch.manual_seed(2)
        y = F.dropout(x, 0.3, inplace=inplace)
    torch.manual_seed(2)
    assert_identical(y, mxops.dropout(leaf, 0.3))
    assert (y is x) == inplace
    if mode is torch.enable_grad:
        assert_identical(torch.autograd.grad(y.sum(), leaf)[0], y)


@given(
    data=st.data(),
    name=st.sampled_from(["add", "sub", "mul", "div", "maximum", "minimum"]),
    dtype=floats,
    shapes=st.sampled_from(
        [((40, 50, 3), (3,)), ((70, 1, 2), (60, 2)), ((2000, 1), (2000, 4)), ((9, 600), (600,))]
    ),
)
def test_broadcasts_are_torchs_bit_for_bit(data, name, dtype, shapes):
    a, b = (data.draw(tensors(shape, dtype)) for shape in shapes)
    want = getattr(torch, name)(a, b)
    with mxops.accelerate():
        got = getattr(torch, name)(a, b)
    assert_identical(got, want)
    assert_same_layout(got, want)


def test_only_broadcasts_that_win_are_replaced():
    images = torch.randn(2, 3, 40, 40)
    assert replaced_in(torch.sub, images.permute(0, 2, 3, 1).contiguous(), torch.randn(3)) == {"sub": 1}
    assert replaced_in(torch.sub, images.to(memory_format=torch.channels_last), torch.randn(3, 1, 1)) == {
        "sub": 1
    }
    assert replaced_in(torch.sub, images, torch.randn(3, 1, 1)) == {}
    assert replaced_in(lambda a, b: torch.add(a, b, alpha=2), images, torch.randn(40)) == {}
    assert replaced_in(torch.add, images, torch.randn(40, dtype=torch.float64)) == {}


@pytest.mark.parametrize(
    "product",
    [
        lambda a, b: a @ b,
        lambda a, b: a.t() @ b,
        lambda a, b: a @ b[:, 0],
        torch.sparse.mm,
        lambda a, b: torch.addmm(b[0], a, b, beta=0.5, alpha=3),
    ],
)
def test_sparse_products(product):
    a = torch.randn(20, 20).relu().to_sparse_csr()
    assert replaced_in(lambda b: product(a, b), torch.randn(20, 6))["sparse product"] >= 1


def test_gradient_of_the_sparse_operand():
    a, b = torch.randn(9, 8).relu(), torch.randn(8, 3)
    assert replaced_in(lambda a, b: torch.sparse.mm(a.to_sparse_csr(), b), a, b)["sparse product"] >= 1


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.ones(3).softmax(2),
        lambda: torch.ones(3, dtype=torch.long).softmax(0),
        lambda: torch.ones(3).topk(4),
        lambda: torch.dropout(torch.ones(3), 1.5, True),
        lambda: torch.ones(5000, 3) + torch.ones(2),
        lambda: torch.eye(3).to_sparse_csr() @ torch.ones(4, 2),
        lambda: torch.mv(torch.eye(3), torch.ones(4)),
        lambda: torch.ones(4, 300).half() @ torch.ones(301, 300).half(),
        lambda: torch.ones(4, 300).half() @ torch.ones(300, 300),
        lambda: torch.addmm(torch.ones(7).half(), torch.ones(4, 300).half(), torch.ones(300, 300).half()),
        lambda: torch.bmm(torch.ones(2, 4, 300).half(), torch.ones(3, 300, 300).half()),
        lambda: F.gelu(torch.ones(5000), approximate="sigmoid"),
        lambda: torch.multinomial(torch.arange(-1.0, 999), 1),
        lambda: torch.multinomial(torch.zeros(999), 1),
        lambda: torch.multinomial(torch.full((999,), torch.nan), 2, True),
        lambda: F.scaled_dot_product_attention(torch.ones(4, 3, 2), *torch.ones(2, 2, 3, 2), dropout_p=0.1),
        lambda: F.scaled_dot_product_attention(*torch.ones(3, 2, 3, 2), torch.ones(3, 3), 0.1, True),
        lambda: F.scaled_dot_product_attention(*torch.ones(3, 2, 3, 2), torch.ones(3, 4), 0.1),
    ],
)
def test_errors_stay_torchs(call):
    with pytest.raises(Exception) as plain:
        call()
    with mxops.accelerate(), pytest.raises(plain.type) as accelerated:
        call()
    assert str(accelerated.value) == str(plain.value)


def test_transforms_second_derivatives_and_other_kinds_of_tensor():
    x = torch.randn(4, 5, dtype=torch.float64, requires_grad=True)
    hessians = torch.func.vmap(torch.func.hessian(lambda row: row.softmax(0)[0] * row.log_softmax(0)[1]))
    want = hessians(x)
    with mxops.accelerate():
        torch.testing.assert_close(hessians(x), want)
        assert torch.autograd.gradgradcheck(lambda x: x.softmax(1), x, check_fwd_over_rev=True)
        assert torch.func.vmap(F.dropout, randomness="different")(x).shape == x.shape
        assert F.dropout(x.to("meta")).is_meta and F.dropout(x[:0]).shape == (0, 5)
        assert torch.tensor(2.0).softmax(0) == 1
        assert "mxops" not in str(torch.export.export(nn.Sequential(nn.Softmax(1), nn.Dropout()), (x,)).graph)
