// The strides that torch would give a result. Those of axes of size 1 count too: they steer later operators.
#pragma once

#include <ATen/core/Tensor.h>

namespace mxops {

// Stricter than is_contiguous.
bool has_row_major_strides(const at::Tensor& x);

// Whether `x` is an ordinary CPU tensor, and neither it nor the code around it is traced.
bool has_own_strides(const at::Tensor& x);

// As for `a * b`.
at::DimVector elementwise_strides(const at::Tensor& a, const at::Tensor& b);
at::Tensor new_elementwise_result(const at::Tensor& a, const at::Tensor& b, at::IntArrayRef shape);

// Whether these are `x`'s strides, but for axes of size 1.
bool has_same_order(const at::Tensor& x, at::IntArrayRef strides);

// `result`, which nobody else holds yet. It is copied only if its elements have to move.
at::Tensor with_strides(const at::Tensor& result, at::IntArrayRef strides);

}  // namespace mxops
