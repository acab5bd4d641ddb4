#pragma once

#include "kernel/declare.h"

namespace mxops {

enum class Function { identity, relu, sqrt, tanh, gelu, gelu_tanh, quick_gelu, silu, relu6, hardswish };

// A clamp holds x between these two, which are infinite for any other function.
MXOPS_INLINE bool is_clamp(Function f) {
  return f == Function::identity || f == Function::relu || f == Function::relu6;
}
MXOPS_INLINE float floor_of(Function f) {
  return f == Function::relu || f == Function::relu6 ? 0 : -__builtin_inff();
}
MXOPS_INLINE float ceiling_of(Function f) { return f == Function::relu6 ? 6 : __builtin_inff(); }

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
