// Memory for results.
#pragma once

#include <ATen/core/Tensor.h>

namespace mxops {

// Uninitialised CPU tensors.
at::Tensor new_result(at::IntArrayRef sizes, at::ScalarType dtype);
at::Tensor new_result(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype);

}  // namespace mxops
