"""The hook with each feature of DDP. Functions without `test_` run on every rank."""

import contextlib
import copy
import gc
import threading
import warnings
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_wrapper
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel

import mxops
from mxops.ddp import CompressionState, _exchange, compressed_allreduce_hook

from ranks import Given, Ledger, assert_same_on_all_ranks, given, hooked, random_gradients, summed

each_code = pytest.mark.parametrize("code", [{}, {"bits": 2}, {"threshold": 0.75}], ids=str)


def conserve(code, options, dtypes=(torch.float32,), atol=2e-5):
    module = Given([w for dtype in dtypes for w in given(dtype=dtype).weights])
    model, state = hooked(module, CompressionState(**code), **options)
    ledger = Ledger(module, state)
    for step in range(5):
        ledger.step(model, random_gradients(module, step))
    ledger.settle(atol)
    assert state.steps == 5


@each_code
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bucket_cap_mb": 25},
        {"gradient_as_bucket_view": True},
        {"static_graph": True},
        {"find_unused_parameters": True},
    ],
    ids=str,
)
def test_buckets_and_their_rebuild(ranks, code, options):
    ranks.run(conserve, code, options)


@each_code
@pytest.mark.parametrize(
    "dtype,atol", [(torch.float64, 2e-5), (torch.float16, 0.02), (torch.bfloat16, 0.15)], ids=str
)
def test_other_dtypes_beside_float32(ranks, code, dtype, atol):
    # Half-precision means are rounded as they are applied. With static_graph, this gives a first step of
    # several buckets, none of which is marked as the last.
    ranks.run(conserve, code, {"static_graph": True}, (dtype, torch.float32), atol)


def against_the_definitions():
    module, size = given(), dist.get_world_size()
    model, _ = hooked(module)
    gradients = random_gradients(module, 0)
    model(gradients).backward()
    for weight, gradient in zip(module.weights, gradients):
        mean = summed(gradient) / size
        error = (weight.grad - mean).norm() / mean.norm()
        assert error < 2e-7 if weight.numel() < 4096 else 0.03 < error < 0.2

    module = given()
    model, _ = hooked(module, CompressionState(threshold=0.5))
    residuals = [torch.zeros_like(weight) for weight in module.weights]
    for step in range(3):
        module.zero_grad()
        model(gradients := random_gradients(module, step)).backward()
        for weight, gradient, residual in zip(module.weights, gradients, residuals):
            sent = mxops.dequantize_2bit(mxops.quantize_2bit(gradient, residual, 0.5), weight.numel(), 0.5)
            torch.testing.assert_close(weight.grad.flatten(), summed(sent).float() / size)


def test_small_tensors_are_exact_and_a_threshold_gives_mxnets_mean(ranks):
    ranks.run(against_the_definitions)


def accumulate():
    model, state = hooked(module := given(), CompressionState(bits=2))
    ledger = Ledger(module, state)
    for step in range(6):
        ledger.owe(gradients := random_gradients(module, step))
        with model.no_sync() if step % 3 < 2 else contextlib.nullcontext():
            model(gradients).backward()
        if step % 3 == 2:
            ledger.apply()
    ledger.settle()
    assert state.steps == 2


def test_no_sync(ranks):
    ranks.run(accumulate)


def leave_unused(code, skip):
    options = {"find_unused_parameters": True, "skip_all_reduce_unused_params": skip, "bucket_cap_mb": 1e-5}
    model, state = hooked(module := given(), CompressionState(**code), **options)
    ledger = Ledger(module, state)
    for step in range(6):
        gradients = [3 * gradient for gradient in random_gradients(module, step)]
        if skip or step % 2:
            gradients[0] = None  # on every rank, and in the last bucket
        if not skip and dist.get_rank() == step % dist.get_world_size():
            gradients[2] = None
        ledger.step(model, gradients)
    ledger.settle()
    assert state.steps == 6


@each_code
@pytest.mark.parametrize("skip", [False, True], ids=["reduced", "skipped"])
def test_unused_parameters(ranks, code, skip):
    ranks.run(leave_unused, code, skip)


def join(code):
    model, state = hooked(module := given(), CompressionState(**code))
    ledger = Ledger(module, state)
    with Join([model]), warnings.catch_warnings():
        warnings.filterwarnings("error", "mxops")  # an idle rank sends nothing, and that is no fault
        for step in range(2 * dist.get_rank()):  # rank 0 has no data at all
            ledger.owe(gradients := random_gradients(module, step))
            model(gradients).backward()
            ledger.apply(compare=False)
    ledger.settle(applied_from=dist.get_world_size() - 1)
    ledger.step(model, random_gradients(module, 9))


