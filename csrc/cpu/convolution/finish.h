// The last step of a convolution, from sums to the result.
#pragma once

#include "cpu/simd/memory.h"
#include "kernel/convolution.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

// For one vector of filters. It applies an activation that is a clamp, and leaves any other to its caller.
template <class Extent>
class Finish {
 public:
  MXOPS_INLINE Finish(const Convolution& args, int64_t filter, Extent extent)
      : extent_(extent),
        scale_(args.scale ? load(args.scale + filter, extent) : splat(1.0f)),
        shift_(args.shift ? load(args.shift + filter, extent) : Floats{}),
        least_(splat(floor_of(args.activation))),
        most_(splat(ceiling_of(args.activation))),
        residual_(args.residual ? args.residual + filter : nullptr) {}

  // `pixel` is the offset of its first filter in the result.
  MXOPS_INLINE Floats operator()(Floats sum, int64_t pixel) const {
    const Floats shift = residual_ ? shift_ + load(residual_ + pixel, extent_) : shift_;
    return min(most_, max(least_, fma(sum, scale_, shift)));
  }

 private:
  Extent extent_;
  Floats scale_, shift_, least_, most_;
  const float* residual_;
};

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
