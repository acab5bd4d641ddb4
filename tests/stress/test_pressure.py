import concurrent.futures

import pytest
import torch

import mxops

from support import ROOT, assert_identical, output_of, run_python
from workloads import every_operator


def test_the_workload_has_every_operator():
    public = {name for name in mxops.__all__ if hasattr(torch.ops.mxops, name) and "csr" not in name}
    assert set(every_operator()) == public


@pytest.mark.parametrize("shape", [(8, 40), (200, 700)], ids=str)
def test_eight_python_threads_at_once(shape):
    calls = every_operator(*shape)
    want = {name: call() for name, call in calls.items()}
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for got in pool.map(lambda _: {name: call() for name, call in calls.items()}, range(24)):
            assert_identical(got, want)


def run_with_workloads(code):
    return output_of(run_python(code, PYTHONPATH=f"{ROOT}:{ROOT}/tests/stress"))


def test_after_a_fork_and_a_fork_of_the_fork():
    code = """
        import os, torch, workloads
        torch.set_num_threads(2)
        calls = workloads.every_operator(200, 700)
        want = {name: call() for name, call in calls.items()}
        for generation in (1, 2):
            if os.fork():
                os._exit(os.wait()[1] != 0)
            same = all(torch.allclose(call(), want[name]) for name, call in calls.items())
            print(generation, same, flush=True)
    """
    assert run_with_workloads(code).endswith("1 True\n2 True\n")


@pytest.mark.slow
def test_running_out_of_memory_at_any_point_is_an_exception_that_spoils_nothing():
    code = """
        import collections, ctypes, resource, torch, mxops, workloads
        ctypes.CDLL(None).mallopt(-3, 1 << 16)  # blocks from 64 kB on come from the system, and so can fail
        torch.set_num_threads(2)
        calls, row = workloads.every_operator(300, 2000), torch.rand(2, 300_000)
        calls["scratch in a parallel region"] = lambda: mxops.topk(row, 100_000).values
        want, outcomes = {name: call() for name, call in calls.items()}, collections.Counter()
        for name, call in calls.items():
            for spare in [*range(1, 24), 100]:
                used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (used + spare * 2**19, -1))
                try:
                    got = call()
                except (MemoryError, RuntimeError) as error:
                    got = error
                resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
                fine = torch.equal(got, want[name]) if torch.is_tensor(got) else "alloc" in str(got)
                assert fine, (name, got)
                outcomes[type(got).__name__] += 1
            assert torch.is_tensor(got), name
        print(outcomes)
    """
    output = run_with_workloads(code)
    assert "Tensor" in output and "Error" in output


def test_an_error_in_another_threads_share_is_an_exception():
    torch.set_num_threads(4)
    crow, col, b = torch.arange(0, 400_001, 20), torch.zeros(400_000, dtype=torch.long), torch.ones(5, 16)
    col[-1] = 5
    with pytest.raises(RuntimeError, match=r"got 5 at entry 399999"):
        mxops.csr_dot(crow, col, torch.ones(400_000), 5, b)
    assert mxops.csr_dot(crow, col.zero_(), torch.ones(400_000), 5, b).eq(20).all()