@each_code
def test_join(ranks, code):
    ranks.run(join, code)


def join_and_divide_by_those_left():
    model, _ = hooked(module := given())
    with Join([model], divide_by_initial_world_size=False):
        for _ in range(dist.get_rank() + 1):
            module.zero_grad()
            model([torch.full_like(weight, 3) for weight in module.weights]).backward()
            assert all(abs(weight.grad.mean() - 3) < 0.05 for weight in module.weights)


def test_join_that_divides_by_the_ranks_still_training(ranks):
    ranks.run(join_and_divide_by_those_left)


class Network(torch.nn.Module):
    def __init__(self, sparse):
        super().__init__()
        self.embedding = torch.nn.Embedding(300, 16, sparse=sparse)
        self.convolution = torch.nn.Conv2d(16, 40, 3).to(memory_format=torch.channels_last)
        self.head = torch.nn.Linear(160, 50)

    def forward(self, tokens):
        return (
            self.head(self.convolution(self.embedding(tokens).permute(0, 3, 1, 2)).tanh().flatten(1))
            .square()
            .sum()
        )


def real_model(sparse, view, compiled):
    module = Network(sparse)
    twin = copy.deepcopy(module)
    model, state = hooked(module, gradient_as_bucket_view=view, bucket_cap_mb=1 if compiled else 0.02)
    model = torch.compile(model, backend="aot_eager") if compiled else model
    ledger = Ledger(module, state)
    torch.manual_seed(dist.get_rank())
    for _ in range(4):
        tokens = torch.randint(300, (3, 4, 4))
        ledger.owe(torch.autograd.grad(twin(tokens), list(twin.parameters())))
        model(tokens).backward()
        assert module.embedding.weight.grad.is_sparse == sparse
        ledger.apply()
    ledger.settle(1e-4)


@pytest.mark.parametrize("view", [False, True], ids=["copied", "view"])
def test_sparse_gradients_and_channels_last(ranks, view):
    ranks.run(real_model, True, view, False)


def test_torch_compile(ranks):
    ranks.run(real_model, False, False, True)


def in_subgroups(named):
    rank, size = dist.get_rank(), dist.get_world_size()
    group = [dist.new_group(list(range(parity, size, 2))) for parity in (0, 1)][rank % 2]
    state = CompressionState(group if named else None, threshold=0.75 if group.size() == 1 else None)
    model, _ = hooked(module := given(), state, process_group=group)
    ledger = Ledger(module, state, group)
    for step in range(3):
        ledger.step(model, random_gradients(module, step))
    ledger.settle()


@pytest.mark.parametrize("named", [True, False], ids=["named", "the model's"])
def test_subgroups(ranks, named):
    ranks.run(in_subgroups, named)


def alone():
    model, state = hooked(module := given())
    model(gradients := random_gradients(module, 0)).backward()
    assert all(torch.equal(weight.grad, gradient) for weight, gradient in zip(module.weights, gradients))
    assert (state.steps, state.bytes_sent, state.state_dict()["residuals"]) == (1, 0, {})


def test_one_rank_keeps_its_exact_gradient(own_ranks):
    own_ranks(1).run(alone)


def change_the_scale(code, named):
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**16)
    if named:
        bystander = torch.amp.GradScaler("cpu")
        bystander.scale(torch.ones(()))
    model, state = hooked(module := given(), CompressionState(**code, grad_scaler=scaler if named else None))
    ledger = Ledger(module, state)
    for step, scale in enumerate([2.0**17, 1.0, 2.0**-8, 1024.0]):
        ledger.owe(gradients := random_gradients(module, step))
        scaler.scale(model(gradients)).backward()
        ledger.apply(scaler.get_scale())
        scaler.update(scale)
    ledger.settle()


@each_code
@pytest.mark.parametrize("named", [False, True], ids=["found", "named"])
def test_a_loss_scale_that_changes_while_residuals_are_held(ranks, code, named):
    ranks.run(change_the_scale, code, named)


