// Dot products of bytes. A lane of 32 bits holds four of them, each in [-127, 127].
#pragma once

#include "cpu/simd/arithmetic.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

using Quads = Vec<int32_t>;

// The sum of each lane's four products, added to `sums`. x86 wants one factor unsigned, so the other takes
// its sign; two products are then at most 2 * 127 * 127, and their 16-bit sum cannot saturate.
MXOPS_INLINE Quads dot_bytes(Quads a, Quads b, Quads sums) {
#if defined(MXOPS_AVX512)
  const __m512i size = _mm512_abs_epi8(__m512i(a));
  const __m512i other =
      _mm512_mask_sub_epi8(__m512i(b), _mm512_movepi8_mask(__m512i(a)), __m512i{}, __m512i(b));
#ifdef MXOPS_DOT
  return Quads(_mm512_dpbusd_epi32(__m512i(sums), size, other));
#else
  return sums + Quads(_mm512_madd_epi16(_mm512_maddubs_epi16(size, other), _mm512_set1_epi16(1)));
#endif
#elif defined(MXOPS_AVX2)
  const __m256i size = _mm256_abs_epi8(__m256i(a)), other = _mm256_sign_epi8(__m256i(b), __m256i(a));
#ifdef MXOPS_DOT
  return Quads(_mm256_dpbusd_avx_epi32(__m256i(sums), size, other));
#else
  return sums + Quads(_mm256_madd_epi16(_mm256_maddubs_epi16(size, other), _mm256_set1_epi16(1)));
#endif
#elif defined(MXOPS_NEON) && defined(MXOPS_DOT)
  return vdotq_s32(sums, int8x16_t(a), int8x16_t(b));
#else
  const auto byte = [](Quads v, int place) { return Quads(Vec<uint32_t>(v) << (24 - 8 * place)) >> 24; };
  MXOPS_UNROLL
  for (int place = 0; place < 4; ++place) sums += byte(a, place) * byte(b, place);
  return sums;
#endif
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
