"""Blocks share a capture, although each has its own place in a cache."""

import pytest
import torch
from torch import nn
from twins import captures_of, is_captured, warmed_twins


class Holder:
    def __init__(self, **members):
        vars(self).update(members)


class Block(nn.Linear):
    def __init__(self, index, use):
        super().__init__(8, 8)
        self.index, self.use = index, use

    def forward(self, x, state):
        return self.use(super().forward(x), state, self.index)


def own_entries(y, state, i):
    state.sums[i] = state.sums[i] + y
    state.seen[i] = not state.seen.get(i, False)
    state.inner.layers[i].last = y
    return state.sums[i] if state.seen[i] else y * i


def rebinding(y, state, i):
    state.sums = [*state.sums[1:], y]
    return y


USES = {
    "own entries": own_entries,
    "a neighbour": lambda y, state, i: y + state.sums[i - 1],
    "all entries": lambda y, state, i: y + torch.stack(state.sums).sum(0) * len(state.sums),
    "the type": lambda y, state, i: y + state.sums[i] if isinstance(state.sums, list) else y,
    "a branch on the index": lambda y, state, i: y + state.sums[i] if i % 3 else -y,
    "appending": lambda y, state, i: state.sums.append(y) or y,
    "rebinding": rebinding,
}


@torch.no_grad()
@pytest.mark.parametrize("use", USES)
def test_each_block_gets_its_own(use):
    fast, plain = warmed_twins(lambda: nn.ModuleList(Block(i, USES[use]) for i in range(5)))
    ends = []
    for blocks in (fast, plain):
        inner = Holder(layers=[Holder(last=None) for _ in blocks])
        x, state = (
            torch.ones(2, 8),
            Holder(sums=[torch.full((2, 8), float(i)) for i in range(5)], seen={}, inner=inner),
        )
        for block in [*blocks] * 3:
            x = block(x, state)
        ends.append((x, state.sums, state.seen, [each.last for each in inner.layers]))
        assert (type(state.sums), type(state.seen)) == (list, dict)
    torch.testing.assert_close(*ends)
    if use == "own entries":  # the flag is absent, set or cleared
        assert captures_of(fast[0]) == 3
    assert is_captured(fast[3])
