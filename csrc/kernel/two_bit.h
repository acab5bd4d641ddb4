#pragma once

#include "core/types.h"
#include "kernel/declare.h"

namespace mxops {

struct Quantize2Bit {
  DType dtype;
  int64_t numel;
  double threshold;
  const void* grad;
  void* residual;
  uint8_t* packed;
};
MXOPS_DECLARE_KERNEL(Quantize2Bit);

struct Dequantize2Bit {
  int64_t numel;
  float threshold;
  const uint8_t* packed;
  float* values;
};
MXOPS_DECLARE_KERNEL(Dequantize2Bit);

}  // namespace mxops
