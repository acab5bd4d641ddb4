"""Every private name of torch's that the MXNet interface needs. None has a public equal of the same speed."""

import contextlib
from collections.abc import Iterator

import torch

shares_memory = torch._C._is_alias_of  # type: ignore[attr-defined]
# The public ones refuse a COO tensor that has repeats.
stored_values, stored_indices = torch.Tensor._values, torch.Tensor._indices
check_size = torch._check  # what an exporter may assume
HAS_LAPACK: bool = torch._C.has_lapack
HAS_NCCL = hasattr(torch._C, "_nccl_reduce")

# One call for a list of tensors, as torch's own optimizers make.
foreach_abs_ = torch._foreach_abs_
foreach_add = torch._foreach_add
foreach_add_ = torch._foreach_add_
foreach_addcdiv_ = torch._foreach_addcdiv_
foreach_addcmul = torch._foreach_addcmul
foreach_addcmul_ = torch._foreach_addcmul_
foreach_copy_ = torch._foreach_copy_
foreach_div_ = torch._foreach_div_
foreach_maximum_ = torch._foreach_maximum_
foreach_mul = torch._foreach_mul
foreach_mul_ = torch._foreach_mul_
foreach_norm = torch._foreach_norm
foreach_sign = torch._foreach_sign
foreach_sqrt = torch._foreach_sqrt
foreach_sqrt_ = torch._foreach_sqrt_
foreach_sub = torch._foreach_sub
foreach_sub_ = torch._foreach_sub_
foreach_zero_ = torch._foreach_zero_
fused_adam_ = torch._fused_adam_
fused_sgd_ = torch._fused_sgd_


@contextlib.contextmanager
def sizes_left_open(has_sequences: bool) -> Iterator[None]:
    """For `torch.export`, which otherwise rules out sizes of 1, and fixes the steps of an LSTM or a GRU."""
    from torch.export import _patches
    from torch.fx.experimental import _config

    with contextlib.ExitStack() as stack:
        stack.enter_context(_config.patch(backed_size_oblivious=not has_sequences))  # type: ignore[attr-defined]
        if has_sequences:
            stack.enter_context(_patches.register_lstm_while_loop_decomposition())
            stack.enter_context(_patches.register_gru_while_loop_decomposition())
        yield


def allow_sizes_of_one(program: "torch.export.ExportedProgram") -> None:
    """Tracing assumes that a size is not 1 whenever it works out strides, which a program does not keep."""
    program._guards_code = [
        guard for guard in program._guards_code if " != " not in guard and not guard.endswith(" > 1")
    ]
