import copy
import io
import pickle
import warnings

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from mxops.ddp import CompressionState, compress

from ranks import Given, given, hooked, random_gradients, summed, whole, wrapped


def through_a_file(saved):
    file = io.BytesIO()
    torch.save(saved, file)
    file.seek(0)
    return torch.load(file, weights_only=True)


def gradients_of(model, steps):
    history = []
    for step in steps:
        model.zero_grad()
        model(random_gradients(model, step)).backward()
        history.append([whole(weight.grad).clone() for weight in model.parameters()])
    return history


def counters(state):
    return state.steps, state.bytes_sent + state.bytes_saved


def resume(options):
    model, state = hooked(given(), CompressionState(**options))
    gradients_of(model, range(3))
    saved = state.state_dict()
    want = gradients_of(model, range(3, 7))
    final = counters(state)

    # A new model starts with other buckets than the old one had by then.
    for bucket_cap_mb in (0.02, 25):
        resumed = CompressionState(**options)
        resumed.load_state_dict(through_a_file(saved))
        torch.testing.assert_close(resumed.state_dict(), saved, rtol=0, atol=0)
        got = gradients_of(hooked(given(), resumed, bucket_cap_mb=bucket_cap_mb)[0], range(3, 7))
        torch.testing.assert_close(got, want, rtol=0, atol=0)
        assert counters(resumed) == pytest.approx(final, abs=20)

    state.load_state_dict(saved)  # going back, in a run that goes on
    torch.testing.assert_close(gradients_of(model, range(3, 7)), want, rtol=0, atol=0)


@pytest.mark.parametrize("options", [{}, {"threshold": 0.75}, {"warmup_steps": 5}, {"bits": 2}], ids=str)
def test_a_resumed_run_continues_bit_for_bit(ranks, options):
    ranks.run(resume, options)


def resume_in_another_memory_format():
    model, state = hooked(
        Given([torch.zeros(40, 16, 3, 3).contiguous(memory_format=torch.channels_last)]),
        CompressionState(bits=2),
    )
    gradients_of(model, range(2))
    model, resumed = hooked(given([(40, 16, 3, 3)]), CompressionState(bits=2))
    resumed.load_state_dict(state.state_dict())
    model([torch.zeros(40, 16, 3, 3)]).backward()
    assert torch.equal(resumed.state_dict()["residuals"][0], state.state_dict()["residuals"][0])


def test_residuals_follow_their_values_into_another_memory_format(ranks):
    ranks.run(resume_in_another_memory_format)


def as_version_1(saved):
    return {key: value for key, value in saved.items() if not key.startswith("rank ")} | {"version": 1}


