"""A GRU for the CPU, where torch has no fused one and records a dozen operators for every step.

Here all that does not depend on the step before is done for the whole sequence at once.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _differentiable_gradients(inputs: Sequence[Tensor], grad: Tensor) -> tuple[Tensor | None, ...]:
    """For higher derivatives, from torch's own GRU."""
    data, state, *weights = inputs
    output, _ = torch.gru(data, state[None], weights, True, 1, 0.0, True, False, False)
    wanted = [tensor for tensor in inputs if tensor.requires_grad]
    found = iter(torch.autograd.grad(output, wanted, grad, create_graph=True))
    return tuple(next(found) if tensor.requires_grad else None for tensor in inputs)


class _Direction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        data, state, i2h_weight, h2h_weight, i2h_bias, h2h_bias = inputs
        size = state.shape[1]
        # These become the reset gate, the update gate, and the state's share of the candidate.
        gates = functional.linear(data, i2h_weight, i2h_bias)
        candidates = gates[:, :, 2 * size :].clone()
        gates[:, :, 2 * size :] = 0
        gates += h2h_bias
        states = state.new_empty(len(data) + 1, *state.shape)
        states[0] = state
        matrix = h2h_weight.t().contiguous()
        columns = gates, gates[:, :, : 2 * size], *gates.split(size, 2), candidates, states[1:]
        for all_three, both, reset, keep, share, candidate, output in zip(*columns, strict=True):
            all_three.addmm_(state, matrix)
            both.sigmoid_()
            state = torch.lerp(candidate.addcmul_(reset, share).tanh_(), state, keep, out=output)
        ctx.save_for_backward(*inputs, gates, candidates, states.data)
        return states[1:]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, gates, candidates, states = ctx.saved_tensors
        if torch.is_grad_enabled():
            return _differentiable_gradients(inputs, grad)
        data, _, i2h_weight, h2h_weight, _, _ = inputs
        reset, keep, share = gates.chunk(3, 2)
        # How a step's output depends on each sum before its activation.
        by_candidate = torch.ops.aten.tanh_backward(1 - keep, candidates)
        by_reset = torch.ops.aten.sigmoid_backward(by_candidate * share, reset)
        by_keep = torch.ops.aten.sigmoid_backward(states[:-1] - candidates, keep)
        slopes = torch.stack([by_reset, by_keep, by_candidate * reset], 2)
        totals = torch.cat([torch.zeros_like(grad[:1]), grad])
        columns = slopes, slopes.view(gates.shape), keep, totals[1:], totals[1:, :, None], totals[:-1]
        for slope, flat_slope, kept, total, spread, earlier in reversed(list(zip(*columns, strict=True))):
            slope.mul_(spread)
            earlier.addcmul_(total, kept).addmm_(flat_slope, h2h_weight)
        rows = slopes.view(-1, gates.shape[2])
        h2h_grads = rows.t() @ states[:-1].flatten(0, 1), rows.sum(0)
        torch.mul(by_candidate, totals[1:], out=slopes[:, :, 2])  # the input's share is not reset
        data_grad = slopes.flatten(2) @ i2h_weight if ctx.needs_input_grad[0] else None
        return data_grad, totals[0], rows.t() @ data.flatten(0, 1), h2h_grads[0], rows.sum(0), h2h_grads[1]


def gru(
    data: Tensor, state: Tensor, weights: list[list[Tensor]], directions: int, dropout: float
) -> tuple[Tensor, Tensor]:
    finals = []
    for first in range(0, len(weights), directions):
        if first:
            data = functional.dropout(data, dropout)
        output = _Direction.apply(data, state[first], *weights[first])
        finals.append(output[-1])
        if directions == 2:
            backwards = _Direction.apply(data.flip(0), state[first + 1], *weights[first + 1])
            finals.append(backwards[-1])
            output = torch.cat([output, backwards.flip(0)], 2)
        data = output
    return data, torch.stack(finals)
