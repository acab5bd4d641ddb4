"""Runs a written file in a process that cannot import mxops. Its folder holds the question and the answer."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def probe_loss(outputs: Sequence[Tensor]) -> Tensor:
    """Every output counts, and each of its values differently."""
    terms = [(out.flatten() * torch.arange(out.numel()).cos()).sum() for out in outputs if out.requires_grad]
    return sum(terms, torch.zeros((), requires_grad=True))


def _outputs(model: Any, inputs: Sequence[Tensor]) -> list[Tensor]:
    outputs = model(*inputs)
    return list(outputs) if isinstance(outputs, tuple) else [outputs]


def _answer(model: Any, trials: Sequence[Sequence[Tensor]], for_training: Sequence[Tensor]) -> dict[str, Any]:
    with torch.no_grad():
        answer: dict[str, Any] = {"outputs": [_outputs(model, inputs) for inputs in trials]}
    # In float32, a deep network's gradients would be mostly rounding.
    torch.set_default_dtype(torch.float64)
    for cast in "float", "half":
        setattr(Tensor, cast, Tensor.double)
    model.double()
    with torch.no_grad():
        answer["precise outputs"] = _outputs(model, for_training)
    for layer in model.train().modules():
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0
        elif isinstance(layer, torch.nn.RNNBase):
            layer.dropout = 0
    probe_loss(_outputs(model, for_training)).backward()
    parameters = model.named_parameters(remove_duplicate=False)
    answer["gradients"] = {name: p.grad for name, p in parameters if p.requires_grad}
    answer["means"] = {name: x for name, x in model.named_buffers() if name.endswith("running_mean")}
    return answer


if __name__ == "__main__":
    sys.modules.update(mxops=None, mxnet=None)  # type: ignore[call-overload]
    torch.save(_answer(importlib.import_module("written").load(), *torch.load("question.pt")), "answer.pt")
