"""`compress`, its options, and how a state finds its model. Functions without `test_` run on every rank."""

import copy
import gc
import pickle
import tempfile
import warnings
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_wrapper
from torch.nn.parallel import DistributedDataParallel

from mxops.ddp import CompressionState, compress, compressed_allreduce_hook
from mxops.ddp._discovery import LossScale

from ranks import assert_same_on_all_ranks, given, hooked, random_gradients, summed, whole, wrapped


def errors_of_a_step(model, step=0, group=None):
    """For each parameter, relative to the true mean."""
    model.zero_grad()
    model(gradients := random_gradients(model, step)).backward()
    means = [summed(gradient, group) / dist.get_world_size(group) for gradient in gradients]
    assert_same_on_all_ranks(got := [whole(p.grad) for p in model.parameters()], group)
    return [float((own - mean).norm() / mean.norm()) for own, mean in zip(got, means)]


def which_are_exact(model, step=0):
    return [error < 1e-6 for error in errors_of_a_step(model, step)]


def both_widths(kind):
    for bits, least, most, saving in [(2, 0.15, 0.55, 14), (4, 0.04, 0.2, 7.1)]:
        model = wrapped(given([(240, 512), (7,)]), kind)
        state = compress(model, bits=bits)
        large, small = errors_of_a_step(model)
        assert least < large < most and small < 1e-6
        assert state.steps == 1 and state.bytes_saved > (saving - 1) * state.bytes_sent > 0
        assert bool(state.state_dict()["residuals"]) == (bits == 2)
    assert not torch.nn.modules.module._global_forward_pre_hooks


@pytest.mark.parametrize("kind", ["ddp", "replicate", "fsdp"])
def test_each_kind_of_model_and_each_width(ranks, kind):
    ranks.run(both_widths, kind)


def choose_exact(kind, threshold):
    small = threshold is None
    for options, want in [
        (lambda own: {}, [False, small, False, small, False]),
        (lambda own: {"exact": iter(own[:1])}, [True, small, False, small, False]),
        (lambda own: {"exact": ["weights.0", "*.[4-9]"]}, [True, small, False, small, True]),
        (lambda own: {"exact": "weights"}, [True] * 5),
        (lambda own: {"exact": own[2]}, [False, small, True, small, False]),
        (lambda own: {"exact": lambda p: p.dim() == 2, "exact_below": 8}, [True, True, True, False, False]),
        (lambda own: {"exact_below": 14_000}, [True, True, False, True, True]),
        (lambda own: {"warmup_steps": 1}, [True] * 5),
    ]:
        model = wrapped(given(), kind)
        compress(model, threshold=threshold, **options(list(model.parameters())))
        assert which_are_exact(model) == want


@pytest.mark.parametrize("kind", ["ddp", "replicate", "fsdp"])
@pytest.mark.parametrize("threshold", [None, 0.5])
def test_parameters_that_travel_exactly(three_ranks, kind, threshold):
    three_ranks.run(choose_exact, kind, threshold)


def options_in_a_copy():
    state = compress(DistributedDataParallel(given()), bits=4, exact=lambda p: p.dim() == 2, exact_below=8)
    model, again = hooked(given(), pickle.loads(pickle.dumps(state)))
    assert again.bits == 4 and which_are_exact(model) == [True, True, True, False, False]


def late_and_compiled():
    model = wrapped(given(), "replicate")
    assert all(which_are_exact(model))
    compress(model)
    assert not all(which_are_exact(model))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*global hooks")
        model = torch.compile(DistributedDataParallel(given()), backend="eager")
        compress(model)
        assert not all(which_are_exact(model))


def refusals():
    for model, options, error, message in [
        (given(), {}, TypeError, "got a plain Given.*model_wrapped"),
        ("model", {}, TypeError, "expected a torch.nn.Module"),
        (hooked(given())[0], {}, RuntimeError, "hook already"),
        (nn.ModuleList(wrapped(given(), kind) for kind in ("ddp", "fsdp")), {}, ValueError, "several"),
        (wrapped(given(), "ddp"), {"exact": given()}, ValueError, "not one of the model's parameters"),
        (wrapped(given(), "fsdp"), {"exact": given()}, ValueError, "not one of the model's parameters"),
        (wrapped(given(), "ddp"), {"exact": "head"}, ValueError, "'head', which matches nothing"),
        (wrapped(given(), "ddp"), {"gather_bits": 8}, ValueError, "is for fully_shard"),
        (wrapped(given(), "fsdp"), {"gather_bits": 4}, ValueError, "gather_bits to be 8 or None"),
    ]:
        with pytest.raises(error, match=message):
            compress(model, **options)


def wrappers_that_wait():
    def waiting(hook):
        def timed(state, bucket):
            future = hook(state, bucket)
            torch.futures.wait_all([future])
            return future

        return timed

    only_on_one_rank = (
        waiting(compressed_allreduce_hook) if dist.get_rank() == 1 else compressed_allreduce_hook
    )
    for hook in waiting(fp16_compress_wrapper(compressed_allreduce_hook)), only_on_one_rank:
        model = DistributedDataParallel(given(), bucket_cap_mb=0.02)
        model.register_comm_hook(CompressionState(), hook)
        assert all(max(errors_of_a_step(model, step)) < 0.6 for step in range(3))


