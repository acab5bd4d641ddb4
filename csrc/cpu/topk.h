#pragma once

#include "cpu/isa.h"
#include "cpu/layout.h"

namespace mxops::cpu {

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

}  // namespace mxops::cpu
