// The step from attention's tensors to its kernels, for our operator and for the stand-ins.
#pragma once

#include "kernel/attention.h"
#include "ops/handles.h"

namespace mxops::ops::attention {

// Of a 4-D tensor, or of an undefined one.
Heads heads_of(const Tensor& x);
Tensor with_contiguous_features(const Tensor& x);

// All are on the CPU and 4-D. The mask may be undefined, and broadcasts to (batch, heads, queries, keys).
struct Inputs {
  Tensor query, key, value, mask;
  bool causal;
  double scale, dropout_p = 0;
  uint64_t seed = 0;

  // Whether the kernels take them.
  bool are_valid() const;
};

// Results need contiguous features. Returns the statistics, as kernel/attention.h describes them.
Tensor launch_forward(const Inputs& inputs, const Tensor& result);

// Fills the gradients that are defined. Returns the mask's, if it is wanted.
Tensor launch_backward(const Inputs& inputs, const Tensor& grad, const Tensor& result,
                       const Tensor& statistics, const std::array<Tensor, 3>& gradients, bool wants_mask);

// Shaped like `x`, with the heads of one position adjacent, as they leave a projection.
Tensor new_gradient(const Tensor& x);

}  // namespace mxops::ops::attention
