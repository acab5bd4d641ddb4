#pragma once

#include "cpu/isa.h"
#include "cpu/layout.h"

namespace mxops::cpu {

// `x` and `y` are dense, not empty, and laid out alike.
struct Dropout {
  DType dtype;
  const void* x;
  void* y;
  uint64_t seed;
  double p;
  const Layout<1>& mask;  // from the order of memory to positions in the mask
  int64_t mask_size;
};
MXOPS_DECLARE_KERNEL(Dropout);

}  // namespace mxops::cpu
