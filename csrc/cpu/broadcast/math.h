// The eight binary operations on vectors. A lane's result never depends on its neighbours.
#pragma once

#include <cmath>
#include <limits>

#include "cpu/simd/memory.h"
#include "cpu/simd/power.h"
#include "kernel/broadcast.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

// Recomputes with `scalar` the lanes that the vector formula does not cover.
template <class V, class F>
MXOPS_INLINE V patch_lanes(V result, uint32_t lanes, V a, V b, F scalar) {
  for (; __builtin_expect(lanes, 0); lanes &= lanes - 1) {
    const int i = __builtin_ctz(lanes);
    result[i] = scalar(a[i], b[i]);
  }
  return result;
}

template <class V>
MXOPS_INLINE V hypot(V a, V b) {
  using S = Lane<V>;
  constexpr S kSafe = sizeof(S) == 4 ? 0x1p100 : 0x1p900;  // squares neither overflow nor lose digits
  const V squares = fma(a, a, b * b);
  const auto covered = ((squares < kSafe) & (squares > 1 / kSafe)) | ((a == 0) & (b == 0));
  return patch_lanes(sqrt(squares), movemask(~covered), a, b, [](S x, S y) { return std::hypot(x, y); });
}

__attribute__((noinline)) inline Floats any_power(Floats a, Floats b) {
  constexpr float kInf = std::numeric_limits<float>::infinity();
  Floats result = power_of_nonnegative(abs(a), b);

  // Adding 2^23 rounds to an integer, and puts its parity in the last bit.
  const Floats size = abs(b), rounded = size + 0x1p23f;
  const auto whole = rounded - 0x1p23f == size;
  result = Floats(Words(result) | (Words(a) & where(whole, Words(rounded) << 31)));
  result = Floats(Mask<float>(result) | ((a < 0) & ~whole));  // all ones is a NaN
  const auto covered = (abs(a) < kInf) & (size < 0x1p23f);
  return patch_lanes(result, movemask(~covered), a, b, [](float x, float y) { return std::pow(x, y); });
}

MXOPS_INLINE Floats power(Floats a, Floats b) {
#ifdef MXOPS_AVX512
  if (suits_table_power(a, b) == 0xFFFF) return table_power(a, b);
#endif
  return any_power(a, b);
}

// No wider type is at hand for doubles, so all but squares go to the C library. torch's vector version is
// faster, but its last digit changes with the thread count.
__attribute__((noinline)) inline Vec<double> power(Vec<double> a, Vec<double> b) {
  double results[kLanes<double>];
#pragma GCC unroll 8
  for (int i = 0; i < kLanes<double>; ++i) results[i] = b[i] == 2 ? a[i] * a[i] : std::pow(a[i], b[i]);
  return load(results);
}

template <Binary Op, class V>
MXOPS_INLINE V apply(V a, V b) {
  using S = Lane<V>;
  // Integers wrap around, which only unsigned ones do by the language's rules.
  using Wrapping = std::conditional_t<std::is_integral_v<S>, typename AllLanes<S>::Bits, V>;
  if constexpr (Op == Binary::add) return V(Wrapping(a) + Wrapping(b));
  if constexpr (Op == Binary::sub) return V(Wrapping(a) - Wrapping(b));
  if constexpr (Op == Binary::mul) return V(Wrapping(a) * Wrapping(b));
  if constexpr (Op == Binary::div) return a / b;
  if constexpr (Op == Binary::maximum) return V(Mask<S>(max(a, b)) | (a != a));
  if constexpr (Op == Binary::minimum) return V(Mask<S>(min(a, b)) | (a != a));
  if constexpr (Op == Binary::power) return power(a, b);
  if constexpr (Op == Binary::hypot) return hypot(a, b);
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
