"""The rules that give parameters their first values."""

import json
import logging
import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from mxops.gluon_compat import ndarray, registry
from mxops.gluon_compat._core.context import cpu
from mxops.gluon_compat.ndarray._array import NDArray, wrap

__all__ = [
    "Bilinear",
    "Constant",
    "FusedRNN",
    "InitDesc",
    "Initializer",
    "LSTMBias",
    "Load",
    "MSRAPrelu",
    "Mixed",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "Xavier",
    "Zero",
    "alias",
    "create",
    "register",
]

_Class = TypeVar("_Class", bound=type)

# For each ending of a name, the `_init_*` method that fills the array.
_ENDINGS = {"weight": "weight", "bias": "bias", "gamma": "gamma", "beta": "beta", "min": "zero", "max": "one"}
_DESCRIBED_ENDINGS = _ENDINGS | {"weight_quantize": "quantized_weight", "bias_quantize": "quantized_bias"}
# Names that come as plain strings follow older rules.
_PLAIN_ENDINGS = _ENDINGS | {
    "moving_mean": "zero",
    "moving_var": "one",
    "moving_inv_var": "zero",
    "moving_avg": "zero",
}


def _write(array: NDArray, values: Tensor) -> None:
    array[:] = wrap(values.contiguous(), cpu())


def _blank(array: NDArray) -> Tensor:
    """To draw into. A seed then gives the same values on every device, and in half types as in float32."""
    return torch.empty(array.shape, dtype=torch.float64 if array.dtype == np.float64 else torch.float32)


def _root_mean_square(array: NDArray) -> str:
    return str(np.float32(array.tostype("default")._tensor.double().square().mean().sqrt().item()))


class InitDesc(str):
    """A parameter's name, with its symbol's attributes and the initializer of the whole model."""

    attrs: dict[str, Any]
    global_init: Any

    def __new__(cls, name: str, attrs: dict[str, Any] | None = None, global_init: Any = None) -> "InitDesc":
        description = super().__new__(cls, name)
        description.attrs, description.global_init = attrs or {}, global_init
        return description


class Initializer:
    """Subclasses define `_init_weight(name, array)`, and pass on the arguments that `dumps` should write."""

    _verbose = False
    _print_func: Callable[[NDArray], str] | None = None

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def set_verbosity(
        self, verbose: bool = False, print_func: Callable[[NDArray], str] | None = None
    ) -> "Initializer":
        """Logs `print_func(array)`, by default the root mean square, for each array that is filled."""
        self._verbose, self._print_func = verbose, print_func or _root_mean_square
        return self

    def _verbose_print(self, desc: str, init: Any, arr: NDArray) -> None:
        if self._verbose and self._print_func:
            logging.info("Initialized %s as %s: %s", desc, init, self._print_func(arr))

    def dumps(self) -> str:
        """JSON that `create` reads."""
        return json.dumps([type(self).__name__.lower(), self._kwargs])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Initializer):
            return NotImplemented
        return type(self) is type(other) and self._kwargs == other._kwargs

    def __call__(self, desc: str, arr: NDArray) -> None:
        """Fills `arr` by the initializer that `desc` names, or else by the ending of the name."""
        if not isinstance(desc, InitDesc):
            self._legacy_init(desc, arr)
            return
        if desc.global_init is None:
            desc.global_init = self
        if own := desc.attrs.get("__init__"):
            create(own)._init_weight(desc, arr)
            self._verbose_print(desc, own, arr)
        elif ending := self._init_by_ending(_DESCRIBED_ENDINGS, desc, arr):
            self._verbose_print(desc, ending, arr)

    def _legacy_init(self, name: str, arr: NDArray) -> None:
        if not isinstance(name, str) or not isinstance(arr, NDArray):
            raise TypeError(f"expected a name and an NDArray, got {type(name)} and {type(arr)}")
        warnings.warn("pass an initializer an InitDesc, not a plain name", DeprecationWarning, stacklevel=3)
        if name.startswith("upsampling"):
            self._init_bilinear(name, arr)
        elif name.startswith("stn_loc") and name.endswith(("weight", "bias")):
            (self._init_loc_bias if name.endswith("bias") else self._init_zero)(name, arr)
        else:
            self._init_by_ending(_PLAIN_ENDINGS, name, arr)

    def _init_by_ending(self, methods: Mapping[str, str], name: str, arr: NDArray) -> str:
        ending = next(filter(name.endswith, methods), "")
        getattr(self, f"_init_{methods.get(ending, 'default')}")(name, arr)
        return ending

    def _init_weight(self, name: str, arr: NDArray) -> None:
        raise NotImplementedError(f"{type(self).__name__} has to define _init_weight")

    def _init_default(self, name: str, arr: NDArray) -> None:
        raise ValueError(
            f"cannot tell how to initialize '{name}': end its name with weight, bias, gamma or beta, "
            "or give it an initializer of its own"
        )

    def _init_zero(self, name: str, arr: NDArray) -> None:
        arr[:] = 0

    def _init_one(self, name: str, arr: NDArray) -> None:
        arr[:] = 1

    _init_bias = _init_beta = _init_quantized_bias = _init_zero
    _init_gamma = _init_one

    def _init_quantized_weight(self, name: str, arr: NDArray) -> None:
        _write(arr, torch.randint(-127, 127, arr.shape, dtype=torch.int8))

    def _init_loc_bias(self, name: str, arr: NDArray) -> None:
        if arr.shape[0] != 6:
            raise AssertionError(f"expected '{name}' to hold an affine map of 6 values, got {arr.shape}")
        _write(arr, torch.eye(2, 3).flatten())

    def _init_bilinear(self, name: str, arr: NDArray) -> None:
        height, width = arr.shape[2], arr.shape[3]
        factor = math.ceil(width / 2)
        centre = (2 * factor - 1 - factor % 2) / (2 * factor)
        tent = 1 - (torch.arange(max(height, width), dtype=torch.float64) / factor - centre).abs()
        _write(arr, torch.outer(tent[:height], tent[:width]).float().expand(arr.shape))


