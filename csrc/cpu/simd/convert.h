// Conversions between float vectors and the narrower and wider float types. All round to nearest, ties to
// even.
#pragma once

#include "cpu/simd/arithmetic.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

using Floats = Vec<float>;
using Words = Vec<uint32_t>;
using HalfWords = Vec<uint16_t, kLanes<float>>;

MXOPS_INLINE Words widen_words(HalfWords v) {
#if defined(MXOPS_AVX512)
  return Words(_mm512_cvtepu16_epi32(__m256i(v)));
#elif defined(MXOPS_AVX2)
  return Words(_mm256_cvtepu16_epi32(__m128i(v)));
#elif defined(MXOPS_SSE2)
  return Words(_mm_unpacklo_epi16(_mm_cvtsi64_si128(bit_cast<int64_t>(v)), __m128i{}));
#else
  return __builtin_convertvector(v, Words);
#endif
}

// Every lane must fit in 16 bits.
MXOPS_INLINE HalfWords narrow_words(Words v) {
#if defined(MXOPS_AVX512)
  return HalfWords(_mm512_cvtepi32_epi16(__m512i(v)));
#elif defined(MXOPS_AVX2)
  return HalfWords(
      _mm_packus_epi32(_mm256_castsi256_si128(__m256i(v)), _mm256_extracti128_si256(__m256i(v), 1)));
#else
  return __builtin_convertvector(v, HalfWords);
#endif
}

MXOPS_INLINE Floats to_float(BFloat16, HalfWords v) {
#if defined(MXOPS_AVX512)
  const auto places = __m512i(iota<int32_t>() << 16);
  return Floats(_mm512_maskz_permutexvar_epi16(0xAAAAAAAA, places, _mm512_castsi256_si512(__m256i(v))));
#else
  return Floats(widen_words(v) << 16);
#endif
}

// NaN becomes all ones.
MXOPS_INLINE HalfWords from_float(BFloat16, Floats v) {
#if defined(MXOPS_AVX512)
  const __m512i ones = _mm512_set1_epi32(-1), down = __m512i(Words(v) + 0x7FFFu);
  const __mmask16 odd = _mm512_test_epi32_mask(__m512i(v), _mm512_set1_epi32(0x10000));
  const auto high_halves = __m512i(iota<int32_t>() * 0x40004 + 0x30001);
  return HalfWords(_mm512_castsi512_si256(
      _mm512_mask_permutexvar_epi16(ones, _mm512_cmp_ps_mask(v, v, _CMP_ORD_Q), high_halves,
                                    _mm512_mask_sub_epi32(down, odd, down, ones))));
#else
  const Words rounded = Words(v) + 0x7FFFu + (Words(v) >> 16 & 1u);
  return narrow_words((rounded | Words(v != v)) >> 16);
#endif
}

MXOPS_INLINE Floats to_float(Half, HalfWords v) {
#if defined(MXOPS_AVX512)
  return _mm512_cvtph_ps(__m256i(v));
#elif defined(MXOPS_AVX2)
  return _mm256_cvtph_ps(__m128i(v));
#elif defined(MXOPS_NEON)
  return vcvt_f32_f16(vreinterpret_f16_u16(v));
#else
  const Words bits = widen_words(v), magnitude = bits & 0x7FFFu;
  const auto size = Mask<float>(magnitude);
  const Words rebiased = (magnitude << 13) + ((127u - 15u) << 23);
  const Words subnormal = Words(__builtin_convertvector(size, Floats) * 0x1p-24f);
  const Words result = size < 0x0400 ? subnormal : rebiased | where(size >= 0x7C00, splat(0x7F800000u));
  return Floats(result | (bits ^ magnitude) << 16);
#endif
}

MXOPS_INLINE HalfWords from_float(Half, Floats v) {
#if defined(MXOPS_AVX512)
  return HalfWords(_mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
#elif defined(MXOPS_AVX2)
  return HalfWords(_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
#elif defined(MXOPS_NEON)
  return vreinterpret_u16_f16(vcvt_f16_f32(v));
#else
  const Floats size = abs(v);
  const Words bits = Words(size);
  const Words normal = (bits - ((127u - 15u) << 23) + 0xFFFu + (bits >> 13 & 1u)) >> 13;
  // Floats next to 0.5 lie as far apart as subnormal halves do, so the addition does the rounding.
  const Words subnormal = Words(size + 0.5f) - Words(splat(0.5f));
  Words result = size < 0x1p-14f ? subnormal : normal;
  result = size >= 65520.0f ? splat(0x7C00u) : result;
  result = v != v ? splat(0x7E00u) : result;
  return narrow_words(result | (Words(v) ^ bits) >> 16);
#endif
}

// A float vector as doubles.
struct DoublePair {
  Vec<double> low, high;
};

MXOPS_INLINE DoublePair to_doubles(Floats v) {
#if defined(MXOPS_AVX2)
  return {_mm256_cvtps_pd(_mm256_castps256_ps128(v)), _mm256_cvtps_pd(_mm256_extractf128_ps(v, 1))};
#else
  return bit_cast<DoublePair>(__builtin_convertvector(v, Vec<double, kLanes<float>>));
#endif
}

MXOPS_INLINE Floats from_doubles(DoublePair v) {
#if defined(MXOPS_AVX2)
  return _mm256_set_m128(_mm256_cvtpd_ps(v.high), _mm256_cvtpd_ps(v.low));
#else
  return __builtin_convertvector(bit_cast<Vec<double, kLanes<float>>>(v), Floats);
#endif
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
