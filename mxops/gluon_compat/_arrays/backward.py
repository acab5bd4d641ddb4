"""Runs torch's backward pass over recorded arrays."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mxops.gluon_compat._arrays.tape import Recorded, Variable, walk
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._operators.losses import tied
from mxops.gluon_compat._operators.shadows import shadow_of
from mxops.gluon_compat._operators.table import failure


def _seed(head: Recorded, weight: Recorded | None, create_graph: bool) -> Tensor:
    node = shadow_of(head._node)
    if weight is None:
        return torch.ones_like(node)
    if weight.shape != head.shape:
        raise MXNetError(f"backward: expected a head gradient of shape {head.shape}, got {weight.shape}")
    return (weight._node if create_graph and weight._origin else weight._dense().data).to(node)


def gradients(
    heads: Sequence[Recorded],
    weights: Sequence[Recorded | None],
    variables: Sequence[Variable] | None,
    retain_graph: bool,
    create_graph: bool,
    train_mode: bool,
) -> list[tuple[Variable, Tensor | None]]:
    """For the given variables, or for all that the heads depend on. None stands for zeros."""
    if not all(head._origin for head in heads):
        raise MXNetError(
            "backward: the array is not in a recorded graph. Compute it inside autograd.record(), from "
            "arrays that have gradients attached. To go through one graph twice, pass retain_graph=True."
        )
    reached, steps, losses = walk(head._origin for head in heads)
    if variables is None:
        variables = reached
    elif not set(variables) <= set(reached):
        raise MXNetError("grad: the heads do not depend on one of the variables")
    live = [
        (shadow_of(head._node), _seed(head, weight, create_graph))
        for head, weight in zip(heads, weights, strict=True)
        if shadow_of(head._node).requires_grad
    ]
    if losses:
        with torch.enable_grad():
            if (knot := tied(torch.zeros(()), *losses)).requires_grad:
                live.append((knot, torch.zeros(())))
    wanted = [variable for variable in variables if variable.leaf.requires_grad]
    found: dict[Variable, Tensor | None] = {}
    if live and wanted:
        nodes, seeds = zip(*live, strict=True)
        leaves = tuple(variable.leaf for variable in wanted)
        before = modes.recording, modes.training
        modes.recording, modes.training = create_graph, train_mode
        try:
            results = torch.autograd.grad(nodes, leaves, seeds, retain_graph, create_graph, allow_unused=True)
        except MXNetError:
            raise
        except RuntimeError as error:
            raise failure("backward", error) from error
        finally:
            modes.recording, modes.training = before
        found = dict(zip(wanted, results, strict=True))
    if not retain_graph:
        for step in steps:
            step.clear()
    return [(variable, found.get(variable)) for variable in variables]


def into_buffers(
    heads: Sequence[Recorded], weights: Sequence[Recorded | None], retain_graph: bool, train_mode: bool
) -> None:
    for variable, gradient in gradients(heads, weights, None, retain_graph, False, train_mode):
        variable.grad._receive_gradient(gradient, variable.adds)
        variable.fresh = True
