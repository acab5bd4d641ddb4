#pragma once

#include "kernel/declare.h"
#include "kernel/layout.h"

namespace mxops {

enum class Binary { add, sub, mul, div, maximum, minimum, power, hypot };

constexpr bool has_integer_kernel(Binary op) {
  return op != Binary::div && op != Binary::power && op != Binary::hypot;
}

// `out` is dense and not empty, and overlaps neither operand.
struct Broadcast {
  Binary op;
  DType dtype;
  const Layout<2>& layout;
  const void* a;
  const void* b;
  void* out;
  bool bypass_cache = false;
};
MXOPS_DECLARE_KERNEL(Broadcast);

// Sums `grad * factor` over the axes along which an operand was broadcast: those where `layout` has stride 0.
// `grad` is dense and not empty. `factor` is laid out alike, or null. `out` has the accumulator type.
struct BroadcastBackward {
  DType dtype;
  const Layout<1>& layout;
  const void* grad;
  const void* factor;
  void* out;
};
MXOPS_DECLARE_KERNEL(BroadcastBackward);

}  // namespace mxops