def hidden_from_the_collector():
    rank, size = dist.get_rank(), dist.get_world_size()
    group = [dist.new_group(list(range(parity, size, 2))) for parity in (0, 1)][rank % 2]
    model, _ = hooked(given(), process_group=group)
    replica = wrapped(given(), "replicate")
    replica.register_comm_hook(CompressionState(), compressed_allreduce_hook)
    unseen, _ = hooked(given())
    named, _ = hooked(given(), CompressionState(group), process_group=group)
    gc.freeze()
    try:
        assert max(errors_of_a_step(model, group=group)) < 0.6 and max(errors_of_a_step(replica)) < 0.6
        named.forward(random_gradients(named, 0)).backward()
        assert_same_on_all_ranks([p.grad for p in named.parameters()], group)
        with pytest.raises(RuntimeError, match="cannot tell which.*process_group"):
            unseen.forward(random_gradients(unseen, 0)).backward()
    finally:
        gc.unfreeze()
    assert not torch.nn.modules.module._global_forward_pre_hooks


def without_a_search():
    with mock.patch.object(gc, "get_referrers", side_effect=AssertionError):
        for kind in "ddp", "replicate", "fsdp":
            compress(model := wrapped(given(), kind))
            assert not all(which_are_exact(model))
        assert not all(which_are_exact(hooked(given())[0]))


def twice():
    for kind in "ddp", "replicate", "fsdp":
        state = compress(model := wrapped(given(), kind), exact="weights.0")
        for _ in range(2):
            assert compress(model, bits=4, exact=next(model.parameters())) is state
            errors_of_a_step(model)
        assert state.steps == 2
        with pytest.raises(RuntimeError, match="compressed already, and its exact cannot change"):
            compress(model)


def nothing_to_save():
    for kind in "ddp", "fsdp":
        network = given([(100, 100), (8, 64), (64, 8)])
        network.weights[0].requires_grad_(False)
        with pytest.warns(UserWarning, match="save no bytes.*exact_below=4096"):
            compress(wrapped(copy.deepcopy(network), kind))
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "mxops")
            compress(wrapped(network, kind), exact_below=256)


def called_by_forward():
    model, state = hooked(given(), CompressionState(bits=2))
    model.forward(random_gradients(model, 0)).backward()
    assert sorted(state.state_dict()["residuals"]) == [0, 2, 4]


@pytest.mark.parametrize(
    "scenario",
    [
        options_in_a_copy,
        late_and_compiled,
        refusals,
        wrappers_that_wait,
        hidden_from_the_collector,
        called_by_forward,
        without_a_search,
        twice,
        nothing_to_save,
    ],
)
def test_surroundings(three_ranks, scenario):
    three_ranks.run(scenario)


def test_a_plain_model_in_a_single_process_trains_as_it_is(monkeypatch):
    state = compress(model := given(), exact="weights.0", gather_bits=8)
    model(gradients := [torch.randn(p.shape) for p in model.parameters()]).backward()
    assert all(torch.equal(p.grad, gradient) for p, gradient in zip(model.parameters(), gradients))
    state.load_state_dict(state.state_dict() | {"world_size": 8, "steps": 5})
    assert (state.steps, state.bytes_sent) == (5, 0)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(TypeError, match="got a plain Given"):
        compress(model)


def test_a_threshold_does_not_guess_the_scaler_of_a_frozen_heap():
    gc.freeze()
    try:
        with pytest.raises(RuntimeError, match="hides any GradScaler.*grad_scaler="):
            LossScale(None, is_vital=True).on(torch.device("cpu"))
    finally:
        gc.unfreeze()


def new_group_of_all(folder):
    rank, size = dist.get_rank(), dist.get_world_size()
    dist.barrier()
    dist.destroy_process_group()
    dist.init_process_group("gloo", f"file://{folder}", rank=rank, world_size=size)


def outlive_the_group(folder):
    for number, (named, same_module) in enumerate([(False, True), (True, True), (True, False)]):
        state = CompressionState(dist.group.WORLD if named else None)
        old, _ = hooked(module := given(), state)
        errors_of_a_step(old)
        twin, _ = hooked(given(), copy.deepcopy(state))
        want = errors_of_a_step(twin, 1)
        new_group_of_all(f"{folder}/{number}")
        model, _ = hooked(module if same_module else given(), state)
        assert errors_of_a_step(model, 1) == want and state.steps == 2
    stale, _ = hooked(given())
    new_group_of_all(f"{folder}/last")
    with pytest.raises(RuntimeError, match="has been destroyed"):
        errors_of_a_step(stale)


def test_a_state_goes_on_in_a_group_that_is_made_again(own_ranks):
    with tempfile.TemporaryDirectory() as folder:
        own_ranks(2).run(outlive_the_group, folder)
