import pytest
import torch

import mxops.gluon_compat as mx


@pytest.fixture(scope="session")
def gpu(request):
    """The device under test. `--device cpu` tries a test's own logic, and `--device pretend` device rules."""
    kind = request.config.getoption("device") or "cuda"
    if kind == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if kind == "pretend":
        import pretend_gpu

        pretend_gpu.plug_in()
    # Recorded answers and references have all of float32's digits.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield torch.device("cpu") if kind == "cpu" else torch.device(kind, 0)


@pytest.fixture(scope="session")
def real_gpu(gpu):
    if gpu.type != "cuda":
        pytest.skip("needs a real GPU")
    return gpu


@pytest.fixture
def ctx(gpu):
    return mx.cpu() if gpu.type == "cpu" else mx.gpu(0)
