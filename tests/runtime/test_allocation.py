"""Results come from an allocator of our own, and have to behave as any tensor does."""

import pickle

import pytest
import torch

import mxops


@pytest.mark.parametrize("numel", [0, 5, 9_000_000])
def test_results_can_be_copied_shared_and_resized(numel):
    def result():
        return mxops.broadcast_add(torch.ones(numel), torch.ones(1))

    assert result().data_ptr() % 64 == 0
    lazy = torch._lazy_clone(original := result()).add_(1)
    assert (lazy == 3).all()
    for same in (
        original,
        pickle.loads(pickle.dumps(result())),
        result().share_memory_(),
        result().resize_(2 * numel)[:numel],
    ):
        assert len(same) == numel and (same == 2).all()


def test_the_profiler_sees_the_operator_and_its_memory():
    x = torch.ones(1000)
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        y = mxops.fast_exp(x)
    assert [(e.name, e.cpu_memory_usage) for e in profile.events() if "mxops" in e.name] == [
        ("mxops::fast_exp", y.nbytes)
    ]


def test_a_result_too_large_for_memory_is_an_error():
    column = torch.ones(1, 1).expand(2**25, 1)
    with pytest.raises(RuntimeError, match="allocate"):
        mxops.broadcast_add(column, column.t())


@pytest.mark.kernel
@pytest.mark.parametrize("n", [3, 128, 777, 50_001])
def test_results_that_may_be_written_past_the_cache(n):
    x = torch.randn(2_200_000 // n // 8 * 8 + 8, n)
    for _ in range(3):  # that takes pages which have been used before
        torch.testing.assert_close(mxops.fast_softmax(x), x.softmax(1))
        assert torch.equal(mxops.broadcast_sub(x, x[0]), x - x[0])
