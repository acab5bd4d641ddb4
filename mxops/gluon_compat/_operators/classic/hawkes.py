"""The likelihood of self-exciting point processes."""

import torch
from torch import Tensor

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators.checks import floating, has_rank, has_shape, same_dtype
from mxops.gluon_compat._operators.table import operator


@operator(
    "_contrib_hawkesll",
    outputs=("output", "out_state"),
    dtypes=lambda attributes, lda: {"marks": torch.int32},
)
def hawkesll(
    lda: Tensor,
    alpha: Tensor,
    beta: Tensor,
    state: Tensor,
    lags: Tensor,
    marks: Tensor,
    valid_length: Tensor,
    max_time: Tensor,
) -> tuple[Tensor, Tensor]:
    """The log-likelihood of each sequence of events, and the state at `max_time`.

    Mark k has the intensity `lda[k] + alpha[k] * beta[k] * state[k]`. Its state decays at the rate `beta[k]`,
    and rises by 1 at each of its events. Only `lda`, `alpha` and `beta` get gradients, from the likelihood.
    """
    floating(lda)
    same_dtype(lda, alpha, beta, state, lags, valid_length, max_time)
    has_rank("lda", lda, 2)
    has_rank("lags", lags, 2)
    (batch, kinds), steps = lda.shape, lags.shape[1]
    for name, tensor, shape in (
        ("alpha", alpha, (kinds,)),
        ("beta", beta, (kinds,)),
        ("state", state, (batch, kinds)),
        ("lags", lags, (batch, steps)),
        ("marks", marks, (batch, steps)),
        ("valid_length", valid_length, (batch,)),
        ("max_time", max_time, (batch,)),
    ):
        has_shape(name, tensor, shape)
    if marks.dtype is not torch.int32 and not marks.is_meta:
        raise MXNetError("expected int32 marks")

    valid = torch.arange(steps, device=lda.device) < valid_length[:, None]
    lags, max_time = lags.detach().where(valid, 0), max_time.detach()[:, None]
    events = lda.new_zeros(batch, steps, kinds).scatter(2, marks.long().where(valid, 0)[..., None], 1)
    events = events * valid[..., None]
    first, before = state.detach(), []
    state = first
    for decay, event in zip((-beta * lags[..., None]).exp().unbind(1), events.unbind(1), strict=True):
        before.append(state * decay)
        state = before[-1] + event
    state = state * (-beta * (max_time - lags.sum(1, keepdim=True))).exp()
    intensities = ((lda[:, None] + alpha * beta * torch.stack(before, 1)) * events).sum(2)
    # The integral of beta * state over time is all that has decayed.
    expected_events = lda * max_time + alpha * (first + events.sum(1) - state)
    return intensities.where(valid, 1).log().sum(1) - expected_events.sum(1), state.detach()
