"""The stores on `mx.gpu(0)`. Functions without `test_` run on every worker."""

import numpy as np
import pytest

import mxops.gluon_compat as mx
from mxops.gluon_compat import nd

from ranks import Ranks
from support import ROOT, run_ranks

TWO_BIT = {"type": "2bit", "threshold": 0.75}


def pushed_and_pulled(name, contexts, compression):
    store, rows = mx.kv.create(name), nd.array([0, 2], contexts[0], "int64")
    if compression:
        store.set_gradient_compression(compression)
    values = np.random.RandomState(store.rank).randn(len(contexts), 300, 5).astype("float32")
    arrays = [nd.array(value, ctx) for value, ctx in zip(values, contexts)]
    store.init("dense", arrays[0])
    for _ in range(3):
        store.push("dense", [array.copy() for array in arrays])
    store.pull("dense", arrays)
    if not compression:
        sparse = [array.tostype("row_sparse") for array in arrays]
        store.init("rows", sparse[0])
        store.push("rows", sparse)
        store.row_sparse_pull("rows", sparse, row_ids=[rows] * len(sparse))
        arrays += sparse
    assert all(array._tensor.device == array.context._device for array in arrays)
    return [array.asnumpy() for array in arrays]


def beside_the_cpu(name, contexts, compression):
    on_cpu = [mx.cpu(number) for number in range(len(contexts))]
    want = pushed_and_pulled(name.replace("nccl", "device"), on_cpu, compression)
    np.testing.assert_allclose(pushed_and_pulled(name, contexts, compression), want, 1e-6, 1e-6)
    return bool(np.any(want))


@pytest.mark.parametrize(
    "name,compression", [("local", None), ("device", None), ("device", TWO_BIT), ("nccl", None)]
)
def test_one_process(gpu, name, compression):
    if gpu.type == "cpu" or (name == "nccl" and gpu.type != "cuda"):
        pytest.skip("needs a GPU")
    contexts = [mx.gpu(0), mx.gpu(mx.context.num_gpus() - 1), mx.cpu()]
    assert beside_the_cpu(name, contexts, compression)


@pytest.fixture(scope="module", params=["gloo", "cpu:gloo,cuda:nccl"], ids=["gloo", "nccl"])
def workers(request, real_gpu):
    pool = Ranks(2, 40, request.param)
    yield pool
    pool.close()


@pytest.mark.parametrize("compression", [None, TWO_BIT], ids=str)
def test_two_workers(workers, compression):
    assert workers.run(beside_the_cpu, "dist_device_sync", [mx.gpu(0)], compression) == [True, True]


def test_nccl_with_two_workers_on_one_gpu_names_the_cause(real_gpu, tmp_path):
    program = f"""
        import os, sys, torch.distributed as dist
        sys.path.insert(0, {str(ROOT)!r})
        import mxops.gluon_compat as mx
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", NCCL_NET="Socket")
        dist.init_process_group("cpu:gloo,cuda:nccl", "file://{tmp_path}/store", rank=rank, world_size=2)
        try:
            mx.kv.create("dist_sync").init(0, mx.nd.ones(3, mx.gpu(0)))
        except mx.MXNetError as error:
            print(error, flush=True)
        os._exit(0)
    """
    for output in run_ranks(program, tmp_path):
        assert "two processes use the same GPU" in output and "died" not in output, output
