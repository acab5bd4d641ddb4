"""Real ranks for tests. They meet through a file and talk over loopback."""

import copy
import datetime
import gc
import multiprocessing
import os
import runpy
import tempfile
import traceback

import pytest
import torch
import torch.distributed as dist
from torch.distributed._composable.replicate import replicate
from torch.nn.parallel import DistributedDataParallel

import mxops


def _serve(rank, size, folder, timeout, backend, pipe):
    # NCCL refuses two ranks on one GPU, unless it believes them to be on different machines.
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo", NCCL_HOSTID=f"rank{rank}")
    os.environ.update(NCCL_NET="Socket")
    torch.set_num_threads(1)
    limit = datetime.timedelta(seconds=timeout)
    dist.init_process_group(backend, f"file://{folder}/store", limit, size, rank)
    modules = {}
    # Each job's scalers are made after the heap is frozen, below.
    mxops.ddp._discovery._is_heap_frozen = lambda: False
    while job := pipe.recv():
        path, name, args = job
        try:
            modules[path] = modules.get(path) or runpy.run_path(path)
            gc.collect()  # the last job's models and scalers
            gc.freeze()  # walking torch's own objects would take most of each test
            torch.manual_seed(0)
            pipe.send((True, modules[path][name](*args)))
        except BaseException:
            pipe.send((False, traceback.format_exc()))


class Ranks:
    """Processes that stay up from one test to the next, and start afresh after a failure."""

    def __init__(self, size, timeout=60, backend="gloo"):
        self.size, self.timeout, self.backend, self.workers = size, timeout, backend, []

    def _start(self):
        self.folder = tempfile.TemporaryDirectory()
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(
            ["torch._dynamo", "torch.distributed.fsdp", "torch.distributed.checkpoint", "pytest", "mxops.ddp"]
        )
        for rank in range(self.size):
            ours, theirs = context.Pipe()
            process = context.Process(
                target=_serve, args=(rank, self.size, self.folder.name, self.timeout, self.backend, theirs)
            )
            process.start()
            theirs.close()
            self.workers.append((process, ours))

    def run(self, function, *args, dying=()):
        """Calls a module-level function on every rank, and returns the results of those that do not die."""
        if not self.workers:
            self._start()
        for _, pipe in self.workers:
            pipe.send((function.__code__.co_filename, function.__name__, args))
        results = []
        try:
            for rank, (_, pipe) in enumerate(self.workers):
                if rank not in dying:
                    assert pipe.poll(180), f"rank {rank} hangs"
                    succeeded, result = pipe.recv()
                    if not succeeded:
                        pytest.fail(f"on rank {rank}:\n{result}", pytrace=False)
                    results.append(result)
        except BaseException:
            self.close()
            raise
        return results

    def close(self):
        for process, pipe in self.workers:
            process.kill()
            process.join()
            pipe.close()
        if self.workers:
            self.folder.cleanup()
        self.workers = []


class Given(torch.nn.Module):
    """A model whose gradients are its inputs. None leaves a parameter unused."""

    def __init__(self, parameters):
        super().__init__()
        self.weights = torch.nn.ParameterList(parameters)

    def forward(self, gradients):
        return sum((w * g).sum().float() for w, g in zip(self.weights, gradients) if g is not None)


# Compressed with a ragged last block, exact, compressed, just too small to compress, and just large enough.
SHAPES = [(100, 131), (7,), (64, 256), (4095,), (4096,)]


def given(shapes=SHAPES, dtype=torch.float32):
    return Given([torch.zeros(shape, dtype=dtype) for shape in shapes])


def hooked(module, state=None, **options):
    model = DistributedDataParallel(module, **{"bucket_cap_mb": 0.02, **options})
    state = state or mxops.ddp.CompressionState()
    model.register_comm_hook(state, mxops.ddp.compressed_allreduce_hook)
    return model, state


def random_gradients(module, step):
    generator = torch.Generator().manual_seed(1000 * step + dist.get_rank())
    return [torch.randn(w.shape, generator=generator).to(w.dtype) for w in module.parameters()]


def assert_same_on_all_ranks(tensors, group=None):
    mine = torch.cat([t.to_dense().contiguous().view(-1).view(torch.uint8) for t in tensors])
    everyone = [torch.empty_like(mine) for _ in range(dist.get_world_size(group))]
    dist.all_gather(everyone, mine, group)
    assert all(torch.equal(theirs, mine) for theirs in everyone)


def summed(tensor, group=None):
    total = tensor.double().contiguous().clone()
    dist.all_reduce(total, group=group)
    return total


class Ledger:
    """Checks that ranks agree bit for bit, and that what was applied plus the residuals is the true sum."""

    def __init__(self, module, state, group=None):
        self.parameters, self.state, self.group = list(module.parameters()), state, group
        self.owed = [torch.zeros(p.shape, dtype=torch.float64) for p in self.parameters]
        self.applied = copy.deepcopy(self.owed)

    def owe(self, gradients):
        for owed, gradient in zip(self.owed, gradients):
            owed += 0 if gradient is None else gradient.to_dense()

    def apply(self, scale=1.0, compare=True):
        if compare:
            assert_same_on_all_ranks([p.grad for p in self.parameters if p.grad is not None], self.group)
        for applied, p in zip(self.applied, self.parameters):
            applied += 0 if p.grad is None else p.grad.to_dense().double() / scale
            p.grad = None

    def step(self, model, gradients):
        self.owe(gradients)
        model(gradients).backward()
        self.apply()

    def settle(self, atol=2e-5, applied_from=0):
        residuals = self.state.state_dict()["residuals"]
        if self.state.bits == 4:
            assert not residuals
            return self.settle_roughly(applied_from)
        held_anywhere = summed(
            torch.tensor(sum(int(r.count_nonzero()) for r in residuals.values())), self.group
        )
        assert held_anywhere > 0, "nothing was compressed"
        for position, (owed, applied) in enumerate(zip(self.owed, self.applied)):
            dist.broadcast(applied, group=self.group, group_src=applied_from)
            held = summed(residuals.get(position, torch.zeros_like(owed)), self.group)
            total = applied * dist.get_world_size(self.group) + held
            torch.testing.assert_close(total, summed(owed, self.group), rtol=0, atol=atol)

    def settle_roughly(self, applied_from):
        """Four bits keep no residuals, but their errors are unbiased."""
        errors = []
        for owed, applied in zip(self.owed, self.applied):
            dist.broadcast(applied, group=self.group, group_src=applied_from)
            mean = summed(owed, self.group) / dist.get_world_size(self.group)
            errors.append((applied - mean).norm() / mean.norm().clamp(min=1e-30))
        assert 0.04 < max(errors) < 0.22, errors


def sharded(module, **options):
    """Shards each child that holds parameters, and then the whole."""
    from torch.distributed.fsdp import fully_shard

    for child in module.children():
        if list(child.parameters()) and not isinstance(child, torch.nn.ParameterList):
            fully_shard(child, **options)
    return fully_shard(module, **options)


def wrapped(module, kind):
    return {"ddp": DistributedDataParallel, "replicate": replicate, "fsdp": sharded}[kind](module)


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
