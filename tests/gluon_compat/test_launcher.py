"""The three ways in: the launcher, install(), and plain imports."""

import subprocess
import sys
import textwrap

import pytest

import mxops.gluon_compat as mx

from support import in_own_namespace, output_of, run


def python(folder, *arguments, **files):
    for name, source in files.items():
        (folder / f"{name}.py").write_text(textwrap.dedent(source))
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, timeout=240
    )


def test_imports_load_only_what_they_need(tmp_path):
    program = """
        import sys
        import mxops.gluon_compat as mx
        assert {"cpu", "MXNetError"} <= set(dir(mx))
        assert not [name for name in sys.modules if "gluon_compat._operators" in name]
        mx.nd, mx.sym, mx.gluon.nn, mx.gluon.data, mx.mod, mx.io
        print([name for name in ("scipy.sparse", "torch._dynamo", "PIL", "cv2") if name in sys.modules])
    """
    run = python(tmp_path, "program.py", program=program)
    assert run.stdout == "[]\n", run.stderr


def test_script_gets_its_arguments_its_folder_and_its_exit_status(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/neighbour.py").write_text("from mxnet import nd\nvalue = nd.ones(3).sum().asscalar()")
    (tmp_path / "code/train.py").write_text(
        "import sys, neighbour\nprint(__name__, sys.argv, neighbour.value)\nsys.exit(7)"
    )
    run = python(tmp_path, "-m", "mxops.gluon_compat", "code/train.py", "-m", "--help")
    assert (run.returncode, run.stdout) == (7, "__main__ ['code/train.py', '-m', '--help'] 3.0\n"), run.stderr


def test_module_runs_and_so_do_the_programs_that_it_starts(tmp_path):
    tool = """
        import subprocess, sys, mxnet
        print(__name__, sys.argv[1:], flush=True)
        subprocess.run([sys.executable, "-c", "import mxnet.gluon.nn as nn; print(nn.Dense(2))"], check=True)
    """
    run = python(tmp_path, "-m", "mxops.gluon_compat", "-m", "tool", "x", tool=tool)
    assert run.stdout == "__main__ ['x']\nDense(None -> 2, linear)\n", run.stderr


@pytest.mark.parametrize(
    "arguments,message", [([], "usage:"), (["absent.py"], "can't open file 'absent.py'")]
)
def test_launcher_explains_a_bad_command(tmp_path, arguments, message):
    run = python(tmp_path, "-m", "mxops.gluon_compat", *arguments)
    assert run.returncode == 1 and message in run.stderr and "Traceback" not in run.stderr


def test_install_reaches_every_path_and_spawned_workers(tmp_path):
    work = """
        import mxnet.gluon.nn
        def double(x):
            return x * 2
    """
    main = """
        if __name__ == "__main__":
            import importlib, multiprocessing, pkgutil
            import mxops.gluon_compat as compat
            compat.install()
            compat.install()
            import mxnet, work
            for module in pkgutil.walk_packages(compat.__path__, "mxnet."):
                if "._" not in module.name:
                    twin = importlib.import_module(module.name.replace("mxnet", compat.__name__, 1))
                    assert importlib.import_module(module.name) is twin, module.name
                    assert twin.__spec__.name == twin.__name__
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.apply_async(work.double, [mxnet.nd.ones(2)]).get(120).asnumpy())
    """
    run = python(tmp_path, "main.py", main=main, work=work)
    assert run.stdout == "[2. 2.]\n", run.stderr


def test_a_real_mxnet_is_not_shadowed_and_not_silently_replaced(tmp_path):
    main = """
        from mxops.gluon_compat import autograd, gluon, install, nd
        import mxnet
        print(mxnet.real)
        install()
    """
    run = python(tmp_path, "main.py", main=main, mxnet="real = True")
    assert run.stdout == "True\n" and "mxnet is already imported" in run.stderr


def test_missing_names_are_reported_by_their_mxnet_names():
    with pytest.raises(AttributeError, match=r"mxnet\.ndarray\.contrib\.absent"):
        _ = mx.nd.contrib.absent
    with pytest.raises(AttributeError, match=r"mxnet\.rtc"):
        _ = mx.rtc


def test_mxnets_own_launcher(tmp_path):
    """It starts one command in every role. The scheduler lasts as long as the workers, on its own address."""
    (tmp_path / "train.py").write_text(
        """import pathlib, mxnet as mx
store, total = mx.kv.create("dist_sync"), mx.nd.zeros(1)
store.init(0, total), store.pushpull(0, mx.nd.ones(1) + store.rank, total)
rows = [row.split() for table in pathlib.Path("/proc/net").glob("tcp*") for row in open(table)]
listening = " ".join({row[1].split(":")[0] for row in rows if row[3] == "0A"})
print(f"{store.rank} {total.asscalar()} {listening}\\n", end="")  # in one piece
"""
    )
    start = f"{sys.executable} -m mxops.gluon_compat train.py"
    script = f"for role in worker server worker; do DMLC_ROLE=$role {start} & done; "
    script += f"DMLC_ROLE=scheduler {start} && echo end"
    settings = {"DMLC_PS_ROOT_URI": "127.0.0.1", "DMLC_PS_ROOT_PORT": 9091, "DMLC_NUM_WORKER": 2}
    command = [*in_own_namespace("net", "ip link set lo up"), "sh", "-c", script]
    lines = output_of(run(command, cwd=tmp_path, GLOO_SOCKET_IFNAME="lo", **settings)).splitlines()
    lines = [line for line in lines if not line.startswith("[")]
    assert sorted(lines[:2]) == ["0 3.0 0100007F", "1 3.0 0100007F"] and lines[2:] == ["end"]


def test_what_programs_took_for_granted(tmp_path):
    """Its first lines give this Python the start method that 3.14 has by default."""
    program = """
        import multiprocessing, multiprocessing.context as contexts
        contexts._default_context._default_context = contexts._concrete_contexts["forkserver"]
        import mxnet as mx
        from mxnet.base import NDArrayHandle, check_call
        from mxnet.contrib.tensorboard import LogMetricsCallback
        from mxnet.test_utils import get_cifar10, get_mnist_ubyte, get_zip_data
        assert multiprocessing.pool and multiprocessing.queues and multiprocessing.synchronize
        data = mx.gluon.data.ArrayDataset(mx.nd.arange(8)).transform(lambda x: 2 * x)
        total = sum(batch.sum() for batch in mx.gluon.data.DataLoader(data, 4, num_workers=1))
        print(total.astype(mx.nd.zeros(1, dtype="int32")).asnumpy())
    """
    done = python(tmp_path, "-m", "mxops.gluon_compat", "program.py", program=program)
    assert done.stdout == "[56]\n", done.stderr
