"""Which calls reach our kernels, on this machine and on others."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import mxops
from mxops._loader import native

from support import assert_identical, on_machine

PLAIN = {"has_avx512": False, "multiplies_bfloat16": False, "multiplies_float16": False}
MACHINES = {
    "zen 3": PLAIN | {"maker": "AuthenticAMD", "second_cache": 512 << 10},
    "zen 4": PLAIN
    | {"maker": "AuthenticAMD", "has_avx512": True, "multiplies_bfloat16": True, "second_cache": 1 << 20},
    "core": PLAIN | {"maker": "GenuineIntel", "second_cache": 256 << 10},
    "xeon": dict.fromkeys(PLAIN, True) | {"maker": "GenuineIntel", "second_cache": 2 << 20},
}
needs_avx2 = pytest.mark.skipif("avx2" not in native.supported_isas(), reason="the machines are x86's")


def served_kernels():
    return {kernel: count for calls in native.stand_ins().values() for kernel, count in calls.items()}


def every_call():
    torch.manual_seed(0)
    x, batch, index = torch.rand(6, 6) + 1, torch.rand(2, 2, 6, 6), torch.tensor([4, 0, 0, 2, 5, 1])
    places, sparse = index[:, None].expand(6, 6), x.tril().to_sparse_csr()
    results = [
        *(f(x, x[0]) for f in (torch.add, torch.sub, torch.mul, torch.div, torch.maximum, torch.minimum)),
        *(
            x.sqrt(),
            x.tanh(),
            x.topk(2),
            x.sort(),
            x.argmax(1),
            torch.isin(index, index[:2]),
            torch._safe_softmax(x, 1),
        ),
        torch._softmax(x, 1, False, out=torch.empty(6, 6)),
        *(f(x, x, **out) for f in (torch.mm, partial(torch.addmm, x)) for out in ({}, {"out": x.clone()})),
        *(torch.bmm(*batch, **out) for out in ({}, {"out": batch[0].clone()})),
        torch.baddbmm(x, *batch),
        *(torch._addmm_activation(x[0], x, x - 2, use_gelu=choice) for choice in (False, True)),
        *(x.index_select(0, index), x.gather(0, places), x[index], x.index_put((index,), x, accumulate=True)),
        *(x.index_add(0, index, x), x.clone().index_add_(0, index, x)),
        *(x.scatter_add(0, places, x), x.clone().scatter_add_(0, places, x)),
        *(x.scatter_reduce(0, places, x, "amax"), x.clone().scatter_reduce_(0, places, x, "mean")),
        *(sparse @ x, sparse @ x[0], torch.addmm(x, sparse, x), torch.sparse.mm(sparse, x, "amin")),
    ]
    for function in (
        lambda x: x.softmax(1) * x.log_softmax(1) * F.gelu(x),
        lambda x: F.scaled_dot_product_attention(batch * x, batch, batch),
        lambda x: torch.sparse.mm(sparse, x, "mean"),
    ):
        result = function(leaf := x.clone().requires_grad_())
        results += [result, torch.autograd.grad(result, leaf, result.detach())]
    return results


def every_draw():
    x, state = torch.ones(1, 1, 6, 6), torch.get_rng_state()
    for in_place in (False, True):
        drop = partial(F.dropout, inplace=in_place)
        torch.set_rng_state(state)
        first = drop(x.clone())
        torch.set_rng_state(state)
        assert_identical(torch.func.vjp(lambda x, drop=drop: drop(x.clone()), x)[0], first)
    F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
    x.flatten().multinomial(2)


@pytest.mark.cpu_kernel
def test_every_replacement_is_reached_and_gives_torchs_result(always):
    want, before = every_call(), served_kernels()
    with mxops.accelerate():
        assert_close(every_call(), want)
        every_draw()
    after = served_kernels()
    assert [kernel for kernel in after if after[kernel] == before[kernel] and "CUDA" not in kernel[1]] == []


def is_served(call, machine):
    with on_machine(**MACHINES[machine]), mxops.accelerate() as acceleration:
        call()
    return bool(acceleration.report())


def product(rows, depth=384, columns=1536, dtype=torch.float32):
    return lambda: torch.ones(rows, depth, dtype=dtype) @ torch.ones(depth, columns, dtype=dtype)


def attention(queries):
    return lambda: F.scaled_dot_product_attention(torch.ones(1, 2, queries, 8), *torch.ones(2, 1, 2, 9, 8))


@needs_avx2
@pytest.mark.parametrize(
    "call,machines",
    [
        (product(1), MACHINES),
        (product(24), ["zen 3", "zen 4"]),
        (product(24, dtype=torch.bfloat16), ["zen 3", "core"]),
        (product(24, dtype=torch.float16), ["zen 3", "zen 4", "core"]),
        (product(4, 8, 8), []),
        (product(4, dtype=torch.float64), []),
        (attention(1), MACHINES),
        (attention(9), ["zen 3", "zen 4"]),
        (torch.ones(2000).tanh, ["zen 3", "zen 4"]),
        (torch.ones(100).tanh, []),
    ],
)
def test_each_machine_gets_the_kernels_that_win_on_it(call, machines):
    assert [name for name in MACHINES if is_served(call, name)] == list(machines)


@needs_avx2
@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("sizes", [(384, 1536), (64, 128), (256, 256)])
def test_no_number_of_rows_is_declined_between_two_that_are_served(machine, sizes):
    served = [is_served(product(rows, *sizes), machine) for rows in (1, 16, 17, 24, 31, 32, 33, 100, 600)]
    assert "0" not in "".join(str(int(each)) for each in served).strip("0")


@pytest.mark.cpu_kernel
def test_tuning_for_another_machine_changes_no_result():
    a, b, tall = torch.randn(90, 400), torch.randn(400, 1100), torch.randn(2, 24, 1024)
    sparse, vector = (torch.rand(300, 40_000) < 0.01).float().to_sparse_csr(), torch.randn(300, 4)

    def results(facts):
        with on_machine(**facts):
            y = mxops.fast_softmax(tall, 1)
            return [
                torch.ops.mxops._multiply(a, b),
                mxops.search(b.t(), a, 3),
                y,
                torch.ops.mxops._softmax_backward(tall, y, 2, 1.0, None, False),
                mxops.broadcast_mul(b, b[0]),
                mxops.sparse_dot(sparse, vector, True),
            ]

    for facts in MACHINES.values():
        assert_identical(results(facts), results({}))
