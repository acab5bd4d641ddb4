import copy
import io
import pickle

import pytest
import torch
import torch.distributed as dist

from mxops.ddp import CompressionState

from ranks import Given, given, hooked, random_gradients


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
        history.append([weight.grad.clone() for weight in model.parameters()])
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


@pytest.mark.parametrize("options", [{}, {"threshold": 0.75}, {"warmup_steps": 5}], ids=str)
def test_a_resumed_run_continues_bit_for_bit(ranks, options):
    ranks.run(resume, options)


def resume_in_another_memory_format():
    model, state = hooked(Given([torch.zeros(40, 16, 3, 3).contiguous(memory_format=torch.channels_last)]))
    gradients_of(model, range(2))
    model, resumed = hooked(given([(40, 16, 3, 3)]))
    resumed.load_state_dict(state.state_dict())
    model([torch.zeros(40, 16, 3, 3)]).backward()
    assert torch.equal(resumed.state_dict()["residuals"][0], state.state_dict()["residuals"][0])


def test_residuals_follow_their_values_into_another_memory_format(ranks):
    ranks.run(resume_in_another_memory_format)


def load_the_wrong_state():
    model, state = hooked(given())
    gradients_of(model, range(2))
    saved, size = state.state_dict(), dist.get_world_size()
    other_model = saved | {"residuals": {0: torch.zeros(131, 100)}}
    for wrong, message in [
        (saved | {"rank": (saved["rank"] + 1) % size}, "each rank saves and loads its own"),
        (saved | {"version": 2}, "got version 2"),
        (model.state_dict(), "expected a dict from CompressionState"),
        ({key: value for key, value in saved.items() if key != "steps"}, "integer 'steps'"),
        (saved | {"residuals": {0: torch.full((100, 131), torch.nan)}}, "not a finite float32"),
        (saved | {"residuals": {9: torch.zeros(3)}}, "no such parameter"),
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
    torch.testing.assert_close(state.state_dict(), stored)
