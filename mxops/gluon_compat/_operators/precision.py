"""Mixed precision: the dtype to which each operator's inputs are cast.

torch's autocast cannot do it alone, since MXNet's operators refuse inputs of two dtypes before it sees them.
"""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._operators.table import OPERATORS, Attributes, Operator

Condition = tuple[str, str, list[str]]  # an operator, an attribute, and some of its values
WIDEST = "widest"

NARROW = {
    torch.float16: ["Convolution", "Deconvolution", "FullyConnected", "RNN"],
    torch.bfloat16: ["Convolution", "FullyConnected"],
}
CONDITIONAL: list[Condition] = [
    ("Activation", "act_type", ["softrelu"]),
    ("LeakyReLU", "act_type", ["elu", "selu"]),
]
LOSS_OUTPUTS = ["SoftmaxOutput", "LinearRegressionOutput", "LogisticRegressionOutput", "MAERegressionOutput"]
# These sum many terms, leave the range of a half type, or give positions that it cannot hold.
_NEEDS_FLOAT32 = re.compile(
    r"(_np[ix]?_|broadcast_|_)?(arccos|arcsin|arctanh|cosh|sinh|tan|erfinv|exp|expm1|log|log10|log2|log1p|gamma"
    r"|gammaln|r?power(_scalar)?|rdiv_scalar|reciprocal|rsqrt|rcbrt|square|hypot(_scalar)?|(nan|cum)?(sum|prod)"
    r"|mean|std|var|moments|norm|argm(ax|in)|argsort|topk|smooth_l1|(log_)?softm(ax|in).*|make_loss|MakeLoss"
    r"|CTCLoss|.*Output|Softmax.*|(Layer|Group|Instance)Norm|L2Normalization|LRN|linalg_.*|random_pdf_.*"
    r"|contrib_(MultiBox.*|box_.*|.*Proposal|i?fft))"
)
_LEFT_ALONE = re.compile(r".*(update|assign|set_nd).*|multi_.*|amp_.*|reset_arrays|Custom|.*_like")


def float32_operators() -> list[str]:
    return [name for name, op in OPERATORS.items() if _NEEDS_FLOAT32.fullmatch(op.name)]


def widens(op: Operator) -> bool:
    """Whether it has several inputs, which need one dtype and are only read."""
    is_special = op.auxiliary or op.dtypes or op.subgraph_inputs or _LEFT_ALONE.fullmatch(op.name)
    return not is_special and bool(op.variadic or len(set(op.inputs) - set(op.free_inputs)) > 1)


class Precision:
    """An operator that is named as narrow or conditional leaves the default list of those in float32."""

    def __init__(
        self,
        dtype: torch.dtype,
        narrow: Iterable[str] | None = None,
        full: Iterable[str] | None = None,
        conditional: Iterable[Condition] | None = None,
    ) -> None:
        self.dtype = dtype
        self._targets: dict[Operator, Any] = {op: WIDEST for op in OPERATORS.values() if widens(op)}
        lists = [
            (float32_operators() if full is None else (), torch.float32),
            (NARROW[dtype] if narrow is None else narrow, dtype),
            (full or (), torch.float32),
        ]
        self._targets |= {OPERATORS[name]: target for names, target in lists for name in names}
        conditions = CONDITIONAL if conditional is None else conditional
        self._conditions = {OPERATORS[name]: (key, values) for name, key, values in conditions}

    def target(self, op: Operator, attributes: Attributes) -> Any:
        """A dtype, WIDEST, or None to leave the inputs alone."""
        if (condition := self._conditions.get(op)) and str(
            (op.defaults | attributes).get(condition[0])
        ) in condition[1]:
            return torch.float32
        return self._targets.get(op, WIDEST if op.name not in OPERATORS and widens(op) else None)

    def around(
        self, op: Operator, attributes: Attributes, function: Callable[..., Any]
    ) -> Callable[..., Any]:
        """The operator's function, with the casts before it."""
        if (target := self.target(op, attributes)) is None:
            return function
        free = [at for at, name in enumerate(op.inputs) if name in op.free_inputs]
        mixed = (self.dtype, torch.float32)

        def casting(*tensors: Tensor | None, **options: Any) -> Any:
            chosen = [t is not None and t.dtype in mixed and at not in free for at, t in enumerate(tensors)]
            return function(*_cast(tensors, chosen, target), **options)

        return casting


def _cast(tensors: Sequence[Any], chosen: list[bool], target: Any) -> Sequence[Any]:
    pairs = list(zip(tensors, chosen, strict=True))
    if target == WIDEST:
        if not any(is_chosen and tensor.dtype == torch.float32 for tensor, is_chosen in pairs):
            return tensors
        target = torch.float32
    return [tensor.to(target) if is_chosen else tensor for tensor, is_chosen in pairs]


@functools.cache
def as_in_torch(dtype: torch.dtype) -> Precision:
    """For `torch.autocast`, which narrows every matrix product."""
    products = ["dot", "batch_dot", "_np_dot", "_npi_matmul", "_npi_einsum"]
    return Precision(dtype, [*NARROW[torch.float16], *products])
