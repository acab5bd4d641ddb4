// Two vectors that take each step of a formula together.
//
// The exponential is one long chain of dependent operations. Written a vector at a time, the chains that a
// processor could overlap lie too far apart for its scheduler to see. More than two run out of registers.
#pragma once

#include "cpu/simd/arithmetic.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

inline constexpr int kInterleave = 2;

template <class V>
struct Interleaved {
  V part[kInterleave];

  template <class F>
  static MXOPS_INLINE Interleaved of(F f) {
    return {{f(0), f(1)}};
  }

  template <class F>
  MXOPS_INLINE void for_each(F f) const {
    f(0, part[0]), f(1, part[1]);
  }

  MXOPS_INLINE V sum() const { return part[0] + part[1]; }

  MXOPS_INLINE Interleaved operator-(const Interleaved& other) const {
    return of([&](int i) { return part[i] - other.part[i]; });
  }
  MXOPS_INLINE Interleaved operator*(const Interleaved& other) const {
    return of([&](int i) { return part[i] * other.part[i]; });
  }
  MXOPS_INLINE Interleaved operator&(const Interleaved& other) const {
    return of([&](int i) { return part[i] & other.part[i]; });
  }
  MXOPS_INLINE Interleaved operator|(const Interleaved& other) const {
    return of([&](int i) { return part[i] | other.part[i]; });
  }
  MXOPS_INLINE Interleaved operator^(const Interleaved& other) const {
    return of([&](int i) { return part[i] ^ other.part[i]; });
  }
  MXOPS_INLINE Interleaved operator~() const {
    return of([&](int i) { return ~part[i]; });
  }
};

// The counterpart of AllLanes.
template <class S>
struct InterleavedLanes {
  using Scalar = S;
  using Value = Interleaved<Vec<S>>;

  static MXOPS_INLINE Value splat(S value) {
    return Value::of([&](int) { return cpu::splat(value); });
  }
  static MXOPS_INLINE Value fma(Value a, Value b, Value c) {
    return Value::of([&](int i) { return cpu::fma(a.part[i], b.part[i], c.part[i]); });
  }
  static MXOPS_INLINE Value max(Value a, Value b) {
    return Value::of([&](int i) { return cpu::max(a.part[i], b.part[i]); });
  }
  static MXOPS_INLINE Value mulhi(Value a, Value b) {
    return Value::of([&](int i) { return cpu::mulhi(a.part[i], b.part[i]); });
  }
  static MXOPS_INLINE bool any(Value v) { return AllLanes<S>::any(v.part[0] | v.part[1]); }
  static MXOPS_INLINE Value to_exponent(Value v) {
    return Value::of([&](int i) { return AllLanes<S>::to_exponent(v.part[i]); });
  }
};

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
