// The last step of a convolution, from sums to the result.
#pragma once

#include "cpu/simd/memory.h"
#include "kernel/convolution.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

// It applies an activation that is a clamp, and leaves any other to its caller.
class Finish {
 public:
  explicit Finish(const Convolution& args)
      : scale_(args.scale),
        shift_(args.shift),
        residual_(args.residual),
        least_(splat(floor_of(args.activation))),
        most_(splat(ceiling_of(args.activation))) {}

  // `pixel` is the offset of its first filter in the result.
  MXOPS_INLINE Floats operator()(Floats sum, int64_t pixel, int64_t filter, auto extent) const {
    Floats added = shift_ ? load(shift_ + filter, extent) : Floats{};
    if (residual_) added += load(residual_ + pixel + filter, extent);
    return min(most_, max(least_, scale_ ? fma(sum, load(scale_ + filter, extent), added) : sum + added));
  }

 private:
  const float *scale_, *shift_, *residual_;
  Floats least_, most_;
};

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
