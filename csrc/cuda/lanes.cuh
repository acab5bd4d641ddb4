// One thread's value, in the form that the maths in core/ asks for.
#pragma once

#include "core/exp.h"
#include "cuda/launch.cuh"

namespace mxops::cuda {

template <class S>
struct OneLane {
  using Scalar = S;
  using Value = S;
  using Bits = std::conditional_t<sizeof(S) == 8, uint64_t, uint32_t>;

  static MXOPS_INLINE S splat(S value) { return value; }
  static MXOPS_INLINE S fma(S a, S b, S c) {
    if constexpr (sizeof(S) == 4) {
      return fmaf(a, b, c);
    } else {
      return ::fma(a, b, c);
    }
  }
  static MXOPS_INLINE S max(S a, S b) { return a > b ? a : b; }
  static MXOPS_INLINE S min(S a, S b) { return a < b ? a : b; }
  static MXOPS_INLINE S to_exponent(S v) {
    return bit_cast<S>(bit_cast<Bits>(v) << (sizeof(S) == 4 ? 23 : 52));
  }
  static MXOPS_INLINE S mulhi(S a, S b) { return uint64_t(a) * b >> 32; }
  static MXOPS_INLINE bool any(S v) { return v != 0; }
};

// For a result of type T. The hardware's exponential is exact enough only for the half types.
template <class T>
MXOPS_DEVICE Acc<T> exp_nonpositive(Acc<T> x) {
  if constexpr (sizeof(T) == 2)
    return __expf(x);
  else
    return core::exp_nonpositive<OneLane<T>, core::Underflow::gradual>(x);
}

}  // namespace mxops::cuda
