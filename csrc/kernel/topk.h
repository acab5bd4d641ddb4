#pragma once

#include "kernel/declare.h"
#include "kernel/layout.h"

namespace mxops {

// All tensors are contiguous and not empty. The results have the shape (outer, k, inner).
struct TopK {
  DType dtype;
  AxisSplit shape;
  int64_t k;
  bool largest, sorted;
  const void* x;
  void* values;
  int64_t* indices;
};
MXOPS_DECLARE_KERNEL(TopK);

}  // namespace mxops
