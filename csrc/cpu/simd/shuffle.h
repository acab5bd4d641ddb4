// Moves between lanes: reductions, transposes and byte look-ups.
#pragma once

#include "cpu/simd/arithmetic.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

// Lane i of the result is lane `Pick(i)` of a and b laid end to end.
template <auto Pick, class V>
MXOPS_INLINE V shuffle(V a, V b) {
  return [&]<int... I>(std::integer_sequence<int, I...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Pick(I)...);
#else
    return __builtin_shuffle(a, b, Mask<Lane<V>>{Pick(I)...});
#endif
  }(std::make_integer_sequence<int, kLanesOf<V>>{});
}

template <int Distance>
constexpr int pick_partner(int i) {
  return i ^ Distance;
}

// Folds the lanes with the commutative `op`, and leaves the result in all of them.
template <int Distance = 0, class V, class Op>
MXOPS_INLINE V fold_lanes(V v, Op op) {
  constexpr int kDistance = Distance ? Distance : kLanesOf<V> / 2;
  v = op(v, shuffle<pick_partner<kDistance>>(v, v));
  if constexpr (kDistance > 1) v = fold_lanes<kDistance / 2>(v, op);
  return v;
}

template <class V>
MXOPS_INLINE Lane<V> sum_lanes(V v) {
  return fold_lanes(v, [](V a, V b) { return a + b; })[0];
}
template <class V>
MXOPS_INLINE Lane<V> max_lane(V v) {
  return fold_lanes(v, [](V a, V b) { return max(a, b); })[0];
}
template <class V>
MXOPS_INLINE Lane<V> min_lane(V v) {
  return fold_lanes(v, [](V a, V b) { return min(a, b); })[0];
}

// Within each group of four lanes, interleaves the first (or second) pair of a with that of b.
template <int Lanes, int Second>
constexpr int pick_zip(int i) {
  return i / 4 * 4 + 2 * Second + i % 4 / 2 + i % 2 * Lanes;
}

// Takes the even (or odd) blocks of a and of b in turn.
template <int Lanes, int Block, int Odd>
constexpr int pick_blocks(int i) {
  return (i & ~Block) + Odd * Block + (i & Block ? Lanes : 0);
}

template <int Block, class V>
MXOPS_INLINE void transpose_blocks(V* rows) {
  constexpr int kCount = kLanesOf<V>;
  if constexpr (Block < kCount) {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) {
      if (i & Block) continue;
      const V a = rows[i], b = rows[i + Block];
      rows[i] = shuffle<pick_blocks<kCount, Block, 0>>(a, b);
      rows[i + Block] = shuffle<pick_blocks<kCount, Block, 1>>(a, b);
    }
    transpose_blocks<2 * Block>(rows);
  }
}

// Transposes the square of as many vectors as each has lanes.
template <class V>
MXOPS_INLINE void transpose(V* rows) {
  constexpr int kCount = kLanesOf<V>;
  if constexpr (sizeof(Lane<V>) == 8) {
    transpose_blocks<1>(rows);
  } else {
    constexpr auto first = pick_zip<kCount, 0>, second = pick_zip<kCount, 1>;
#pragma GCC unroll 4
    for (V* r = rows; r < rows + kCount; r += 4) {
      const V t0 = shuffle<first>(r[0], r[2]), t1 = shuffle<second>(r[0], r[2]);
      const V t2 = shuffle<first>(r[1], r[3]), t3 = shuffle<second>(r[1], r[3]);
      r[0] = shuffle<first>(t0, t2);
      r[1] = shuffle<second>(t0, t2);
      r[2] = shuffle<first>(t1, t3);
      r[3] = shuffle<second>(t1, t3);
    }
    transpose_blocks<4>(rows);
  }
}

// Lists `first` plus the place of each set bit, and returns their number. `list` needs room for 64.
MXOPS_INLINE int list_set_bits(uint64_t bits, int first, uint16_t* list) {
  int count = 0;
#if defined(MXOPS_AVX512)
#pragma GCC unroll 4
  for (int at = 0; at < 64; at += 16) {
    const __mmask16 part = bits >> at;
    const auto places = _mm512_maskz_compress_epi32(part, __m512i(iota<int32_t>() + (first + at)));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(list + count), _mm512_cvtepi32_epi16(places));
    count += __builtin_popcount(part);
  }
#else
  for (; bits; bits &= bits - 1) list[count++] = first + __builtin_ctzll(bits);
#endif
  return count;
}

// The widest vector whose parts can be picked by a run-time index in one step, for elements like `Word`.
#if defined(MXOPS_AVX512)
template <class Word>
using LookupVector = std::conditional_t<sizeof(Word) == 2, Vec<uint16_t, 32>, Vec<uint32_t>>;
#elif defined(MXOPS_AVX2)
template <class Word>
using LookupVector = std::conditional_t<sizeof(Word) == 2, Vec<uint8_t, 16>, Vec<uint32_t>>;
#else
template <class Word>
using LookupVector = Vec<uint8_t, 16>;
#endif

#if defined(MXOPS_AVX2) || defined(MXOPS_AVX512) || defined(MXOPS_NEON) || defined(MXOPS_NEON32)
inline constexpr bool kFastLookup = true;
#else
inline constexpr bool kFastLookup = false;
#endif

// Part i of the result is table[index[i]].
template <class V>
MXOPS_INLINE V look_up(V table, V index) {
#if defined(MXOPS_AVX512)
  if constexpr (sizeof(Lane<V>) == 2) return V(_mm512_permutexvar_epi16(__m512i(index), __m512i(table)));
  if constexpr (sizeof(Lane<V>) == 4) return V(_mm512_permutexvar_epi32(__m512i(index), __m512i(table)));
#elif defined(MXOPS_AVX2)
  if constexpr (sizeof(V) == 16) return V(_mm_shuffle_epi8(__m128i(table), __m128i(index)));
  if constexpr (sizeof(V) == 32) return V(_mm256_permutevar8x32_epi32(__m256i(table), __m256i(index)));
#elif defined(MXOPS_NEON)
  return vqtbl1q_u8(table, index);
#elif defined(MXOPS_NEON32)
  const uint8x8x2_t halves{{vget_low_u8(table), vget_high_u8(table)}};
  return vcombine_u8(vtbl2_u8(halves, vget_low_u8(index)), vtbl2_u8(halves, vget_high_u8(index)));
#else
  for (int i = 0; i < kLanesOf<V>; ++i) index[i] = table[index[i]];
  return index;
#endif
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
