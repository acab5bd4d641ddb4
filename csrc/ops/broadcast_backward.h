#pragma once

#include "kernel/broadcast.h"
#include "ops/handles.h"

namespace mxops::ops::broadcast_backward {

// Attaches to `out`, the result of `op` on a and b, whatever derivatives are being taken.
void attach(Binary op, const Tensor& a, const Tensor& b, const Tensor& out);

}  // namespace mxops::ops::broadcast_backward
