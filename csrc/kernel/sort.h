#pragma once

#include "kernel/declare.h"

namespace mxops {

// An unstable sort of contiguous rows of floats.
struct Sort {
  static constexpr int64_t kLongest = INT32_MAX;

  DType dtype;
  int64_t rows, n;
  bool descending;
  const void* x;
  void* values;
  int64_t* indices;
};
MXOPS_DECLARE_CPU_KERNEL(Sort);

}  // namespace mxops
