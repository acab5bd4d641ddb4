"""Every private name of torch's that the MXNet interface needs. None has a public equal of the same speed."""

import torch

shares_memory = torch._C._is_alias_of  # type: ignore[attr-defined]
# The public ones refuse a COO tensor that has repeats.
stored_values, stored_indices = torch.Tensor._values, torch.Tensor._indices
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
