// The exponential of a vector. AVX-512 keeps a table of floats in two registers, which shortens the
// polynomial from five steps to two. Everything else takes core/exp.h.
#pragma once

#include <array>

#include "core/exp.h"
#include "cpu/simd/interleaved.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

using core::Underflow;

#ifdef MXOPS_AVX512
// 2^(i / 32)
alignas(64) inline constexpr auto kPowersOfTwo = [] {
  std::array<float, 32> powers{};
  double power = 1;
  for (float& each : powers) each = power, power *= 1.0218971486541166782;
  return powers;
}();

// In two steps that a loop may overlap. For |x| up to a few hundred; lanes outside `wanted` give 0.
struct TableExp {
  Vec<float> n, remainder, power;
  __mmask16 wanted;

  MXOPS_INLINE TableExp(Vec<float> x, __mmask16 lanes) : wanted(lanes) {
    using Format = core::FloatFormat<float>;
    // A sum of this size has five fraction bits left, so n is a multiple of 1/32, and they index the table.
    const auto shifter = splat(0x1.8p18f), shifted = fma(x, splat<float>(core::kLog2E), shifter);
    n = shifted - shifter;
    remainder = fma(n, splat(-Format::kLn2Low), fma(n, splat(-Format::kLn2High), x));
    power = _mm512_permutex2var_ps(_mm512_load_ps(&kPowersOfTwo[0]), __m512i(shifted),
                                   _mm512_load_ps(&kPowersOfTwo[16]));
  }

  template <Underflow U>
  static MXOPS_INLINE TableExp of_nonpositive(Vec<float> x) {
    return {x, _mm512_cmp_ps_mask(x, splat(U == Underflow::flush ? -87.34f : -104.0f), _CMP_NLT_UQ)};
  }

  MXOPS_INLINE Vec<float> finish() const {
    // Within 5.3e-8 of exp(r) for |r| <= ln(2) / 64.
    const auto series = fma(fma(splat(0.500003f), remainder, splat(1.00001466f)), remainder, splat(1.0f));
    return _mm512_maskz_scalef_ps(wanted, series * power, n);
  }
};
#endif

template <class V>
MXOPS_INLINE V exp_any(V x) {
#ifdef MXOPS_AVX512
  if constexpr (sizeof(Lane<V>) == 4) {
    const V reach = splat(core::FloatFormat<float>::kExpReach);
    return TableExp(min(reach, max(-reach, x)), 0xFFFF).finish();
  }
#endif
  return core::exp<AllLanes<Lane<V>>>(x);
}

// For x <= 0 or NaN.
template <Underflow U = Underflow::flush, class V>
MXOPS_INLINE V exp_nonpositive(V x) {
#ifdef MXOPS_AVX512
  if constexpr (sizeof(Lane<V>) == 4) return TableExp::of_nonpositive<U>(x).finish();
#endif
  return core::exp_nonpositive<AllLanes<Lane<V>>, U>(x);
}

// The same in two steps, which a loop may overlap: the second is `finish()` of what this returns.
template <Underflow U = Underflow::flush, class V>
MXOPS_INLINE auto start_exp(Interleaved<V> x) {
#ifdef MXOPS_AVX512
  if constexpr (sizeof(Lane<V>) == 4) {
    struct Pending {
      TableExp first, second;
      MXOPS_INLINE Interleaved<V> finish() const { return {{first.finish(), second.finish()}}; }
    };
    return Pending{TableExp::of_nonpositive<U>(x.part[0]), TableExp::of_nonpositive<U>(x.part[1])};
  } else
#endif
    return core::PendingExp<InterleavedLanes<Lane<V>>, U>(x);
}

template <Underflow U = Underflow::flush, class V>
MXOPS_INLINE Interleaved<V> exp_nonpositive(Interleaved<V> x) {
  return start_exp<U>(x).finish();
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
