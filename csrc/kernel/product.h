#pragma once

#include "kernel/pointwise.h"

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

// From sums to the result: activation(alpha sum + beta bias + residual) gate, rounded once.
struct Epilogue {
  float alpha = 1, beta = 1;
  Matrices bias{};  // with a column stride of 0 or 1; its data may be null
  Function activation = Function::identity;
  const void *residual = nullptr, *gate = nullptr;  // laid out as the result
  int64_t pitch = 0;  // between the result's rows, if they have gaps. Not for `Product::Method::blocked`.
};

// The epilogue of a b, which is summed in float32. No size is 0, and the type is not float64.
struct Product {
  // `thin` reads the larger operand once, where it lies. It takes at most `kThin` rows or columns.
  enum class Method { thin, blocked };
  static constexpr int64_t kThin = 16;

  DType dtype;
  Method method;
  int64_t batch, rows, columns, depth;
  Matrices a, b;  // each with a row stride or a column stride of 1
  Epilogue epilogue;
  void* result;                   // contiguous
  const float* panels = nullptr;  // for `blocked`: one b for the whole batch, already packed
};
MXOPS_DECLARE_CPU_KERNEL(Product);

// Packs a matrix for any number of products, as [panels, depth, columns of a panel], padded with zeros.
struct PackPanels {
  DType dtype;
  int64_t depth, columns;
  Matrices b;
  float* panels;
};
MXOPS_DECLARE_CPU_KERNEL(PackPanels);

// Asks how many columns a panel has, which depends on the instruction set.
struct PanelColumns {
  int64_t* count;
};
MXOPS_DECLARE_CPU_KERNEL(PanelColumns);

}  // namespace mxops
