import concurrent.futures
import textwrap

import pytest
import torch

import mxops

from support import output_of, run_python

# Strided and mixed inputs, so that the ATen operators that mxops calls are reached too.
WORK = """
def work(x, a):
    import mxops
    leaf, half = x.detach().requires_grad_(), x[:, ::2]
    results = [
        mxops.fast_softmax(leaf.t()), mxops.fast_exp(half), mxops.dropout(half), mxops.topk(leaf, 3).values,
        mxops.broadcast_maximum(leaf, torch.ones(512).double()), mxops.sparse_dot(a, leaf.t()),
        mxops.sparse_mean(a, 0), mxops.quantize_2bit(half, torch.empty(512, 256), 0.5),
    ]
    torch.autograd.grad(results[3], leaf, results[3].detach())
    return results[0].detach().numpy().sum()
"""


def in_forked_child(before, after):
    code = f"""
import os, torch
torch.set_num_threads(2)
{WORK}
x = torch.rand(512, 512)
a = (x * (x < 0.1)).to_sparse_csr()
{before}
if os.fork() == 0:
    assert abs(work(x, a) - 512) < 0.01
{textwrap.indent(after, "    ")}
    os._exit(0)
raise SystemExit(os.wait()[1] != 0)
"""
    return output_of(run_python(code, timeout=60))


@pytest.mark.parametrize("before", ["import mxops", "pass"], ids=["imported first", "imported in the child"])
def test_no_hang_after_a_bare_fork_with_torchs_workers_running(before):
    assert "threads 2" in in_forked_child(before, "print('threads', torch.get_num_threads(), flush=True)")


def test_workers_that_mxops_started_do_not_hang_torch_in_the_child():
    assert "sum 262144" in in_forked_child(
        "work(x, a)",
        "print('sum', int((torch.ones(512, 512).log().exp() @ torch.eye(512)).sum()), flush=True)",
    )


@pytest.mark.parametrize("size,started", [(1000, 0), (1_000_000, 2)])
@pytest.mark.parametrize("call", ["fast_softmax(x)", "topk(x, 5)"])
def test_a_single_row_gets_threads_only_if_it_is_long(call, size, started):
    code = f"""
        import os, numpy, torch, mxops
        torch.set_num_threads(3)
        x = torch.from_numpy(numpy.ones({size}, "float32"))
        before = len(os.listdir("/proc/self/task"))
        mxops.{call}
        print("started", len(os.listdir("/proc/self/task")) - before)
    """
    assert f"started {started}" in output_of(run_python(code))


def test_calls_from_many_python_threads():
    inputs = [torch.randn(64, 2000) for _ in range(16)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: mxops.topk(mxops.fast_softmax(x), 4).indices, inputs))
    assert all(torch.equal(got, x.topk(4).indices) for got, x in zip(results, inputs))
