// The blocks that the DDP hook sends. They are never stored, and ranks check that they run the same version.
#pragma once

#include <cmath>

#include "core/types.h"

namespace mxops::core {

// The last is that of core/scaled_code.h, and has kernels of its own.
enum class Code { threshold, adaptive, scaled };

inline constexpr int kBlockValues = 256, kBlockWords = 16;

// In the 2-bit codes, a value is a sign and a choice between two magnitudes. Value 16 j + w has bits 31 - 2 j
// (negative) and 30 - 2 j (the high magnitude) of word w, so that vectors pack and unpack without moving
// between lanes.
struct Block {
  uint32_t header;
  uint32_t words[kBlockWords];
};
static_assert(sizeof(Block) == 68);

inline constexpr uint32_t kNegativeBit = 1u << 31, kHighBit = 1u << 30;

// With every bit set, all values are NaN in both.
inline constexpr uint32_t kNonFinite = ~0u;

inline constexpr uint32_t kInfinityBits = 0x7F800000;

struct Magnitudes {
  float high, low;
};

// The adaptive code's header holds two bfloat16; the threshold code's holds the threshold, and `low` is 0.
MXOPS_INLINE Magnitudes read_header(uint32_t header, bool adaptive) {
  if (!adaptive) return {bit_cast<float>(header), 0};
  return {bit_cast<float>(header & 0xFFFF0000u), bit_cast<float>(header << 16)};
}

// docs/distributed.md gives the reasons for these three.
inline constexpr float kResidualShare = 0.25f;  // how much of its residual a value offers in each step
inline constexpr float kCutShare = 0.9375f;     // of the root mean square; from there on, a value is high
inline constexpr float kLowShare = 0.5f;        // of the low values' mean size

MXOPS_INLINE float residual_share(bool adaptive) { return adaptive ? kResidualShare : 1; }

// The root mean square of a block's values. Where their squares would overflow or vanish, it is that of the
// values over `unit`, a power of two.
struct Spread {
  float rms, unit;

  // `rms_over(unit)` measures the block. If any value is not finite, neither is the result.
  template <class F>
  static MXOPS_INLINE Spread measure(F rms_over) {
    const float plain = rms_over(1.0f);
    if (__builtin_expect(plain > 0x1p-44f && plain < 0x1p50f, 1)) return {plain, 1};
    const float unit = plain < 1 ? 0x1p-90f : 0x1p70f;
    return {rms_over(unit), unit};
  }

  MXOPS_INLINE float cut() const { return rms * kCutShare * unit; }
  // Sizes times this have a finite sum.
  MXOPS_INLINE float shrink() const { return unit > 1 ? 0x1p-8f : 1; }
};

// The high magnitude would keep the block's root mean square if the low values went at their full mean size.
// `low_sum` is of shrunk sizes.
MXOPS_INLINE uint32_t adaptive_header(Spread spread, float low_sum, int highs, int count) {
  const auto round = [](float value) {
    const uint32_t bits = bit_cast<uint32_t>(value), rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return rounded < 0x7F80 ? rounded : 0x7F7F;  // never up to inf
  };
  if (spread.rms == 0) return 0;
  const int lows = count - highs;
  const float low = lows ? low_sum / (lows * spread.shrink()) : 0;
  const float ratio = low / spread.unit / spread.rms;
  const float high = sqrtf((count - lows * (ratio * ratio)) / (highs ? highs : 1)) * spread.rms * spread.unit;
  return round(high) << 16 | round(low * kLowShare);
}

}  // namespace mxops::core
