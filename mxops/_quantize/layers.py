"""The kinds of layer that can be quantized. Each stays an instance of its own class."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from mxops._quantize.matrix import QuantizedMatrix
from mxops._quantize.weight import QuantizedWeight, weight_of

_for_each_class: Callable[..., Any] = functools.cache
_CHILD = "quantized_"  # before a parameter's name, it names the matrix that has taken its place


def _weight(name: str, is_transposed: bool = False) -> Any:
    def read(layer: nn.Module) -> Tensor | None:
        matrix: Any = layer._modules.get(_CHILD + name)
        return layer._parameters[name] if matrix is None else weight_of(matrix, is_transposed)

    return property(read)


class _Quantized(nn.Module):
    float_class: type[nn.Module]

    def _matrices(self) -> dict[str, QuantizedMatrix]:
        return {
            name.removeprefix(_CHILD): child
            for name, child in self._modules.items()
            if isinstance(child, QuantizedMatrix)
        }

    def __setattr__(self, name: str, value: Any) -> None:
        """A quantized weight can only be tied to another, as transformers' `tie_weights` does."""
        if _CHILD + name not in vars(self).get("_modules", ()):
            return super().__setattr__(name, value)
        part = value.part if isinstance(value, QuantizedWeight) and value.dim() == 2 else None
        if part is None or (part.rows, part.is_transposed) != (part.matrix.rows, is_transposed(self)):
            raise RuntimeError(f"mxops: a quantized layer's {name} cannot be replaced. Replace the layer")
        part.matrix.is_tied = True
        self.add_module(_CHILD + name, part.matrix)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """A float model would take an absent weight for a new one, but refuses one of this shape."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, matrix in self._matrices().items():
            destination[prefix + name] = torch.full(
                (1,), matrix.bits, dtype=torch.uint8, device=matrix.codes.device
            )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        marks, error_messages = {prefix + name for name in self._matrices()}, rest[-1]
        for key in marks & state_dict.keys():
            if state_dict[key].dim() != 1:
                error_messages.append(f"mxops: '{key}' is float. Load it before the model is quantized")
        super()._load_from_state_dict(
            {key: x for key, x in state_dict.items() if key not in marks}, prefix, *rest
        )

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Its class is made at run time, so pickle cannot name it."""
        return _blank, (self.float_class,), self.__getstate__()


class _Linear(_Quantized, nn.Linear):
    weight = _weight("weight")

    def forward(self, input: Tensor) -> Tensor:
        matrix: Any = self._modules["quantized_weight"]
        return matrix.linear(input, self.bias)


class _Embedding(_Quantized, nn.Embedding):
    weight = _weight("weight")

    def forward(self, input: Tensor) -> Tensor:
        matrix: Any = self._modules["quantized_weight"]
        return matrix.rows_at(input)


class _Attention(_Quantized, nn.MultiheadAttention):
    in_proj_weight = _weight("in_proj_weight")
    q_proj_weight = _weight("q_proj_weight")
    k_proj_weight = _weight("k_proj_weight")
    v_proj_weight = _weight("v_proj_weight")

    def forward(self, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Any:
        """torch's fused self-attention takes a traced weight as floats. A second tensor keeps it away."""
        if torch.compiler.is_compiling() and self.batch_first and query is key and key is value:
            key = value = query.view_as(query)
        return super().forward(query, key, value, *args, **kwargs)


def _is_conv1d(kind: type) -> bool:
    """transformers' linear layer with a transposed weight."""
    return kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")


@_for_each_class
def _kind_of(float_class: type) -> type[_Quantized] | None:
    for ours in (_Linear, _Embedding, _Attention):
        if issubclass(float_class, ours.__bases__[1]):
            return ours
    if conv1d := next(filter(_is_conv1d, float_class.__mro__), None):
        members = {
            "weight": _weight("weight", is_transposed=True),
            "forward": _Linear.forward,
            "is_transposed": True,
        }
        return type("_Conv1D", (_Quantized, conv1d), members)
    return None


@_for_each_class
def _quantized_class(float_class: type[nn.Module]) -> Any:
    """A subclass's own methods come first, and reach ours through `super()`."""
    kind: Any = _kind_of(float_class)
    bases = (kind,) if issubclass(kind, float_class) else (float_class, kind)
    return type(
        f"Quantized{float_class.__name__}", bases, {"float_class": float_class, "__module__": __name__}
    )


def _blank(float_class: type[nn.Module]) -> nn.Module:
    return object.__new__(_quantized_class(float_class))


def weight_names(layer: nn.Module) -> list[str]:
    """Those of its parameters that could be quantized."""
    kind = _kind_of(type(layer))
    return [name for name, member in vars(kind).items() if isinstance(member, property)] if kind else []


def is_transposed(layer: nn.Module) -> bool:
    return hasattr(_kind_of(type(layer)), "is_transposed")


def put_in_place(layer: nn.Module, name: str, matrix: QuantizedMatrix) -> None:
    if not isinstance(layer, _Quantized):
        layer.__class__ = _quantized_class(type(layer))
    del layer._parameters[name]
    layer.add_module(_CHILD + name, matrix)
