"""Mistakes and deaths give errors: no hang, and no wrong gradient."""

import os
import signal
import time

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from mxops.ddp import CompressionState, compressed_allreduce_hook

from ranks import given, hooked, random_gradients


def error_of(model, steps=3, before_step=lambda step: None):
    try:
        for step in range(steps):
            before_step(step)
            model(random_gradients(model, step)).backward()
    except (RuntimeError, ValueError, TypeError) as error:
        return str(error)
    return "no error"


def one_rank_differs(state_options, model_options):
    differs = dist.get_rank() == dist.get_world_size() - 1
    state = CompressionState(**state_options if differs else {})
    options = {"find_unused_parameters": True, **(model_options if differs else {})}
    return error_of(hooked(given(), state, **options)[0])


@pytest.mark.parametrize(
    "state_options,model_options,what",
    [
        ({"threshold": 0.5}, {}, "the threshold: rank 0 has None"),
        ({"bits": 2}, {}, "the bits"),
        ({"exact_below": 0}, {}, "the parameters in a bucket"),
        ({"warmup_steps": 2}, {}, "the warm-up steps left"),
        ({}, {"bucket_cap_mb": 25}, "the parameters in a bucket"),
        ({}, {"skip_all_reduce_unused_params": True}, "whether DDP delivers every bucket"),
    ],
)
def test_ranks_set_up_differently_all_learn_how(ranks, state_options, model_options, what):
    for error in ranks.run(one_rank_differs, state_options, model_options):
        assert f"the ranks disagree on {what}" in error


def one_rank_has_no_hook():
    return error_of(hooked(given())[0] if dist.get_rank() else DistributedDataParallel(given()))


@pytest.mark.parametrize("size", [2, 3, 4])
def test_a_rank_without_the_hook(own_ranks, size):
    assert "no error" not in own_ranks(size, 4).run(one_rank_has_no_hook)


def one_rank_stops(how, threshold):
    model, _ = hooked(module := given(), CompressionState(threshold=threshold))

    def stop(_):
        os.kill(os.getpid(), signal.SIGKILL) if how == "killed" else time.sleep(600)

    def before_step(step):
        if step == 2 and dist.get_rank() == 1:
            module.weights[0].register_hook(stop)  # with some buckets already under way

    return error_of(model, before_step=before_step)


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize("how,threshold", [("killed", None), ("killed", 0.5), ("stuck", None)])
def test_a_rank_that_stops_in_the_middle_of_backward(own_ranks, size, how, threshold):
    errors = own_ranks(size, 4).run(one_rank_stops, how, threshold, dying=[1])
    assert len(errors) == size - 1 and all("lost touch with another rank" in error for error in errors), (
        errors
    )


def refusals():
    groups = [dist.new_group([rank]) for rank in range(dist.get_world_size())]
    first, state = hooked(given())
    assert error_of(first) == "no error"
    stateless = DistributedDataParallel(given())
    stateless.register_comm_hook(None, compressed_allreduce_hook)
    with pytest.raises(RuntimeError, match="python_reducer"):
        compressed_allreduce_hook(state, (torch.ones(1), torch.ones(1)))
    with pytest.raises(TypeError, match="a group that this rank is in"):
        CompressionState(groups[dist.get_rank() - 1])

    def scale_twice(_):
        scalers.extend(torch.amp.GradScaler("cpu") for _ in range(2))
        assert all(scaler.scale(torch.ones(())) > 1 for scaler in scalers)

    scalers = []
    assert error_of(hooked(given())[0], 1, scale_twice) == "no error"
    assert "several GradScalers" in error_of(hooked(given(), CompressionState(bits=2))[0], 1)
    scalers.clear()
    complex_model, _ = hooked(torch.nn.Linear(2, 2, dtype=torch.complex64))
    with pytest.raises(TypeError, match="complex parameters"):
        complex_model(torch.ones(2, dtype=torch.complex64)).abs().sum().backward()
    return [
        error_of(hooked(given(), state)[0]),
        error_of(hooked(given(), CompressionState(groups[dist.get_rank()]))[0]),
        error_of(stateless),
    ]


def test_what_cannot_work_is_refused_with_the_reason(ranks):
    for shared, wrong_group, stateless in ranks.run(refusals):
        assert "already serves another model" in shared
        assert "expected a process_group of the model's ranks" in wrong_group
        assert "to be a CompressionState, got None" in stateless


@pytest.mark.parametrize(
    "options",
    [
        *({"threshold": bad} for bad in (0, -1, torch.nan, torch.inf, "0.5", True)),
        {"warmup_steps": -1},
        {"warmup_steps": 1.5},
        {"grad_scaler": 2},
        {"bits": 3},
        {"threshold": 0.5, "bits": 4},
        {"exact": [1]},
        {"exact_below": -1},
        {"process_group": 0.5},
    ],
    ids=str,
)
def test_bad_options(options):
    with pytest.raises((ValueError, TypeError), match=f"expected {next(iter(options))}"):
        CompressionState(**options)
