// Dot products of bytes. A lane of 32 bits holds four of them.
//
// Weights are unsigned on x86 with AVX2 and signed elsewhere, and inputs are signed. Callers choose the
// inputs so that sums of 16 bits neither saturate nor overflow.
#pragma once

#include "cpu/simd/arithmetic.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

using Quads = Vec<int32_t>;
using Shorts = Vec<int16_t, kVectorBytes / 2>;

#if defined(MXOPS_AVX2) || defined(MXOPS_AVX512)
inline constexpr bool kUnsignedWeights = true;
#else
inline constexpr bool kUnsignedWeights = false;
#endif

#ifdef MXOPS_DOT
inline constexpr bool kHasDot = true;
#else
inline constexpr bool kHasDot = false;
#endif

// The sum of each pair of products.
MXOPS_INLINE Shorts dot_pairs(Quads weights, Quads inputs) {
#if defined(MXOPS_AVX512)
  return Shorts(_mm512_maddubs_epi16(__m512i(weights), __m512i(inputs)));
#elif defined(MXOPS_AVX2)
  return Shorts(_mm256_maddubs_epi16(__m256i(weights), __m256i(inputs)));
#else
  const auto low = [](Quads v) { return Shorts(Vec<uint16_t, kVectorBytes / 2>(v) << 8) >> 8; };
  return low(weights) * low(inputs) + (Shorts(weights) >> 8) * (Shorts(inputs) >> 8);
#endif
}

MXOPS_INLINE Quads add_pairs(Shorts v) {
#if defined(MXOPS_AVX512)
  return Quads(_mm512_madd_epi16(__m512i(v), _mm512_set1_epi16(1)));
#elif defined(MXOPS_AVX2)
  return Quads(_mm256_madd_epi16(__m256i(v), _mm256_set1_epi16(1)));
#elif defined(MXOPS_SSE2)
  return Quads(_mm_madd_epi16(__m128i(v), _mm_set1_epi16(1)));
#elif defined(MXOPS_NEON) || defined(MXOPS_NEON32)
  return vpaddlq_s16(v);
#else
  return (Quads(Vec<uint32_t>(v) << 16) >> 16) + (Quads(v) >> 16);
#endif
}

// `sums` plus the four products in each lane.
MXOPS_INLINE Quads dot_bytes(Quads weights, Quads inputs, Quads sums) {
#if defined(MXOPS_DOT) && defined(MXOPS_AVX512)
  return Quads(_mm512_dpbusd_epi32(__m512i(sums), __m512i(weights), __m512i(inputs)));
#elif defined(MXOPS_DOT) && defined(MXOPS_AVX2)
  return Quads(_mm256_dpbusd_avx_epi32(__m256i(sums), __m256i(weights), __m256i(inputs)));
#elif defined(MXOPS_DOT)
  return vdotq_s32(sums, int8x16_t(weights), int8x16_t(inputs));
#else
  return sums + add_pairs(dot_pairs(weights, inputs));
#endif
}

// Stores 32 lanes, each of which fits a signed byte.
MXOPS_INLINE void store_as_bytes(void* to, const Quads* lanes) {
#if defined(MXOPS_AVX2)
  const auto* v = reinterpret_cast<const __m256i*>(lanes);
  const __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(v[0], v[1]), _mm256_packs_epi32(v[2], v[3]));
  _mm256_storeu_si256(static_cast<__m256i*>(to),
                      _mm256_permutevar8x32_epi32(bytes, __m256i(Quads{0, 4, 1, 5, 2, 6, 3, 7})));
#else
  MXOPS_UNROLL
  for (int v = 0; v < 32 / kLanes<float>; ++v) {
    const auto bytes = __builtin_convertvector(lanes[v], Vec<int8_t, kLanes<float>>);
    __builtin_memcpy(static_cast<char*>(to) + v * sizeof(bytes), &bytes, sizeof(bytes));
  }
#endif
}

// To the nearest, for sizes below 2^22. A sum this large has no fraction bits left.
MXOPS_INLINE Vec<float> round_small(Vec<float> v) { return (v + 0x1.8p23f) - 0x1.8p23f; }
MXOPS_INLINE Quads round_to_integers(Vec<float> v) { return Quads(v + 0x1.8p23f) - 0x4B400000; }

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
