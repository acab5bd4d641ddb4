// The blocks that the DDP hook sends. They are never stored, and ranks check that they run the same version.
#pragma once

#include "core/types.h"

namespace mxops::core {

inline constexpr int kBlockValues = 256, kBlockWords = 16;

// A value is a sign and a choice between two magnitudes. Value 16 j + w has bits 31 - 2 j (negative) and
// 30 - 2 j (the high magnitude) of word w, so that vectors pack and unpack without moving between lanes.
struct Block {
  uint32_t header;
  uint32_t words[kBlockWords];
};
static_assert(sizeof(Block) == 68);

inline constexpr uint32_t kNegativeBit = 1u << 31, kHighBit = 1u << 30;

// With every bit set, all values are NaN in both codes.
inline constexpr uint32_t kNonFinite = ~0u;

struct Magnitudes {
  float high, low;
};

// The adaptive code's header holds two bfloat16; the threshold code's holds the threshold, and `low` is 0.
MXOPS_INLINE Magnitudes read_header(uint32_t header, bool adaptive) {
  if (!adaptive) return {bit_cast<float>(header), 0};
  return {bit_cast<float>(header & 0xFFFF0000u), bit_cast<float>(header << 16)};
}

MXOPS_INLINE uint32_t adaptive_header(Magnitudes finite) {
  const auto round = [](float value) {
    const uint32_t bits = bit_cast<uint32_t>(value), rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return rounded < 0x7F80 ? rounded : 0x7F7F;  // never up to inf
  };
  return round(finite.high) << 16 | round(finite.low);
}

}  // namespace mxops::core
