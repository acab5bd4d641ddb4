import json
import sys
import textwrap

import pytest

from mxops.__main__ import _main

from support import output_of, run


@pytest.fixture
def scan(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(files, target="."):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        monkeypatch.setattr(sys, "argv", ["mxops", "scan", target])
        return _main(), capsys.readouterr().out.splitlines()

    return call


# A comment gives what is to be reported for its line.
PROGRAMS = {
    "imports": """
        import mxnet as mx, mxnet.gluon.nn
        import mxnet.absent as gone  # mxnet.absent
        from mxnet.gluon import (nn as layers,
            Absent)  # mxnet.gluon.Absent
        from .mxnet import local
        mx.nd.zeros(3).anything, layers.Dense, mx.io.CSVIter, mx.__version__, local.x
        mxnet.nd.absent(1)  # mxnet.nd.absent
        layers.Dense(layers.Absent())  # mxnet.gluon.nn.Absent
        getattr(mx.sym, "absent")  # mxnet.sym.absent
        getattr(mx.sym, "absent", None), hasattr(mx, "absent")
        mx.nd.patched = 1
        mx.contrib.amp.init()
        raise SystemExit("this file was run")
    """,
    "aliases": """
        try:
            import mxnet as mx
        except ImportError:
            mx = None
        def early():
            return late.absent  # mxnet.gluon.absent
        late, other = mx.gluon, 3
        space = mx.nd if other else None
        space.absent  # mxnet.nd.absent
        if other:
            library = mx.sym
        else:
            import numpy as library
        library.absent  # mxnet.sym.absent
    """,
    "fallbacks": """
        try:
            from mxnet.metric import Accuracy
        except ImportError:
            from mxnet.gluon.metric import Accuracy
        try:
            from mxnet.gluon import metric
        except ImportError:
            from mxnet import metric
        metric.Absent  # mxnet.metric.Absent
    """,
    "shadows": """
        from mxnet import image, init
        def parameter(image):
            return image.shape
        def local():
            init = dict()
            return init.keys(), [image.size for image in ()]
        class Holder:
            init = 3
            def method(self):
                return init.absent  # mxnet.init.absent
        image = image.imread("a")
        image.shape
    """,
    "F": """
        class Net:
            def hybrid_forward(self, G, x):
                G.relu(x), G.contrib.box_nms, G.var
                return (lambda: G.contrib.absent(x))()  # F.contrib.absent
        import mxnet, torch.nn.functional as F
        def helper(F, x):
            return F.np.kron(F.np.sum(x), F.npx.relu(x))  # F.np.kron
        def solve(F):
            return F.shape, F.T
        F.gelu
    """,
    "numpy": """
        import mxnet as mx, numpy
        from mxnet import np, npx
        npx.set_np()
        np.npv(0, np.cov(np.ones(1)))  # mxnet.np.npv
        np.random.seed(np.random.normal(numpy.pi))  # mxnet.np.random.seed
        mx.nd.ones(1).as_np_ndarray()
        @mx.use_np
        def function(): ...
    """,
    "stars": """
        from mxnet import *
        from mxnet.gluon.nn import *
        nd.absent  # mxnet.nd.absent
        print(Dense(3), defined)
        Absent(3)  # mxnet.gluon.nn.Absent
        def defined(): ...
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_unsupported_names_are_listed_with_their_lines(scan, name):
    source = textwrap.dedent(PROGRAMS[name])
    lines = enumerate(source.splitlines(), 1)
    expected = [f"a/b.py:{number}: {line.split('# ')[1]}" for number, line in lines if "# " in line]
    assert scan({"a/b.py": source}) == (1, expected)


def test_supported_code_passes(scan):
    files = {
        "a.py": "\ufeffimport mxnet as mx\r\nx = " + " + ".join(["mx.nd.ones(1)"] * 900),
        "b.py": "# coding: latin-1\nname = 'é'".encode("latin-1"),
        ".ipynb_checkpoints/c.py": "import mxnet.absent",
        "env/pyvenv.cfg": "",
        "env/d.py": "import mxnet.absent",
    }
    assert scan(files) == (0, [])
    assert scan({}, "env/d.py") == (1, ["env/d.py:1: mxnet.absent"])


def test_notebooks(scan):
    sources = [
        "!pip list\n%matplotlib inline\nimport mxnet as mx",
        "%%bash\nls -l /",
        "%%time\n\nmx.absent",
        "f(",
    ]
    cells = [{"cell_type": "markdown", "source": "mx.prose"}]
    cells += [{"cell_type": "code", "source": source.splitlines(True)} for source in sources]
    status, (found, unread) = scan({"n.ipynb": json.dumps({"cells": cells})})
    assert (status, found) == (1, "n.ipynb:cell 4:3: mxnet.absent")
    assert unread.startswith("n.ipynb:cell 5:1: not scanned")


@pytest.mark.parametrize(
    "name,content",
    [
        ("a.py", "print 'old'"),
        ("a.py", "name = 'é'".encode("latin-1")),
        ("a.py", "x = 1".encode("utf-16")),
        ("a.py", "x" + "+x" * 100_000),
        ("a.ipynb", "{"),
        ("a.ipynb", "[]"),
    ],
    ids=range(6),
)
def test_files_that_do_not_parse_are_reported(scan, name, content):
    status, (line,) = scan({name: content})
    assert status == 1 and line.startswith(name) and "not scanned" in line


def test_nothing_to_scan_is_not_a_success(scan):
    assert scan({}) == (2, [])
    with pytest.raises(SystemExit, match="2"):
        scan({}, "absent")


def test_other_commands_do_not_load_gluon_compat():
    code = "import sys, mxops.__main__ as m; m._main(); print('mxops.gluon_compat' in sys.modules)"
    assert output_of(run([sys.executable, "-c", code, "info"])).splitlines()[-1] == "False"


def test_what_numpy_has_removed_from_its_arrays(scan):
    lines = ["a.tostring()", "ElementTree.tostring(a)", "float(a.asnumpy() / 2)", "float(a.asnumpy()[0])"]
    lines += ["'%s %.2f' % (a.asnumpy(), 1)", "'%s %.2f' % (1, a.asnumpy())"]
    status, found = scan({"a.py": "\n".join(lines)})
    assert (status, [line.split(":")[1] for line in found]) == (1, ["1", "3", "6"])
    assert "tobytes" in found[0] and ".item()" in found[1]
