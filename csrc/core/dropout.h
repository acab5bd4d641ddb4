// Dropout's random stream. docs/operators.md defines it; every device must give these same bits.
//
// `L` describes lanes of uint32: the type `Value`, and the functions `splat`, `mulhi` and `any`.
#pragma once

#include "core/types.h"

namespace mxops::core {

// Philox4x32-10, by Salmon, Moraes, Dror and Shaw. `word` holds the counter, then the result.
template <class L>
MXOPS_INLINE void philox(typename L::Value (&word)[4], uint64_t key) {
  const auto multiplier0 = L::splat(0xD2511F53u), multiplier1 = L::splat(0xCD9E8D57u);
  uint32_t key0 = uint32_t(key), key1 = uint32_t(key >> 32);
  MXOPS_UNROLL
  for (int round = 0; round < 10; ++round) {
    const auto high0 = L::mulhi(word[0], multiplier0), low0 = word[0] * multiplier0;
    const auto high1 = L::mulhi(word[2], multiplier1), low1 = word[2] * multiplier1;
    word[0] = high1 ^ (word[1] ^ L::splat(key0));
    word[1] = low1;
    word[2] = high0 ^ (word[3] ^ L::splat(key1));
    word[3] = low0;
    key0 += 0x9E3779B9u;
    key1 += 0xBB67AE85u;
  }
}

// Keep-bits for the 32 elements of the mask word whose number is (index_high, index_low).
//
// An element is dropped if its uniform 64-bit number is below `threshold`, which is p 2^64. The numbers are
// compared one binary digit at a time, 32 elements to a word, and digits are drawn only while some
// comparison is open. That takes about 11 random bits an element, and p stays exact.
template <class L>
MXOPS_INLINE typename L::Value keep_bits(uint64_t seed, uint64_t threshold, typename L::Value index_low,
                                         typename L::Value index_high) {
  auto dropped = L::splat(0u), open = L::splat(~0u);
  // Once the threshold has only zeros left, no open number can fall below it.
  for (uint32_t draw = 0; threshold != 0 && L::any(open); ++draw) {
    typename L::Value digits[4] = {index_low, index_high, L::splat(draw), L::splat(0u)};
    philox<L>(digits, seed);
    MXOPS_UNROLL
    for (const auto& digit : digits) {
      const auto wanted = L::splat(uint32_t(int64_t(threshold) >> 63));
      dropped = dropped | (open & wanted & ~digit);
      open = open & ~(digit ^ wanted);
      threshold <<= 1;
    }
  }
  return ~dropped;
}

// Everything that follows from p. Forward and backward both take their factor from here.
struct DropoutRate {
  uint64_t threshold;
  double factor;  // for kept elements

  MXOPS_INLINE explicit DropoutRate(double p)
      : threshold(p < 1 ? uint64_t(p * 0x1p64) : 0), factor(p < 1 ? 1 / (1 - p) : 0) {}
};

}  // namespace mxops::core