_register = registry.get_register_func(Initializer, "initializer")
alias = registry.get_alias_func(Initializer, "initializer")
create = registry.get_create_func(Initializer, "initializer")


def register(klass: _Class) -> _Class:
    """A class decorator, after which the lower-case name stands for the initializer."""
    return _register(klass)


class Load:
    """Takes values by name from a file or a dict, and leaves the other names to `default_init`."""

    def __init__(
        self, param: str | Mapping[str, NDArray], default_init: Any = None, verbose: bool = False
    ) -> None:
        arrays = ndarray.load(param) if isinstance(param, str) else param
        if not isinstance(arrays, Mapping):
            raise AssertionError(f"Load: expected arrays by name, got {type(arrays).__name__}")
        self.param = {re.sub("^(arg|aux):", "", name): array for name, array in arrays.items()}
        self.default_init, self.verbose = default_init, verbose

    def __call__(self, name: str, arr: NDArray) -> None:
        if (stored := self.param.get(name)) is not None:
            if stored.shape != arr.shape:
                raise AssertionError(f"Load: expected '{name}' of shape {arr.shape}, got {stored.shape}")
            arr[:] = stored
        elif self.default_init is None:
            raise AssertionError(f"Load: there is no array called '{name}', and no default_init")
        else:
            self.default_init(name, arr)
        if self.verbose:
            logging.info("Initialized %s by %s", name, "default" if stored is None else "loading")


