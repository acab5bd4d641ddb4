#pragma once

#include <algorithm>
#include <limits>

#include "kernel/declare.h"
#include "kernel/layout.h"

namespace mxops {

// What forward and backward share. All tensors are contiguous and not empty.
struct SoftmaxProblem {
  DType dtype;
  AxisSplit shape;
  bool log;
  double temperature;
  const int64_t* length;  // null, or one for each row; then shape.inner is 1
};

// 1 / temperature, kept finite and above zero so that 0 and -inf stay what they are.
template <class A>
A inverse_temperature(double temperature) {
  using Limits = std::numeric_limits<A>;
  return std::clamp<double>(1 / temperature, Limits::min(), Limits::max());
}

struct Softmax : SoftmaxProblem {
  const void* x;
  void* y;
  bool bypass_cache = false;
};
MXOPS_DECLARE_KERNEL(Softmax);

struct SoftmaxBackward : SoftmaxProblem {
  const void* grad_y;
  const void* y;
  void* grad_x;
  bool bypass_cache = false;
};
MXOPS_DECLARE_KERNEL(SoftmaxBackward);

}  // namespace mxops
