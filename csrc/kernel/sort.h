#pragma once

#include "kernel/declare.h"

namespace mxops {

// An unstable sort of contiguous rows of floats, each shorter than 2^31.
struct Sort {
  DType dtype;
  int64_t rows, n;
  bool descending;
  const void* x;
  void* values;
  int64_t* indices;
};
MXOPS_DECLARE_CPU_KERNEL(Sort);

}  // namespace mxops
