"""What must not spoil a run, under DDP and FSDP2. Functions without `test_` run on every rank."""

import pytest
import torch
import torch.distributed as dist
from torch import nn

import mxops

from ranks import whole, wrapped

each_kind = pytest.mark.parametrize("kind", ["ddp", "fsdp"])
each_code = pytest.mark.parametrize("options", [{}, {"bits": 2}, {"threshold": 0.02}], ids=str)


def loss_after_a_spike(kind, options, optimizer_name, spike):
    torch.manual_seed(0)
    model = wrapped(nn.Linear(64, 64), kind)
    mxops.ddp.compress(model, **options)
    optimizer = getattr(torch.optim, optimizer_name)(
        model.parameters(), {"SGD": 2.0, "Adam": 0.04}[optimizer_name]
    )
    torch.manual_seed(dist.get_rank())
    for step in range(50):
        optimizer.zero_grad()
        x = torch.randn(32, 64)
        loss = (model(x) - x).square().mean()
        (loss * (spike if (step, dist.get_rank()) == (3, 1) else 1)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return loss.item()


@each_kind
@each_code
@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
def test_clipping_absorbs_a_spike(three_ranks, kind, options, optimizer):
    calm, spiked = (
        three_ranks.run(loss_after_a_spike, kind, options, optimizer, spike)[0] for spike in (1, 1e6)
    )
    assert spiked < 3 * calm and calm < 0.4  # from 1.3


def unseen_rows(kind, options, width):
    model = wrapped(nn.Embedding(max(100, 8200 // width), width, padding_idx=0), kind)
    state = mxops.ddp.compress(model, **options)
    (weight,), rows = model.parameters(), len(next(model.parameters()))
    before, optimizer = whole(weight).detach().clone(), torch.optim.Adam([weight])
    torch.manual_seed(dist.get_rank())
    for _ in range(5):
        optimizer.zero_grad()
        tokens = torch.cat([2 * torch.randint(rows // 2, (20,)) + 1, torch.tensor([0])])
        (model(tokens) - 1).square().sum().backward()
        counts = tokens[:-1].bincount(minlength=rows)
        dist.all_reduce(counts)
        assert not whole(weight.grad)[counts == 0].any()
        optimizer.step()
    after = whole(weight)
    assert torch.equal(after[::2], before[::2]) and not torch.equal(after, before)
    assert state.bytes_saved > state.bytes_sent


@each_kind
@each_code
@pytest.mark.parametrize("width", [1, 50, 384])
def test_embedding_rows_without_a_gradient_stay_as_they_are(three_ranks, kind, options, width):
    three_ranks.run(unseen_rows, kind, options, width)


def overflow(kind, bits):
    model = wrapped(nn.Linear(64, 96), kind)
    state = mxops.ddp.compress(model, bits=bits)
    for step in range(4):
        model.zero_grad()
        x = torch.randn(4, 64)
        x[0, 0] = torch.inf if (step, dist.get_rank()) == (1, 1) else 1
        model(x).sum().backward()
        assert whole(next(model.parameters()).grad).isfinite().all() == (step != 1)
        assert all(residual.isfinite().all() for residual in state.state_dict()["residuals"].values())


@each_kind
@pytest.mark.parametrize("bits", [2, 4])
def test_an_overflow_shows_in_its_own_step_only(three_ranks, kind, bits):
    three_ranks.run(overflow, kind, bits)
