#pragma once

#include <bit>
#include <cstdint>

inline uint16_t __bfloat16_as_ushort(uint16_t bits) { return bits; }
inline uint16_t __float2bfloat16_rn(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
inline uint32_t __floats2bfloat162_rn(float low, float high) {
  return __float2bfloat16_rn(low) | uint32_t(__float2bfloat16_rn(high)) << 16;
}
