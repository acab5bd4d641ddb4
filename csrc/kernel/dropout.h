#pragma once

#include "kernel/declare.h"
#include "kernel/layout.h"

namespace mxops {

// `x` and `y` are dense, not empty, and laid out alike.
struct Dropout {
  DType dtype;
  const void* x;
  void* y;
  const int64_t* seed;
  double p;
  const Layout<1>& mask;  // from the order of memory to positions in the mask
  int64_t mask_size;

  bool in_order() const { return mask.rank == 1 && mask.stride[0][0] == 1; }
};
MXOPS_DECLARE_KERNEL(Dropout);

}  // namespace mxops
