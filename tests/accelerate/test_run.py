"""`python -m mxops run`."""

import re
import sys
import sysconfig
import textwrap
import venv
from pathlib import Path

import pytest

from mxops.__main__ import _main

from support import output_of, run

COMMAND = Path(sysconfig.get_path("scripts"), "mxops")


def write(path, code):
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(code))
    return path


def table(output, heading):
    lines = output.split(f"\n{heading} ")[1].split("\n\n")[0].splitlines()[1:]
    return {cells[0]: cells[1:] for cells in (re.split(r" {2,}", line) for line in lines)}


def test_a_program_sees_what_python_would_show_it(tmp_path):
    write(tmp_path / "site" / "sitecustomize.py", "import builtins; builtins.customised = True")
    script = write(
        tmp_path / "my code" / "show.py",
        """
        import importlib.util, sys
        print(sys.argv, sys.path, __name__, __file__, __debug__, customised, "torch" in sys.modules)
        print(importlib.util.find_spec("torch").origin)
        raise SystemExit(7)
        """,
    )
    words, options = (
        [script, "--report", "-h", "--", "a b"],
        {"PYTHONPATH": tmp_path / "site", "cwd": tmp_path},
    )
    got = run([sys.executable, "-Om", "mxops", "run", *words], **options)
    assert (got.returncode, got.stdout) == (7, run([sys.executable, "-O", *words], **options).stdout)


def test_the_report_covers_workers_that_are_killed_and_a_program_that_fails(tmp_path):
    write(
        tmp_path / "work.py",
        """
        import multiprocessing, os
        os.environ["OMP_NUM_THREADS"] = "1"
        import torch
        import torch.nn.functional as F

        def work(_):
            return torch.ones(9).softmax(0).sum().item()

        if __name__ == "__main__":
            assert torch.get_num_threads() == 1
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    pool.map(work, range(3))
            x = torch.ones(1, 1, 300, 300)
            x.topk(1), x.long().topk(1), x.long().topk(1), x[:0].topk(1), x.sort(), x.cumsum(0).lgamma()
            x + x, torch.add(x, x, out=x.clone())
            F.scaled_dot_product_attention(x, x, x)
            raise ValueError("as planned")
        """,
    )
    result = run(
        [COMMAND, "run", "--report", "--skip", "sort, mul", "-m", "work"], cwd=tmp_path, TMPDIR=tmp_path
    )
    ours, left = table(result.stdout, "operator"), table(result.stdout, "left to torch")
    assert result.returncode == 1 and "ValueError: as planned" in result.stdout
    assert ours["softmax"][::2] == ["6", "0"] and ours["topk"][::2] == ["1", "3", "not a float dtype"]
    assert int(ours["attention"][0]) + int(ours["attention"][2]) == 1
    assert "sort" not in ours and "sort" in left and "_softmax" not in left
    assert ours["add"][2] == "2" and not ours.keys() & left.keys()


def test_a_report_leaves_no_file_after_a_signal(tmp_path):
    script = write(tmp_path / "job.py", "import os; os.kill(os.getpid(), 9)")
    assert run([COMMAND, "run", "--report", script], TMPDIR=tmp_path).returncode == -9
    assert list(tmp_path.iterdir()) == [script]


def test_another_environments_python_and_commands_stay_its_own(tmp_path):
    venv.create(tmp_path, symlinks=True)
    python, code = tmp_path / "bin" / "python", "import sys; print(sys.prefix)"
    command = write(tmp_path / "bin" / "tool", f"#!{python}\n{code}")
    command.chmod(0o755)
    for words in ([python, "-c", code], [command]):
        assert output_of(run([COMMAND, "run", *words])).strip() == str(tmp_path)


def test_torch_and_mxops_may_be_imported_in_two_threads(tmp_path):
    script = write(
        tmp_path / "both.py",
        """
        import sys, threading, time
        first = threading.Thread(target=lambda: __import__("torch"))
        first.start()
        while "torch" not in sys.modules:
            time.sleep(0.001)
        import mxops, torch
        first.join()
        torch.ones(9).softmax(0)
        """,
    )
    output = output_of(run([COMMAND, "run", "--report", script]))
    assert "Error" not in output and table(output, "operator")["softmax"][0] == "1"


def test_under_torchrun_in_a_program_that_imports_mxops_itself(tmp_path):
    script = write(tmp_path / "train.py", "import mxops, torch; torch.ones(9).softmax(0)")
    launcher = ["torchrun", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", 0]
    output = output_of(run([sys.executable, "-m", "mxops", "run", "--report", *launcher, script]))
    assert table(output, "operator")["softmax"][0] == "2"


@pytest.mark.parametrize(
    "words,message",
    [
        ([], "expected a script"),
        (["nope.py"], "can't open 'nope.py'"),
        (["--only", "mmm", __file__], "'mmm'"),
    ],
)
def test_mistakes_are_named(words, message, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["mxops", "run", *words])
    with pytest.raises(SystemExit, match="2"):
        _main()
    assert message in capsys.readouterr().err