def overflow(code, position, bad):
    model, state = hooked(module := given(), CompressionState(**code))
    scaler, optimizer = torch.amp.GradScaler("cpu", init_scale=8.0), torch.optim.SGD(module.parameters(), 0.1)
    for step in range(2 * dist.get_world_size()):
        gradients, before = random_gradients(module, step), module.weights[0].clone()
        if step % 2 and dist.get_rank() == step // 2:  # as the owner of that value, and as another rank
            gradients = [1e30 * gradient for gradient in gradients]
            gradients[position].view(-1)[-1] = bad
        optimizer.zero_grad()
        scaler.scale(model(gradients)).backward()
        assert_same_on_all_ranks([weight.grad for weight in module.weights])
        assert module.weights[position].grad.isfinite().all() == (step % 2 == 0)
        scaler.step(optimizer)
        scaler.update()
        assert torch.equal(module.weights[0], before) == (step % 2 == 1)
        assert all(
            tensor.abs().max() < 30 for tensor in [*module.weights, *state.state_dict()["residuals"].values()]
        )
    assert scaler.get_scale() == 8 / 2 ** dist.get_world_size()


@each_code
@pytest.mark.parametrize("position,bad", [(0, torch.inf), (2, torch.nan), (1, -torch.inf)])
def test_overflow_reaches_every_rank_and_leaves_no_trace(ranks, code, position, bad):
    ranks.run(overflow, code, position, bad)


def warm_up(code):
    model, state = hooked(module := given(), CompressionState(**code, warmup_steps=2))
    for step in range(3):
        module.zero_grad()
        model(gradients := random_gradients(module, step)).backward()
        mean = summed(gradients[0]).float() / dist.get_world_size()
        assert torch.allclose(module.weights[0].grad, mean, atol=1e-6) == (step < 2)
        assert (state.bytes_saved > state.bytes_sent / 20) == (step == 2)


@each_code
def test_warm_up_steps_are_exact(ranks, code):
    ranks.run(warm_up, code)


def count_warnings(threshold):
    model, _ = hooked(module := given(), CompressionState(threshold=threshold))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for step in range(8):
            module.zero_grad()
            model(random_gradients(module, step)).backward()
    return sum("Lower the threshold" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("threshold,count", [(50, 1), (2, 0), (None, 0)])
def test_one_warning_for_a_threshold_that_sends_almost_nothing(ranks, threshold, count):
    assert set(ranks.run(count_warnings, threshold)) == {count}


def log_collectives():
    model, _ = hooked(module := given([(5000,)] * 4), CompressionState(bits=2), bucket_cap_mb=0.001)
    for step in range(2):
        model(random_gradients(module, step)).backward()
    log, threads = [], set()

    def logged(name, function):
        def call(*args, **kwargs):
            log.append(name)
            threads.add(threading.get_ident())
            return function(*args, **kwargs)

        return call

    for weight in module.weights:
        weight.register_hook(lambda _: log.append("gradient"))
    with (
        mock.patch.object(dist, "all_to_all_single", logged("scatter", dist.all_to_all_single)),
        mock.patch.object(_exchange, "all_gather", logged("gather", _exchange.all_gather)),
    ):
        model(random_gradients(module, 2)).backward()
    assert threads == {threading.get_ident()}
    return log


def test_collectives_overlap_backward_and_come_from_one_thread_in_one_order(ranks):
    for log in ranks.run(log_collectives):
        assert log == ["gradient", "scatter", *["gradient", "scatter", "gather"] * 3, "gather"]


def held_memory(bits):
    model, state = hooked(module := given([(300, 1000)] * 3), CompressionState(bits=bits), bucket_cap_mb=1)

    def storages():
        found, todo = {}, [state._scheduler._exchanges, state._coder._residuals]
        while todo:
            item = todo.pop()
            if isinstance(item, torch.Tensor):
                found[item.untyped_storage().data_ptr()] = item.untyped_storage().nbytes()
            elif isinstance(item, dict) or type(item).__module__.startswith("mxops"):
                todo.extend(gc.get_referents(item))
        return found

    snapshots = []
    for step in range(4):
        model(random_gradients(module, step)).backward()
        snapshots.append(storages())
    assert snapshots[1] == snapshots[2] == snapshots[3]
    return sum(snapshots[3].values()) / 900_000


@pytest.mark.parametrize("bits,least,most", [(4, 0.5, 1.7), (2, 4, 4.7)])
def test_memory_is_any_residual_and_packed_buffers_that_are_reused(ranks, bits, least, most):
    assert all(least < per_parameter < most for per_parameter in ranks.run(held_memory, bits))


def inside_a_wrapper():
    model = DistributedDataParallel(module := given())
    model.register_comm_hook(state := CompressionState(), fp16_compress_wrapper(compressed_allreduce_hook))
    ledger = Ledger(module, state)
    for step in range(3):
        ledger.step(model, random_gradients(module, step))
    ledger.settle(0.03)


def test_inside_torchs_float16_wrapper(ranks):
    ranks.run(inside_a_wrapper)
