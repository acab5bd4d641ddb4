"""The tests of `mx.gpu(0)`, on a pretend GPU in a process of their own."""

import sys

import pytest

from support import ROOT, output_of, run

pytestmark = pytest.mark.slow


def on_a_pretend_gpu(*words, prelude=""):
    program = f"{prelude}\nimport pytest; raise SystemExit(pytest.main())"
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--device=pretend"]
    return run([sys.executable, "-c", program, *options, *words], 900, ROOT, OMP_NUM_THREADS=1)


def test_the_mxnet_interface_works_on_a_pretend_gpu():
    files = [f"tests/cuda/test_{name}.py" for name in ("mxnet", "crossing", "kvstore", "programs")]
    # The other programs would only repeat the recorded cases.
    chosen = "not test_program_prints or cnn_batchnorm or sparse_linear"
    assert " passed" in output_of(on_a_pretend_gpu(*files, "-k", chosen))


def test_a_pretend_gpu_catches_planted_faults():
    prelude = (
        "import mxops.gluon_compat as mx\n"
        "mx.image.RandomGrayAug.__call__ = lambda self, src: mx.nd.dot(src, self.mat)\n"
        "mx.nd.NDArray.asnumpy = lambda self: self._tensor.numpy()"
    )
    files = "tests/cuda/test_mxnet.py", "tests/cuda/test_crossing.py"
    result = on_a_pretend_gpu(*files, "-k", "augmenters or hawkes", prelude=prelude)
    assert "2 failed" in result.stdout and "type tensor to numpy" in result.stdout
