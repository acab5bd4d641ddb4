// Products in which many rows are all zeros, as the gradients of padding and of ignored labels are.
#pragma once

#include <ATen/core/Tensor.h>

namespace mxops::accelerate::zero_lines {

using Multiply = at::Tensor (*)(const at::Tensor&, const at::Tensor&);

// a b, from `multiply` on what is left without those rows. Undefined if too few are zeros to repay the
// copies, or if they meet a value that is not finite. The operands are plain matrices that fit each other.
at::Tensor product_without(const at::Tensor& a, const at::Tensor& b, Multiply multiply);

}  // namespace mxops::accelerate::zero_lines