def load_the_wrong_state():
    model, state = hooked(given(), CompressionState(bits=2))
    gradients_of(model, range(2))
    saved, size = state.state_dict(), dist.get_world_size()
    other_model = as_version_1(saved) | {"residuals": {0: torch.zeros(131, 100)}}
    for wrong, message in [
        (saved | {"version": 3}, "got version 3"),
        (saved | {f"rank {dist.get_rank()}": 7}, "to hold steps"),
        (model.state_dict(), "expected a dict from CompressionState"),
        ({key: value for key, value in saved.items() if key != "steps"}, "integer 'steps'"),
        (saved | {"residuals": {0: torch.full((100, 131), torch.nan)}}, "not a finite float32"),
        (as_version_1(saved) | {"residuals": {9: torch.zeros(3)}}, "no such parameter"),
        (other_model, r"from another model.*\[131, 100\].*\[100, 131\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            state.load_state_dict(wrong)
        torch.testing.assert_close(state.state_dict(), saved, rtol=0, atol=0)

    with pytest.warns(UserWarning, match=f"saved with 16 ranks and there are now {size}"):
        state.load_state_dict(saved | {"world_size": 16, "rank": 0})
    assert state.steps == 2 and state.state_dict()["residuals"] == {}
    gradients_of(model, [2])

    model, unused = hooked(given())
    unused.load_state_dict(other_model)  # which model it serves is not known until the first backward
    with pytest.raises(ValueError, match="from another model"):
        gradients_of(model, [0])


def test_a_wrong_state_is_refused_and_changes_nothing(ranks):
    ranks.run(load_the_wrong_state)


def copy_the_model():
    model, state = hooked(given(), CompressionState(threshold=0.5))
    gradients_of(model, range(2))
    assert torch.equal(copy.deepcopy(model).module.weights[0], model.module.weights[0])
    again = pickle.loads(pickle.dumps(state))
    assert again.threshold == 0.5 and b"mxops.ddp._" not in pickle.dumps(state)
    torch.testing.assert_close(again.state_dict(), state.state_dict(), rtol=0, atol=0)


def test_a_hooked_model_can_be_copied_and_pickled(ranks):
    ranks.run(copy_the_model)


def test_version_1_as_it_is_stored():
    stored = {
        "version": 1,
        "rank": 0,
        "world_size": 1,
        "steps": 7,
        "bytes_sent": 10,
        "bytes_saved": 140,
        "residuals": {2: torch.ones(3, 4)},
    }
    state = CompressionState()
    state.load_state_dict(stored)
    assert (state.steps, state.bytes_sent, state.bytes_saved) == (7, 10, 140)
    torch.testing.assert_close(as_version_1(state.state_dict()), stored)

    pickled = CompressionState.__new__(CompressionState)
    pickled.__setstate__({"threshold": 0.5, "warmup_steps": 3, "state_dict": stored})
    assert (pickled.threshold, pickled.warmup_steps, pickled.bits, pickled.steps) == (0.5, 3, 2, 7)
    pickled.__setstate__({"threshold": None, "warmup_steps": 0, "state_dict": stored})
    assert pickled.bits == 2


def trained(kind, steps, **options):
    if kind == "hook":
        model, state = hooked(given(), CompressionState(**options))
    else:
        state = compress(model := wrapped(given(), kind), **options)
    gradients_of(model, range(steps))
    return model, state


def warnings_of(function, *args, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*args, **options)
    return [str(warning.message) for warning in caught if "mxops" in str(warning.message)]


def resume_from_rank_zero(kind, bits):
    saved = [trained(kind, 2, bits=bits)[1].state_dict()]
    dist.broadcast_object_list(saved, 0)
    for stored in saved[0], as_version_1(saved[0]):
        model, state = trained(kind, 0, bits=bits)
        said = warnings_of(state.load_state_dict, stored)
        has_lost = bits == 2 and dist.get_rank() > 0
        assert len(said) == has_lost and all("rounding error" in text for text in said)
        assert bool(state.state_dict()["residuals"]) == (bits == 2 and not has_lost)
        assert not warnings_of(gradients_of, model, [2]) and state.steps == 3


@pytest.mark.parametrize("kind", ["hook", "fsdp"])
@pytest.mark.parametrize("bits", [2, 4])
def test_resuming_from_what_rank_zero_saved(three_ranks, kind, bits):
    three_ranks.run(resume_from_rank_zero, kind, bits)


def from_two_bits_to_the_default(kind, scale):
    saved = through_a_file(trained(kind, 2, bits=2)[1].state_dict())
    model, state = trained(kind, 0)
    assert not warnings_of(state.load_state_dict, saved)
    torch.testing.assert_close(state.state_dict(), saved, rtol=0, atol=0)
    scaler = torch.amp.GradScaler("cpu", init_scale=scale, enabled=scale != 1)
    for is_first in True, False:
        model.zero_grad()
        scaler.scale(model([torch.zeros(p.shape) for p in model.parameters()])).backward()
        for position, p in enumerate(model.parameters()):
            owed = saved["residuals"].get(position, torch.zeros(p.shape))
            want = summed(owed)[: len(p)] * is_first * scale / dist.get_world_size()
            assert (whole(p.grad) - want).norm() <= 0.22 * want.norm()
    assert saved["residuals"] and not state.state_dict()["residuals"] and state.steps == 4


@pytest.mark.parametrize("kind", ["hook", "ddp", "fsdp"])
@pytest.mark.parametrize("scale", [1.0, 1024.0])
def test_the_default_sends_the_residuals_of_two_bits_once(three_ranks, kind, scale):
    three_ranks.run(from_two_bits_to_the_default, kind, scale)


def through_distributed_checkpoint(kind, bits, folder):
    model, state = trained(kind, 2, bits=bits)
    dcp.save({"compression": state}, checkpoint_id=folder)
    want = gradients_of(model, [2, 3])
    for resumed_model, resumed in trained(kind, 0, bits=bits), (model, state):
        assert not warnings_of(dcp.load, {"compression": resumed}, checkpoint_id=folder)
        torch.testing.assert_close(gradients_of(resumed_model, [2, 3]), want, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["hook", "ddp", "fsdp"])
@pytest.mark.parametrize("bits", [2, 4])
def test_distributed_checkpoint_resumes_bit_for_bit(three_ranks, kind, bits, tmp_path):
    three_ranks.run(through_distributed_checkpoint, kind, bits, tmp_path)


def save_for_others(folder):
    dcp.save({"compression": trained("ddp", 2, bits=4)[1]}, checkpoint_id=folder / "4 bits")
    _, state = trained("ddp", 2, bits=2)
    dcp.save({"compression": state}, checkpoint_id=folder / "2 bits")
    dcp.save({"compression": as_version_1(state.state_dict())}, checkpoint_id=folder / "version 1")


def load_from_others(folder, name, is_partial):
    model, state = trained("ddp", 0, bits=4 if name == "4 bits" else 2)
    planner = dcp.DefaultLoadPlanner(allow_partial_load=is_partial)
    said = warnings_of(dcp.load, {"compression": state}, checkpoint_id=folder / name, planner=planner)
    gradients_of(model, [2])
    assert state.steps == 3 and len(said) == (name != "4 bits")


def test_distributed_checkpoints_of_other_sizes_and_of_version_1(three_ranks, own_ranks, tmp_path):
    three_ranks.run(save_for_others, tmp_path)
    three_ranks.run(load_from_others, tmp_path, "version 1", True)
    own_ranks(2).run(load_from_others, tmp_path, "2 bits", False)
    more = own_ranks(4)
    more.run(load_from_others, tmp_path, "2 bits", True)
    more.run(load_from_others, tmp_path, "4 bits", False)
