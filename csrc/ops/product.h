// Dense products of two matrices, or of two batches of them.
#pragma once

#include "ops/handles.h"

namespace mxops::ops::product {

// Whether our kernel for large matrices of this type beats torch's on this processor.
bool wins_at_large_sizes(at::ScalarType type);

// Whether the arguments are valid and plain, and our kernel is the faster for them. `bias` may be undefined.
bool wins(const Tensor& a, const Tensor& b, const Tensor& bias);

at::DimVector result_shape(const Tensor& a, const Tensor& b);

// alpha a b + beta bias, into a contiguous `result` that overlaps no argument.
void multiply(const Tensor& a, const Tensor& b, const Tensor& bias, float beta, float alpha,
              const Tensor& result);

}  // namespace mxops::ops::product
