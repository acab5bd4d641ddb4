"""Loading weights takes little more memory than the weights."""

import subprocess
import sys

import pytest

import mxops.gluon_compat as mx

MEASURE = """
import re, sys
from mxops.gluon_compat import gluon, nd

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

net = gluon.nn.HybridSequential(prefix="net_")
with net.name_scope():
    net.add(*(gluon.nn.Dense(4096, use_bias=False) for _ in range(4)))
stem, before = sys.argv[1], peak()
loaded = eval(sys.argv[2])
print((peak() - before) / (4 * 4096 * 4096 * 4))
"""


@pytest.fixture(scope="module")
def stem(tmp_path_factory):
    stem = str(tmp_path_factory.mktemp("weights") / "net")
    net = mx.gluon.nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(*(mx.gluon.nn.Dense(4096, use_bias=False, in_units=4096) for _ in range(4)))
    net.initialize("ones")
    net.hybridize()
    net(mx.nd.ones((1, 4096)))
    net.export(stem)
    net.save_parameters(f"{stem}.params")
    return stem


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        "nd.load(stem + '.params')",
        "net.load_parameters(stem + '.params')",
        "gluon.SymbolBlock.imports(stem + '-symbol.json', ['data'], stem + '-0000.params')",
    ],
)
def test_peak_stays_under_six_fifths_of_the_weights(stem, call):
    share = float(subprocess.check_output([sys.executable, "-c", MEASURE, stem, call], timeout=240))
    assert 0.9 < share < 1.2
