"""Inputs and comparisons that several test files use."""

import contextlib
import math
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from hypothesis import strategies as st

from mxops._loader import native

ROOT = Path(__file__).resolve().parents[1]
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
# A few roundings in float32 and float64; one in the half types, which compute in float32.
RTOL = {torch.float32: 4e-6, torch.float64: 1e-13, torch.float16: 1e-3, torch.bfloat16: 8e-3}
LAYOUTS = ["contiguous", "permuted", "gapped", "unaligned", "expanded"]

each_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)
floats = st.sampled_from(FLOATS)
# Around every vector width and unrolled multiple of it.
sizes = st.one_of(st.integers(0, 10), st.sampled_from([15, 16, 17, 31, 32, 33, 63, 64, 65, 129, 257, 1025]))


def shapes(min_rank=0, max_rank=4, most=40_000):
    return st.lists(sizes, min_size=min_rank, max_size=max_rank).filter(
        lambda shape: math.prod(shape) <= most
    )


def special_values(dtype):
    info = torch.finfo(dtype)
    return [
        math.nan,
        -math.nan,
        math.inf,
        -math.inf,
        0.0,
        -0.0,
        1.0,
        -1.0,
        2.0,
        info.max,
        info.min,
        info.tiny / 4,
    ]


def with_layout(x, layout, order=None):
    """`x` with other strides. An expanded tensor repeats its first slice."""
    if layout == "permuted":
        order = list(range(x.dim()))[::-1] if order is None else order
        return torch.empty_permuted(x.shape, order, dtype=x.dtype).copy_(x)
    if layout == "gapped":
        return x.new_zeros((*x.shape, 2))[..., 1].copy_(x)
    if layout == "unaligned":
        return x.new_zeros(x.numel() + 1)[1:].view(x.shape).copy_(x)
    if layout == "expanded" and x.dim() and x.numel():
        return x.narrow(order[0] if order else 0, 0, 1).expand(x.shape)
    return x


@st.composite
def tensors(draw, shape, dtype, special=True, scale=3.0):
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**16)))
    x = (torch.randn(shape, generator=generator, dtype=torch.float64) * scale).to(dtype)
    if special and dtype.is_floating_point and x.numel():
        for value in draw(st.lists(st.sampled_from(special_values(dtype)), max_size=5)):
            x.view(-1)[torch.randint(x.numel(), (draw(st.integers(1, 3)),), generator=generator)] = value
    return with_layout(x, draw(st.sampled_from(LAYOUTS)), draw(st.permutations(range(len(shape)))))


def assert_near(got, want, atol=0.0, slack=1):
    """`got` is the float64 `want` within the precision of its own dtype."""
    info = torch.finfo(got.dtype)
    want = want.detach().double()
    want = torch.where(want.to(got.dtype).isinf(), want * math.inf, want)
    floor = info.tiny * info.eps if got.dtype == torch.float16 else info.tiny
    torch.testing.assert_close(
        got.detach().double(),
        want,
        rtol=RTOL[got.dtype] * slack,
        atol=float(torch.as_tensor(atol, dtype=torch.float64).detach()) + floor,
        equal_nan=True,
    )


def relative_error(got, want):
    return ((got.double() - want.double()).norm() / want.double().norm()).item()


def assert_identical(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)


def assert_same_layout(got, want):
    if want.numel():
        assert [(n, s) for n, s in zip(got.shape, got.stride()) if n > 1] == [
            (n, s) for n, s in zip(want.shape, want.stride()) if n > 1
        ]


def at_each_thread_count(call):
    """The result of `call`, which must be the same at any thread count."""
    before, results = torch.get_num_threads(), []
    for threads in (1, 2, 3, 7):
        torch.set_num_threads(threads)
        results.append(call())
    torch.set_num_threads(before)
    for result in results[1:]:
        assert_identical(result, results[0])
    return results[0]


@contextlib.contextmanager
def on_machine(**facts):
    """Pretends that the machine is another. With `always=True`, our kernels take whatever they can."""
    before = native.machine_facts()
    assert facts.keys() <= before.keys()
    native.set_machine_facts(before | facts)
    try:
        yield
    finally:
        native.set_machine_facts(before)


def on_other_device(op, *args):
    """Runs, on CPU tensors, the formula that a device without a kernel gets."""
    return op.default.redispatch(torch.DispatchKeySet(torch.DispatchKey.XLA), *args)


def run(command, timeout=120, cwd=None, **env):
    """Runs a command with these variables (None unsets one), and ends all it started if it hangs."""
    env = {name: str(value) for name, value in (os.environ | env).items() if value is not None}
    child = subprocess.Popen(
        list(map(str, command)),
        cwd=cwd,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        output = child.communicate(timeout=timeout)[0]
    except subprocess.TimeoutExpired:
        os.killpg(child.pid, signal.SIGKILL)
        pytest.fail(f"still running after {timeout} s\n{child.communicate()[0]}")
    return subprocess.CompletedProcess(command, child.returncode, output)


def run_python(code, **options):
    return run([sys.executable, "-c", textwrap.dedent(code)], **options)


def output_of(result):
    assert result.returncode == 0, result.stdout[-4000:]
    return result.stdout


def run_ranks(code, folder):
    """The outputs of two whole programs that run side by side in `folder`, each knowing its `rank`."""
    programs = [f"rank = {rank}\n{textwrap.dedent(code)}" for rank in range(2)]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda program: output_of(run_python(program, cwd=folder)), programs))


def in_own_namespace(kind, setup):
    """What goes before a command, so that it runs in a new namespace after the shell line `setup`."""
    prefix = ["unshare", "--user", "--map-root-user", f"--{kind}", "sh", "-c", setup + ' && exec "$@"', "sh"]
    if not shutil.which("unshare") or run([*prefix, "true"]).returncode:
        pytest.skip(f"needs unshare, and the right to make a {kind} namespace for '{setup}'")
    return prefix
