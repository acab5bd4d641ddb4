// The step from a quantized matrix's tensors to what kernels take.
#pragma once

#include "kernel/quantized.h"
#include "ops/handles.h"

namespace mxops::ops::quantized {

void check_matrix(const char* op, const Tensor& codes, const Tensor& scales, const Tensor& profile,
                  int64_t rows, int64_t columns);

// All are contiguous.
QuantizedMatrix matrix_of(const Tensor& codes, const Tensor& scales, const Tensor& profile, int64_t rows,
                          int64_t columns);

}  // namespace mxops::ops::quantized
