// The fixed-threshold 2-bit code: 11 is +threshold, 10 is -threshold, 00 is zero.
#pragma once

#include "core/types.h"

namespace mxops::core {

inline constexpr int kTwoBitPerWord = 16;

MXOPS_INLINE constexpr int64_t two_bit_bytes(int64_t numel) { return 4 * ceil_div(numel, kTwoBitPerWord); }

// The low bit of value `i`'s code in a little-endian word: four values a byte, the first in the high bits.
MXOPS_INLINE constexpr uint32_t two_bit_positive_flag(int i) { return 1u << (i / 4 * 8 + 6 - i % 4 * 2); }
MXOPS_INLINE constexpr uint32_t two_bit_sent_flag(int i) { return two_bit_positive_flag(i) << 1; }

}  // namespace mxops::core
