"""The shell samples in the docs, as they stand there, in a network of their own."""

import os
import re
import sys
from pathlib import Path

import pytest
import torch

from mxops.gluon_compat import gluon, nd, to_source

from support import ROOT, in_own_namespace, output_of, run

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
# `.ci/run` itself calls make. The others have tests of their own, at sizes that fit a test.
TESTED_ELSEWHERE = {
    "make ": ".ci/run",
    "pip install": "tests/package/test_install.py",
    "python tests/cuda/run.py": "tests/cuda/test_run.py",
    "python benchmarks/softmax_accuracy.py": "tests/package/test_command_line.py",
    "python examples/": "tests/package/test_examples.py",
    "examples/ddp_digits.py": "tests/ddp/test_network.py",
}
COMMANDS = sorted(
    {
        line.partition("  # ")[0].strip()
        for page in PAGES
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
        for line in block.replace("\\\n", "").splitlines()
        if not any(words in line for words in TESTED_ELSEWHERE)
    }
)
TORCH_PROGRAM = "import torch\nprint('sum', int(torch.ones(4).softmax(0).sum()))"
MXNET_PROGRAM = "import mxnet as mx\nprint('sum', int(mx.nd.ones(4).softmax().sum().asscalar()))"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "my_project").mkdir()
    (tmp_path / "my_project/train.py").write_text(MXNET_PROGRAM)
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Conv2D(2, 3), gluon.nn.GlobalAvgPool2D(), gluon.nn.Dense(2))
    net.initialize()
    net.hybridize()
    net(nd.ones((1, 3, 8, 8)))
    net.export(str(tmp_path / "model"))
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS)
def test_command(command, project):
    (project / "train.py").write_text(MXNET_PROGRAM if "gluon_compat" in command else TORCH_PROGRAM)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    private = in_own_namespace("net", "ip link set lo up")
    output = output_of(run([*private, "sh", "-c", command], cwd=project, timeout=300, PATH=path))
    if "train.py" in command:
        assert "sum 1" in output
    elif " convert " in command:
        assert (project / (command.partition("-o ")[2] or "model.pt2")).exists()
    else:
        assert output.strip()


def test_the_other_commands_name_what_exists():
    text = "".join(page.read_text() for page in PAGES)
    targets = re.search(r"\.PHONY: (.*)", (ROOT / "Makefile").read_text())[1].split()
    assert set(re.findall(r"(?:^|`)make ([a-z-]+)", text, re.MULTILINE)) <= set(targets)
    scripts = re.findall(r"\b(?:benchmarks|examples|tools)/\w+\.py", text)
    assert [file for file in [*scripts, *TESTED_ELSEWHERE.values()] if not (ROOT / file).exists()] == []


class LanguageModel(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.encoder, self.dropout = gluon.nn.Embedding(500, 64), gluon.nn.Dropout(0.2)
        self.lstm = gluon.rnn.LSTM(64, 2, dropout=0.2, input_size=64)
        self.decoder = gluon.nn.Dense(500, in_units=64, params=self.encoder.params)

    def hybrid_forward(self, F, tokens, state, cell):
        x, states = self.lstm(self.dropout(self.encoder(tokens)), [state, cell])
        return self.decoder(self.dropout(x).reshape((-1, 64))), *states


@pytest.mark.slow
def test_the_source_that_is_shown_computes_its_model(tmp_path):
    (shown,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/convert.md").read_text(), re.DOTALL)
    net, inputs = LanguageModel(), [torch.randint(500, (12, 2)), *torch.randn(2, 2, 2, 64)]
    net.initialize()
    arrays = [nd.array(x.numpy()) for x in inputs]
    to_source(net, tmp_path / "model.py", *arrays)
    exec(shown, names := {"__file__": tmp_path / "model.py", "__name__": "model"})
    for got, wanted in zip(names["load"]()(*inputs), net(*arrays)):
        torch.testing.assert_close(got, torch.from_numpy(wanted.asnumpy()))
