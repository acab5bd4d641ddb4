#pragma once

#include "kernel/declare.h"

namespace mxops {

// All arrays are contiguous. A row gets a -1 if a weight is negative or not finite, or too few are positive.
struct Multinomial {
  DType dtype;
  int64_t rows, categories, samples;
  bool replacement;
  const void* weights;
  const double* uniform;  // in [0, 1), one for each sample
  int64_t* indices;
};
MXOPS_DECLARE_CPU_KERNEL(Multinomial);

}  // namespace mxops
