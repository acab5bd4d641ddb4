// The hook's 4-bit code: random signs, a Hadamard rotation, and the nearest of 16 levels made for a normal
// distribution. The scale makes the result unbiased, so that nothing has to be remembered.
#pragma once

#include "core/exchange.h"

namespace mxops::core {

// Value 32 j + w is in group j, and its sign and level are bits 31 - 4 j down to 28 - 4 j of word w.
inline constexpr int kGroupValues = 32, kGroups = kBlockValues / kGroupValues;

struct RotatedBlock {
  uint32_t header;  // from the top: the block's exponent (8 bits), its scale (12), and its signs' seed (12)
  uint32_t boosts;  // bits 4 j and up: group j was multiplied by 2 to this power
  uint32_t words[kGroupValues];
};
static_assert(sizeof(RotatedBlock) == 136);

MXOPS_INLINE int64_t block_bytes(Code code) {
  return code == Code::rotated ? sizeof(RotatedBlock) : sizeof(Block);
}

// W is uint32_t or a vector of it.
template <class W>
MXOPS_INLINE W scramble(W bits) {
  bits = (bits ^ bits >> 16) * 0x7FEB352Du;
  bits = (bits ^ bits >> 15) * 0x846CA68Bu;
  return bits ^ bits >> 16;
}

// It follows from the parameter and not from the bucket, so a resumed run draws the same.
MXOPS_INLINE uint32_t rotation_seed(uint32_t salt, int64_t position, int64_t first) {
  return scramble(scramble(scramble(salt) + uint32_t(position)) + uint32_t(first / kBlockValues)) >> 20;
}

// Bit 31 - j says whether value 32 j + w changes its sign.
template <class W>
MXOPS_INLINE W sign_flips(uint32_t header, W w) {
  return scramble(w + ((header & 0xFFF) + 1) * kGroupValues);
}

MXOPS_INLINE float power_of_two(int exponent) { return bit_cast<float>(uint32_t(exponent + 127) << 23); }

// Of the block's largest size, given as its bits.
MXOPS_INLINE int biased_exponent(uint32_t largest) { return largest >> 23 < 253 ? largest >> 23 : 253; }

// Groups are brought to about the same size before they mix. Otherwise small gradients would get the noise of
// their large neighbours, which Adam takes for their size.
inline constexpr uint32_t kZeroGroup = 15;

MXOPS_INLINE uint32_t boost_of(float squares, float most_squares) {
  const uint32_t boost = (bit_cast<uint32_t>(most_squares) - bit_cast<uint32_t>(squares) + (1 << 23)) >> 24;
  return squares == 0 ? kZeroGroup : boost < kZeroGroup ? boost : kZeroGroup - 1;
}

// Polynomials through Lloyd and Max's thresholds and levels for a unit normal. `size` is at most
// kLargestSize, and the rung is the whole part of the result. F is float or a vector of it.
inline constexpr float kLargestSize = 2.6f;

template <class F>
MXOPS_INLINE F rung_of(F size) {
  return size * (4.03f - 0.44f * size);
}

template <class F>
MXOPS_INLINE F level_of(F rung) {
  const F middle = rung + 0.5f, square = middle * middle;
  return middle * (0.259f + square * (5e-4f + square * 2.35e-5f));
}

// The scale is a float of 4 exponent and 8 mantissa bits, from 2^-15 up to 2.
inline constexpr uint32_t kLeastScale = 112 << 23;

MXOPS_INLINE uint32_t rotated_header(int biased_exponent, float scale, uint32_t seed) {
  return uint32_t(biased_exponent) << 24 | (bit_cast<uint32_t>(scale) - kLeastScale + (1 << 14)) >> 15 << 12 |
         seed;
}

// What a group's values are multiplied by after the rotation back: first this, then `block_factor`.
MXOPS_INLINE float group_factor(uint32_t header, uint32_t boosts, int group, float divisor) {
  const uint32_t boost = boosts >> 4 * group & 15;
  const float scale = bit_cast<float>(((header >> 12 & 0xFFF) << 15) + kLeastScale) / divisor;
  return boost == kZeroGroup ? 0 : scale * power_of_two(-int(boost));
}

MXOPS_INLINE float block_factor(uint32_t header) {
  return bit_cast<float>(header == kNonFinite ? kNonFinite : header >> 24 << 23);
}

}  // namespace mxops::core
