import math

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st

import mxops

from support import (
    assert_identical,
    assert_same_layout,
    at_each_thread_count,
    each_float,
    floats,
    on_other_device,
    shapes,
    tensors,
    with_layout,
)

pytestmark = pytest.mark.kernel
seeded_dropout = torch.ops.mxops._seeded_dropout


def philox(counter, key):
    c = [np.asarray(word, dtype=np.uint64) for word in counter]
    low, k = np.uint64(2**32 - 1), [key % 2**32, key >> 32]
    for _ in range(10):
        first, second = c[0] * np.uint64(0xD2511F53), c[2] * np.uint64(0xCD9E8D57)
        high = np.uint64(32)
        c = [
            second >> high ^ c[1] ^ np.uint64(k[0]),
            second & low,
            first >> high ^ c[3] ^ np.uint64(k[1]),
            first & low,
        ]
        k = [(k[0] + 0x9E3779B9) % 2**32, (k[1] + 0xBB67AE85) % 2**32]
    return c


def reference_mask(numel, seed, p):
    """As the docs define it: all 64 digits of each element's number, then one comparison."""
    words = np.arange(-(-numel // 32), dtype=np.uint64)
    numbers = np.zeros((len(words), 32), dtype=np.uint64)
    for draw in range(16):
        for digits in philox([words, 0 * words, 0 * words + draw, 0 * words], seed):
            numbers = numbers << np.uint64(1) | digits[:, None] >> np.arange(32, dtype=np.uint64) & np.uint64(
                1
            )
    return torch.from_numpy(numbers.ravel()[:numel] >= np.uint64(int(p * 2**64)))


def scaled(x, keep, p):
    wide = torch.promote_types(x.dtype, torch.float32)
    return (x.to(wide) * (keep.to(wide) * (1 / (1 - p)))).to(x.dtype)


def test_reference_generator_gives_the_published_answers():
    assert [int(w) for w in philox([0] * 4, 0)] == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert [int(w) for w in philox([2**32 - 1] * 4, 2**64 - 1)] == [
        0x408F276D,
        0x41C83B0E,
        0xA20BC7C6,
        0x6D5451FD,
    ]


@given(data=st.data(), shape=shapes(), dtype=floats, p=st.sampled_from([0.1, 0.25, 0.5, 1 / 3, 0.999, 1e-4]))
def test_both_directions_apply_the_documented_mask_and_one_factor(data, shape, dtype, p):
    x, head = data.draw(tensors(shape, dtype)), data.draw(tensors(shape, dtype))
    axes = data.draw(st.lists(st.integers(-len(shape), len(shape) - 1), max_size=2)) if shape else []
    seed = data.draw(st.integers(0, 2**63 - 1))
    mask_shape = [1 if d in axes or d - len(shape) in axes else n for d, n in enumerate(shape)]
    keep = reference_mask(math.prod(mask_shape), seed, p).view(mask_shape)
    y = seeded_dropout(x.requires_grad_(), torch.tensor(seed), p, axes)
    assert_identical(y, scaled(x, keep, p))
    assert_same_layout(y, torch.empty_like(x))
    assert_identical(torch.autograd.grad(y, x, head)[0], scaled(head, keep, p))
    assert_identical(on_other_device(seeded_dropout, x.detach(), torch.tensor(seed), p, axes), y)


@each_float
@pytest.mark.parametrize("axes", [[], [0], [2], [1, 2]], ids=str)
@pytest.mark.parametrize("layout", ["contiguous", "permuted", "gapped"])
def test_threads_change_neither_direction(layout, axes, dtype):
    x = with_layout(torch.ones(37, 301, 45, dtype=dtype), layout).requires_grad_()

    def factors():
        torch.manual_seed(5)
        y = mxops.dropout(x, 0.3, True, axes)
        return y, torch.autograd.grad(y.sum(), x)[0]

    forward, backward = at_each_thread_count(factors)
    assert_identical(backward, forward)
    assert forward.unique().tolist() == [0, torch.tensor(1 / 0.7, dtype=dtype).item()]


@pytest.mark.parametrize("p", [0.5, 0.1, 0.9])
def test_neighbours_are_independent(p):
    dropped = (mxops.dropout(torch.ones(2**22), p) == 0).long()
    for distance in (1, 32, 256):
        patterns = (dropped.view(-1, 4, distance) * 2 ** torch.arange(4)[:, None]).sum(1).flatten()
        ones = np.array([bin(pattern).count("1") for pattern in range(16)])
        expected = p**ones * (1 - p) ** (4 - ones) * len(patterns)
        assert scipy.stats.chisquare(patterns.bincount(minlength=16), expected).pvalue > 1e-4


def test_only_the_seed_is_kept_for_backward():
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        mxops.dropout(torch.ones(10_000, requires_grad=True))
    assert sum(t.nbytes for t in saved) == 8


def test_doing_nothing_draws_nothing():
    x, state = torch.ones(9), torch.get_rng_state()
    assert mxops.dropout(x, 0.5, False) is x and mxops.dropout(x, 0.0) is x
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("axes", [[], [1]], ids=str)
def test_other_devices_keep_shape_and_dtype(axes):
    y = mxops.dropout(torch.empty(3, 4, dtype=torch.float16, device="meta"), 0.5, True, axes)
    assert (y.shape, y.dtype, y.device.type) == ((3, 4), torch.float16, "meta")
