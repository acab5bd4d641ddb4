// Lane-wise operations that C++ operators do not give.
#pragma once

#include <utility>

#include "cpu/simd/target.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

template <class S>
MXOPS_INLINE Vec<S> splat(S value) {
  return value - Vec<S>{};  // unlike adding zero, this keeps -0 and so compiles to nothing
}

// 0, 1, 2, ...
template <class S>
MXOPS_INLINE Vec<S> iota() {
  return []<int... I>(std::integer_sequence<int, I...>) {
    return Vec<S>{S(I)...};
  }(std::make_integer_sequence<int, kLanes<S>>{});
}

// Both give `b` if either is NaN. That is what x86's instructions do, but GCC does not always see it.
template <class V>
MXOPS_INLINE V max(V a, V b) {
#if defined(MXOPS_AVX2)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_max_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm256_max_pd(a, b);
#elif defined(MXOPS_SSE2)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm_max_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm_max_pd(a, b);
#endif
  return a > b ? a : b;
}
template <class V>
MXOPS_INLINE V min(V a, V b) {
#if defined(MXOPS_AVX2)
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_min_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double>>) return _mm256_min_pd(a, b);
#endif
  return a < b ? a : b;
}

template <class V>
MXOPS_INLINE V abs(V v) {
  using Bits = Mask<Lane<V>>;
  return V(Bits(v) & ~Bits(splat(Lane<V>(-0.0))));
}

// `v` where `mask` is set, 0 elsewhere.
template <class M, class V>
MXOPS_INLINE V where(M mask, V v) {
#if defined(MXOPS_SSE2) && !defined(__clang__)
  // GCC would turn this into a select, and GCC 12 crashes on some selects of 64-bit integers.
  if constexpr (sizeof(Lane<V>) == 8) asm("" : "+x"(mask));
#endif
  return V(mask & M(v));
}

// a b + c, rounded once where the processor can. The build turns implicit fusing off, so that a value is the
// same whichever loop computes it.
template <class V>
MXOPS_INLINE V fma(V a, V b, V c) {
  [[maybe_unused]] constexpr bool kSingle = sizeof(Lane<V>) == 4;
#if defined(MXOPS_AVX512)
  if constexpr (kSingle) return _mm512_fmadd_ps(a, b, c);
  if constexpr (!kSingle) return _mm512_fmadd_pd(a, b, c);
#elif defined(MXOPS_AVX2)
  if constexpr (kSingle) return _mm256_fmadd_ps(a, b, c);
  if constexpr (!kSingle) return _mm256_fmadd_pd(a, b, c);
#elif defined(MXOPS_NEON)
  if constexpr (kSingle) return vfmaq_f32(c, a, b);
  if constexpr (!kSingle) return vfmaq_f64(c, a, b);
#else
  return a * b + c;
#endif
}

template <class V>
MXOPS_INLINE V sqrt(V v) {
  [[maybe_unused]] constexpr bool kSingle = sizeof(Lane<V>) == 4;
#if defined(MXOPS_AVX512)
  if constexpr (kSingle) return _mm512_sqrt_ps(v);
  if constexpr (!kSingle) return _mm512_sqrt_pd(v);
#elif defined(MXOPS_AVX2)
  if constexpr (kSingle) return _mm256_sqrt_ps(v);
  if constexpr (!kSingle) return _mm256_sqrt_pd(v);
#elif defined(MXOPS_SSE2)
  if constexpr (kSingle) return _mm_sqrt_ps(v);
  if constexpr (!kSingle) return _mm_sqrt_pd(v);
#elif defined(MXOPS_NEON)
  if constexpr (kSingle) return vsqrtq_f32(v);
  if constexpr (!kSingle) return vsqrtq_f64(v);
#else
  for (int i = 0; i < kLanesOf<V>; ++i) v[i] = __builtin_sqrt(v[i]);
  return v;
#endif
}

