#pragma once

#include "kernel/declare.h"

namespace mxops {

// y = f(x), or with a `grad`, y = grad f'(x) for a GELU. The type is not float64.
struct Pointwise {
  enum class Function { sqrt, tanh, gelu, gelu_tanh };

  DType dtype;
  Function function;
  int64_t numel;
  const void *x, *grad;
  void* y;
};
MXOPS_DECLARE_CPU_KERNEL(Pointwise);

}  // namespace mxops
