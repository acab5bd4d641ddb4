import contextlib
import gc
import os

import pytest
import torch
from hypothesis import HealthCheck, Phase, settings

from mxops._loader import native

from on_device import KernelsOn
from support import on_machine

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports ONNX Runtime

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=120,
    suppress_health_check=list(HealthCheck),
)
# For a longer search with fresh examples: pytest --hypothesis-profile=explore
settings.register_profile("explore", settings.get_profile("seeded"), derandomize=False, max_examples=1500)
# Time on a GPU is short, and after an illegal access there every smaller example fails too.
settings.register_profile("unshrunk", settings.get_profile("seeded"), phases=[Phase.explicit, Phase.generate])
settings.register_profile("brief", settings.get_profile("unshrunk"), max_examples=10)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--device", help="for tests/cuda, and the tests marked `kernel`: cuda, cpu or pretend")
    parser.addoption("--isa", choices=["best", *native.supported_isas()], help="instead of each of them")
    parser.addoption("--share", default="0/1", metavar="I/N", help="run every Nth test, from number I on")


def pytest_generate_tests(metafunc):
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if marks & {"kernel", "cpu_kernel", "byte_kernel"}:
        chosen = metafunc.config.getoption("isa") or (metafunc.config.getoption("device") and "best")
        # Levels such as avx512_vnni have only the kernels on bytes for their own.
        each = [name for name in native.supported_isas() if "byte_kernel" in marks or "_" not in name]
        isas = [native.isa() if chosen == "best" else chosen] if chosen else each
        metafunc.parametrize("isa", isas, indirect=True)


def pytest_collection_modifyitems(config, items):
    first, step = map(int, config.getoption("share").split("/"))
    items[:] = items[first::step]
    # It builds for minutes, so it starts first while the other process does the rest.
    items.sort(key=lambda item: item.path.name != "test_install.py")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all the tests and their cases


@pytest.fixture(autouse=True)
def isa(request, monkeypatch):
    before = native.isa()
    name = getattr(request, "param", before)
    native.select_isa(name)
    monkeypatch.setenv("MXOPS_ISA", name)  # for child processes
    yield name
    native.select_isa(before)


@pytest.fixture(autouse=True)
def device(request):
    name = request.node.get_closest_marker("kernel") and request.config.getoption("device")
    with KernelsOn(name) if name else contextlib.nullcontext():
        yield name or "cpu"


@pytest.fixture
def always():
    """Whatever this processor gains, so that a test cannot pass on torch's kernel."""
    with on_machine(always=True):
        yield


@pytest.fixture(autouse=True)
def seed_and_threads():
    threads = torch.get_num_threads()
    # torch.manual_seed formats a stack trace for each kind of device, which takes longer than most tests.
    (torch if torch.cuda.is_available() else torch.default_generator).manual_seed(0)
    yield
    torch.set_num_threads(threads)