class Mixed:
    """Uses the initializer of the first regular expression that matches the start of the name."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Any]) -> None:
        if len(patterns) != len(initializers):
            raise AssertionError(f"Mixed: got {len(patterns)} patterns for {len(initializers)} initializers")
        self.map = list(zip(map(re.compile, patterns), initializers, strict=True))

    def __call__(self, name: str, arr: NDArray) -> None:
        chosen = next((init for pattern, init in self.map if pattern.match(name)), None)
        if chosen is None:
            raise ValueError(f"Mixed: no pattern matches '{name}'; a last pattern of '.*' catches the rest")
        chosen(name, arr)


@register
@alias("zeros")
class Zero(Initializer):
    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_zero


@register
@alias("ones")
class One(Initializer):
    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_one


@register
class Constant(Initializer):
    """A number, or an array that broadcasts to the parameter."""

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: NDArray) -> None:
        arr[:] = self.value

    def dumps(self) -> str:
        value = self.value.asnumpy() if isinstance(self.value, NDArray) else np.asarray(self.value)
        self._kwargs["value"] = value.tolist()
        return super().dumps()


@register
class Uniform(Initializer):
    """Within `scale` of zero."""

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _write(arr, _blank(arr).uniform_(-1, 1).mul_(self.scale))


@register
class Normal(Initializer):
    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = sigma

    def _init_weight(self, name: str, arr: NDArray) -> None:
        _write(arr, _blank(arr).normal_(0, self.sigma))


@register
class Orthogonal(Initializer):
    """`scale` times a matrix with orthonormal rows or columns. All axes after the first count as one."""

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        super().__init__(scale=scale, rand_type=rand_type)
        self.scale, self.rand_type = scale, rand_type

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if self.rand_type not in ("uniform", "normal"):
            raise ValueError(f"Orthogonal: expected rand_type 'uniform' or 'normal', got {self.rand_type!r}")
        matrix = _blank(arr).view(arr.shape[0], -1)
        matrix = matrix.uniform_(-1, 1) if self.rand_type == "uniform" else matrix.normal_()
        left, _, right = torch.linalg.svd(matrix, full_matrices=False)
        _write(arr, self.scale * (left if left.shape == matrix.shape else right).reshape(arr.shape))


@register
class Xavier(Initializer):
    """The bound, or for "gaussian" the deviation, is `sqrt(magnitude / fan)`."""

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type, self.factor_type, self.magnitude = rnd_type, factor_type, float(magnitude)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if len(arr.shape) < 2:
            raise ValueError(f"Xavier: expected at least two axes, but '{name}' has the shape {arr.shape}")
        outputs, inputs, *window = arr.shape
        channels = {"avg": (inputs + outputs) / 2, "in": inputs, "out": outputs}.get(self.factor_type)
        if channels is None:
            raise ValueError(f"Xavier: expected factor_type 'avg', 'in' or 'out', got {self.factor_type!r}")
        if self.rnd_type not in ("uniform", "gaussian"):
            raise ValueError(f"Xavier: expected rnd_type 'uniform' or 'gaussian', got {self.rnd_type!r}")
        values = _blank(arr).uniform_(-1, 1) if self.rnd_type == "uniform" else _blank(arr).normal_()
        _write(arr, values.mul_(math.sqrt(self.magnitude / (channels * math.prod(window)))))


@register
class MSRAPrelu(Xavier):
    """He's initialization, for a rectifier with this slope below zero."""

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope * slope))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Bilinear(Initializer):
    """Makes a transposed convolution interpolate."""

    def __init__(self) -> None:
        super().__init__()

    _init_weight = Initializer._init_bilinear


@register
class LSTMBias(Initializer):
    """Zeros, but for the forget gate."""

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: NDArray) -> None:
        values, hidden = _blank(arr).zero_(), arr.shape[0] // 4
        values[hidden : 2 * hidden] = self.forget_bias
        _write(arr, values)


_GATES = {"rnn_relu": [""], "rnn_tanh": [""], "lstm": ["_i", "_f", "_c", "_o"], "gru": ["_r", "_z", "_o"]}


@register
class FusedRNN(Initializer):
    """Applies `init`, or else the model's initializer, to each gate in the RNN operator's flat parameters."""

    def __init__(
        self,
        init: Initializer | str | None,
        num_hidden: int,
        num_layers: int,
        mode: str,
        bidirectional: bool = False,
        forget_bias: float = 1.0,
    ) -> None:
        self._init = None if init is None else create(init)
        super().__init__(
            init=self._init and self._init.dumps(),
            num_hidden=num_hidden,
            num_layers=num_layers,
            mode=mode,
            bidirectional=bidirectional,
            forget_bias=forget_bias,
        )
        self._num_hidden, self._num_layers, self._mode = num_hidden, num_layers, mode
        self._bidirectional, self._forget_bias = bidirectional, forget_bias

    def _pieces(self, size: int) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Names and shapes, in the order in which they are packed."""
        hidden, gates, sides = self._num_hidden, _GATES[self._mode], "lr" if self._bidirectional else "l"
        columns, left_over = divmod(size, len(sides) * len(gates) * hidden)
        widths = [0] + [len(sides) * hidden] * (self._num_layers - 1)
        widths[0] = columns - sum(widths) - self._num_layers * (hidden + 2)
        if left_over or widths[0] < 1:
            raise ValueError(f"FusedRNN: {size} values do not fit {self._kwargs}")
        for kind in ("weight", "bias"):
            for layer, width in enumerate(widths):
                for side in sides:
                    for source, inputs in (("i2h", width), ("h2h", hidden)):
                        shape = (hidden, inputs) if kind == "weight" else (hidden,)
                        yield from ((f"{side}{layer}_{source}{gate}_{kind}", shape) for gate in gates)

    def _init_weight(self, desc: Any, arr: NDArray) -> None:
        values, start = _blank(arr).zero_(), 0
        for name, shape in self._pieces(values.numel()):
            piece = wrap(values[start : start + math.prod(shape)].view(shape), cpu())
            start += math.prod(shape)
            if name.endswith("_f_bias"):
                piece[:] = self._forget_bias
            else:
                (self._init or desc.global_init)(InitDesc(name, global_init=desc.global_init), piece)
        _write(arr, values)
