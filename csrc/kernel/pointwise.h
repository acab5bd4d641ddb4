#pragma once

#include "kernel/declare.h"

namespace mxops {

enum class Function { identity, relu, sqrt, tanh, gelu, gelu_tanh };

// y = f(x), or with a `grad`, y = grad f'(x) for a GELU. The type is not float64, and y may be x.
struct Pointwise {
  DType dtype;
  Function function;
  int64_t numel;
  const void *x, *grad;
  void* y;
};
MXOPS_DECLARE_CPU_KERNEL(Pointwise);

}  // namespace mxops
