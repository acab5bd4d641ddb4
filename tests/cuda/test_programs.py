"""Whole MXNet programs, with `mx.gpu(0)` wherever they would have used the CPU."""

import json

import pytest

from differential import assert_same
from support import ROOT, output_of, run_python

PROGRAMS = sorted((ROOT / "tests/gluon_compat/programs").glob("*.py"))


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_program_prints_what_mxnet_printed(program, gpu):
    code = f"""
        import runpy, torch, mxops.gluon_compat
        if {gpu.type == "pretend"}:
            import pretend_gpu
            pretend_gpu.plug_in()
        torch.backends.cudnn.allow_tf32 = False
        mxops.gluon_compat.install()
        import mxnet as mx
        ctx = mx.Context({"cpu" if gpu.type == "cpu" else "gpu"!r})
        mx.cpu = lambda: ctx
        with ctx:
            runpy.run_path({str(program)!r}, run_name="__main__")
    """
    printed = output_of(run_python(code, PYTHONPATH=f"{ROOT}:{ROOT}/tests")).splitlines()[-1]
    assert_same(json.loads(printed), json.loads(program.with_suffix(".json").read_text()), program.stem)
