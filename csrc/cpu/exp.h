#pragma once

#include "core/types.h"
#include "cpu/isa.h"

namespace mxops::cpu {

struct Exp {
  DType dtype;
  int64_t numel;
  const void* x;
  void* y;
};
MXOPS_DECLARE_KERNEL(Exp);

}  // namespace mxops::cpu
