// torch's dtypes, as kernels know them.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/types.h"

namespace mxops {

inline bool is_kernel_float(at::ScalarType type) {
  return type == at::kFloat || type == at::kDouble || type == at::kHalf || type == at::kBFloat16;
}

inline bool is_index_type(at::ScalarType type) { return type == at::kInt || type == at::kLong; }

// For a type that `is_kernel_float` or `is_index_type`.
inline DType kernel_dtype(at::ScalarType type) {
  switch (type) {
    case at::kFloat:
      return DType::float32;
    case at::kDouble:
      return DType::float64;
    case at::kHalf:
      return DType::float16;
    case at::kBFloat16:
      return DType::bfloat16;
    case at::kInt:
      return DType::int32;
    default:
      TORCH_INTERNAL_ASSERT(type == at::kLong);
      return DType::int64;
  }
}

inline at::ScalarType accumulator_type(at::ScalarType type) {
  return type == at::kDouble ? type : at::kFloat;
}

inline at::Tensor widened(const at::Tensor& x) { return x.to(accumulator_type(x.scalar_type())); }

}  // namespace mxops
