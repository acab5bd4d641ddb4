// What a transformer does to each token between its products. No size is 0, and no type is float64.
#pragma once

#include "kernel/attention.h"

namespace mxops {

// Layer norm of contiguous rows, or without `centres` RMS norm.
struct Normalize {
  DType dtype;
  int64_t rows, columns;
  const void *x, *weight, *bias;  // the last two may be null
  float epsilon;
  bool centres;
  void* y;
};
MXOPS_DECLARE_CPU_KERNEL(Normalize);

// A rotary embedding: x cos + turned(x) sin, where each pair (a, b) is turned into (-b, a).
struct Rotate {
  DType dtype;
  int64_t batch, heads, length, features;
  Heads x, cos, sin, y;  // a pair lies half the features apart
};
MXOPS_DECLARE_CPU_KERNEL(Rotate);

}  // namespace mxops
