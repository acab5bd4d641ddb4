"""The public function."""

import sys
from collections.abc import Iterable
from typing import TypeVar

import torch
from torch import nn

from mxops._loader import native
from mxops._quantize.layers import put_in_place
from mxops._quantize.matrix import QuantizedMatrix
from mxops._quantize.plan import Step, plan
from mxops._quantize.report import describe, with_progress

_Model = TypeVar("_Model", bound=nn.Module)
_Skipped = str | nn.Module | type[nn.Module]
_STEPS_BETWEEN_UNLOADS = 8
_LARGEST = 1e32  # so that no weight overflows float32 when it is divided by its column's spread


def _check_values(step: Step) -> None:
    weight = step.weight.detach()
    if not weight.is_meta and not all(abs(end.item()) <= _LARGEST for end in weight.aminmax()):
        raise ValueError(
            f"mxops.quantize: expected finite weights below {_LARGEST}, unlike '{step.owners[0].path}'"
        )


def _check_width(model: nn.Module, bits: int) -> None:
    widths = {layer.bits for layer in model.modules() if isinstance(layer, QuantizedMatrix)}
    if widths and min(widths) != bits and not any(step.bits for step in plan(model, bits, ())):
        raise ValueError(
            f"mxops.quantize: the model already has bits={min(widths)}. Start from the float one"
        )


def _take(step: Step) -> None:
    matrix = QuantizedMatrix(step.weight, step.bits, is_tied=len(step.owners) > 1)
    for layer, name in dict.fromkeys((owner.layer, owner.name) for owner in step.owners):
        put_in_place(layer, name, matrix)
    native.release_memory()
    native.trim_heap()


def quantize(
    model: _Model, bits: int = 8, skip: _Skipped | Iterable[_Skipped] = (), *, quiet: bool = False
) -> _Model:
    """Gives linear layers, attention and embeddings weights of 8 or 4 bits, in place. Returns the model.

    `skip` holds what stays float: modules, their classes, or names such as "lm_head" and "layers.0.*". With
    `bits=4`, sensitive weights keep eight. It says on stderr what it shrank and left, unless it is `quiet`.
    """
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(
            f"mxops.quantize: expected an nn.Module that is not scripted, got {type(model).__name__}"
        )
    if type(bits) is not int or bits not in (8, 4):
        raise ValueError(f"mxops.quantize: expected bits to be 8 or 4, got {bits!r}")
    _check_width(model, bits)
    steps = plan(model, bits, skip)
    wanted = [step for step in steps if step.bits]
    for step in wanted:
        _check_values(step)
    report = describe(steps)
    # A checkpoint stays mapped while any tensor lies in it, and reading a weight loads its neighbours.
    mapped = [step.weight.detach() for step in wanted if native.unload_file_pages(step.weight)]
    for done, step in enumerate(wanted if quiet else with_progress(wanted), 1):
        _take(step)
        if done % _STEPS_BETWEEN_UNLOADS == 0 or done == len(wanted):
            for weight in mapped:
                native.unload_file_pages(weight)
    _avoid_torchs_fused_encoder(model)
    if not quiet:
        print(report, file=sys.stderr)
    return model


def _avoid_torchs_fused_encoder(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, nn.TransformerEncoder | nn.TransformerEncoderLayer) and any(
            isinstance(each, QuantizedMatrix) for each in layer.modules()
        ):
            if isinstance(layer, nn.TransformerEncoder):
                layer.use_nested_tensor = False  # it asks only its first layer before it nests a padded batch
            else:
                layer.activation_relu_or_gelu = 0  # or a traced layer would multiply in float
