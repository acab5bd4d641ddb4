#pragma once

#include "cpu/isa.h"
#include "cpu/layout.h"

namespace mxops::cpu {

// What forward and backward share. All tensors are contiguous and not empty.
struct SoftmaxProblem {
  DType dtype;
  AxisSplit shape;
  bool log;
  double temperature;
  const int64_t* length;  // null, or one for each row; then shape.inner is 1
};

struct Softmax : SoftmaxProblem {
  const void* x;
  void* y;
};
MXOPS_DECLARE_KERNEL(Softmax);

struct SoftmaxBackward : SoftmaxProblem {
  const void* grad_y;
  const void* y;
  void* grad_x;
};
MXOPS_DECLARE_KERNEL(SoftmaxBackward);

}  // namespace mxops::cpu
