#pragma once

#include "core/types.h"
#include "kernel/declare.h"

namespace mxops {

struct Exp {
  DType dtype;
  int64_t numel;
  const void* x;
  void* y;
};
MXOPS_DECLARE_KERNEL(Exp);

}  // namespace mxops