// The high halves of the 64-bit products of `a` with `b`, whose lanes are all the same.
MXOPS_INLINE Vec<uint32_t> mulhi(Vec<uint32_t> a, Vec<uint32_t> b) {
  using Words [[maybe_unused]] = Vec<uint32_t>;
  using Pairs [[maybe_unused]] = Vec<uint64_t>;
#if defined(MXOPS_AVX512)
  const auto even = _mm512_mul_epu32(__m512i(a), __m512i(b));
  const auto odd = _mm512_mul_epu32(__m512i(Pairs(a) >> 32), __m512i(b));
  return Words(_mm512_mask_blend_epi32(0xAAAA, __m512i(Pairs(even) >> 32), odd));
#elif defined(MXOPS_AVX2)
  const auto even = _mm256_mul_epu32(__m256i(a), __m256i(b));
  const auto odd = _mm256_mul_epu32(__m256i(Pairs(a) >> 32), __m256i(b));
  return Words(_mm256_blend_epi32(__m256i(Pairs(even) >> 32), odd, 0xAA));
#elif defined(MXOPS_NEON)
  const auto low = vmull_u32(vget_low_u32(a), vget_low_u32(b));
  return vuzp2q_u32(Words(low), Words(vmull_high_u32(a, b)));
#elif defined(MXOPS_NEON32)
  const auto low = vmull_u32(vget_low_u32(a), vget_low_u32(b)),
             high = vmull_u32(vget_high_u32(a), vget_high_u32(b));
  return vcombine_u32(vshrn_n_u64(low, 32), vshrn_n_u64(high, 32));
#else
#if defined(MXOPS_SSE2)
  const Pairs even = Pairs(_mm_mul_epu32(__m128i(a), __m128i(b)));
  const Pairs odd = Pairs(_mm_mul_epu32(__m128i(Pairs(a) >> 32), __m128i(b)));
#else
  const Pairs even = (Pairs(a) & 0xFFFFFFFFu) * (Pairs(b) >> 32), odd = (Pairs(a) >> 32) * (Pairs(b) >> 32);
#endif
  return Words((even >> 32) | (odd >> 32 << 32));
#endif
}

// Bit i is set where lane i of a comparison's result is.
template <class M>
MXOPS_INLINE uint32_t movemask(M mask) {
  [[maybe_unused]] constexpr bool kNarrow = sizeof(Lane<M>) == 4;
#if defined(MXOPS_AVX512)
  return kNarrow ? _mm512_movepi32_mask(__m512i(mask)) : _mm512_movepi64_mask(__m512i(mask));
#elif defined(MXOPS_AVX2)
  return kNarrow ? _mm256_movemask_ps(__m256(mask)) : _mm256_movemask_pd(__m256d(mask));
#elif defined(MXOPS_SSE2)
  return kNarrow ? _mm_movemask_ps(__m128(mask)) : _mm_movemask_pd(__m128d(mask));
#elif defined(MXOPS_NEON)
  return kNarrow ? vaddvq_u32(uint32x4_t(mask) & uint32x4_t{1, 2, 4, 8})
                 : vaddvq_u64(uint64x2_t(mask) & uint64x2_t{1, 2});
#else
  uint32_t bits = 0;
  for (int i = 0; i < kLanesOf<M>; ++i) bits |= uint32_t(mask[i] & 1) << i;
  return bits;
#endif
}

// A full vector of S, in the form that the maths in core/ asks for.
template <class S>
struct AllLanes {
  using Scalar = S;
  using Value = Vec<S>;
  using Bits = Vec<std::make_unsigned_t<IntOf<S>>>;

  static MXOPS_INLINE Value splat(S value) { return cpu::splat(value); }
  static MXOPS_INLINE Value fma(Value a, Value b, Value c) { return cpu::fma(a, b, c); }
  static MXOPS_INLINE Value max(Value a, Value b) { return cpu::max(a, b); }
  static MXOPS_INLINE Value min(Value a, Value b) { return cpu::min(a, b); }
  static MXOPS_INLINE Value to_exponent(Value v) { return Value(Bits(v) << (sizeof(S) == 4 ? 23 : 52)); }
  static MXOPS_INLINE Value mulhi(Value a, Value b) { return cpu::mulhi(a, b); }
  static MXOPS_INLINE bool any(Value v) { return movemask(v != 0) != 0; }
};

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
