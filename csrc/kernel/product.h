#pragma once

#include "kernel/declare.h"

namespace mxops {

// A batch of matrices. Strides count elements.
struct Matrices {
  const void* data;
  int64_t batch_stride, row_stride, column_stride;

  Matrices transposed() const { return {data, batch_stride, column_stride, row_stride}; }

  template <class T>
  const T* at(int64_t batch, int64_t row, int64_t column) const {
    return static_cast<const T*>(data) + batch * batch_stride + row * row_stride + column * column_stride;
  }
};

// result = alpha a b + beta bias, summed in float32 and rounded once. No size is 0, and the type is not
// float64.
struct Product {
  // With no more rows or columns than this, the other operand is read once, where it lies.
  static constexpr int64_t kThin = 16;

  DType dtype;
  int64_t batch, rows, columns, depth;
  Matrices a, b;  // each with a row stride or a column stride of 1
  Matrices bias;  // with a column stride of 0 or 1; its data may be null
  float alpha, beta;
  void* result;  // contiguous
};
MXOPS_DECLARE_CPU_KERNEL(Product);

}  // namespace mxops
