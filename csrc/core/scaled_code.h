// The hook's 4-bit code. A value is a level from -7 to 7, times its group's step, its column's factor and its
// row's. docs/distributed.md gives the reasons.
#pragma once

#include "core/exchange.h"

namespace mxops::core {

inline constexpr int kGroupValues = 32, kGroups = kBlockValues / kGroupValues;

// Value 32 j + w is in group j, and its level is bits 31 - 4 j down to 28 - 4 j of word w.
struct ScaledBlock {
  uint8_t steps[kGroups];
  uint32_t words[kGroupValues];
};
static_assert(sizeof(ScaledBlock) == 136);

inline constexpr uint32_t kLevelBits = 0xF0000000;

// A row's byte is the exponent of half its mean size, which cannot overflow.
inline constexpr uint32_t kNonFiniteRow = 255;

MXOPS_INLINE uint8_t row_byte(float half_mean) {
  const uint32_t exponent = bit_cast<uint32_t>(half_mean) >> 23 & 0xFF;
  return exponent == 0 ? 1 : exponent == 254 ? 253 : exponent;
}

// From the mean size that is left once the row's factor so far, and the columns', are out.
MXOPS_INLINE uint8_t refined_row_byte(uint32_t byte, float half_mean) {
  const int refined = int(byte) + row_byte(half_mean) - 127;
  return refined < 1 ? 1 : refined > 253 ? 253 : refined;
}

MXOPS_INLINE float row_factor(uint32_t byte) {
  return bit_cast<float>(byte == kNonFiniteRow ? kNonFinite : byte << 23);
}

MXOPS_INLINE float row_inverse(uint32_t byte) {
  return byte == kNonFiniteRow ? 0 : bit_cast<float>((254 - byte) << 23);
}

// A column's byte is the nearest exponent to its mean square, once the rows' factors are out.
MXOPS_INLINE uint8_t column_byte(float mean_square) {
  const uint32_t exponent = (bit_cast<uint32_t>(mean_square) + (1 << 22)) >> 23;
  return exponent == 0 ? 1 : exponent;
}

// The rows' means need no refining once they rest on this many columns within a quarter of the largest.
inline constexpr int kEnoughColumns = 32;
MXOPS_INLINE bool is_large_column(int byte, int largest) { return byte + 4 >= largest; }

MXOPS_INLINE float column_factor(uint32_t byte) { return sqrtf(bit_cast<float>(byte << 23)); }
MXOPS_INLINE float column_inverse(uint32_t byte) { return 1 / column_factor(byte); }

// A step is a float with 5 bits of exponent and 3 of mantissa, from 2^-18 to nearly 2^14. Without its
// factors, no value is much larger than the root of the number of rows.
inline constexpr uint32_t kLeastStep = (127 - 18) << 3;

// Rounded up, with room to spare, so that no level passes 7.
MXOPS_INLINE uint8_t step_byte(float largest) {
  const uint32_t step = (bit_cast<uint32_t>(largest * 0.14287f) + 0xFFFFF) >> 20;
  return step > kLeastStep ? step - kLeastStep : 0;
}

// What one is worth in an integer that has the level in its top four bits.
MXOPS_INLINE float unit_of(uint32_t step) { return bit_cast<float>((step + kLeastStep) << 20) * 0x1p-28f; }

MXOPS_INLINE uint32_t scramble(uint32_t bits) {
  bits = (bits ^ bits >> 16) * 0x7FEB352Du;
  bits = (bits ^ bits >> 15) * 0x846CA68Bu;
  return bits ^ bits >> 16;
}

// It follows from the place in the parameter alone, so equal gradients stay equal, in any bucket or model.
MXOPS_INLINE uint32_t rounding_seed(uint32_t salt, int64_t first) {
  return scramble(scramble(salt) + uint32_t(first));
}

// Rounds `units` up or down at random, and without bias. A group has one draw, which its values space out by
// the golden ratio: each is still uniform. W is uint32_t or a vector of it.
template <class W>
MXOPS_INLINE W random_level(W units, uint32_t seed, int64_t group, W place_in_group) {
  const W draw = place_in_group * 0x9E3779B9u + scramble(seed + uint32_t(group));
  return (units + (draw >> 4)) & kLevelBits;
}

// A finite gradient must not be rounded up to one that is not.
template <class T>
inline constexpr float kLargest = std::is_same_v<T, Half> ? 65504 : 0x1.FEp127f;

}  // namespace mxops::core
