"""Dense products that use mxops's kernel where it is the faster, without `mxops.accelerate()`."""

import torch
from torch import Tensor

product = torch.ops.mxops._product.default


def is_worth_our_kernel(operand: Tensor) -> bool:
    """Small products are not worth the detour, and a traced graph should hold only torch's operators."""
    return (
        not torch.compiler.is_compiling()
        and not torch.jit.is_tracing()
        and operand.is_cpu
        and operand.numel() >= 8192
    )


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return product(a, b, None) if is_worth_our_kernel(b) else a.matmul(b)
