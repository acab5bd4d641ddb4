// A warp's block in and out of the DDP hook's 2-bit codes. Sums are taken in the CPU's order, so the bytes
// are the CPU's.
#pragma once

#include "cuda/exchange_piece.cuh"

namespace mxops::cuda {

// What one lane holds of a coded block.
struct LaneCode {
  uint32_t header, word;

  static MXOPS_DEVICE LaneCode read(const Piece& piece, const uint8_t* message) {
    const auto& block = *reinterpret_cast<const core::Block*>(message + piece.block_offset());
    return {block.header, block.words[piece.lane % core::kBlockWords]};
  }

  MXOPS_DEVICE void write(const Piece& piece, uint8_t* message) const {
    auto& block = *reinterpret_cast<core::Block*>(message + piece.block_offset());
    if (piece.lane < core::kBlockWords) block.words[piece.lane] = word;
    if (piece.lane == core::kBlockWords) block.header = header;
  }
};

// How far this lane's value j lies from the top of its word.
MXOPS_DEVICE int two_bit_shift(int lane, int j) { return 2 * (2 * j + lane / core::kBlockWords); }

MXOPS_DEVICE float two_bit_value(uint32_t word, int lane, int j, core::Magnitudes magnitudes) {
  const uint32_t bits = word << two_bit_shift(lane, j);
  return flip(bits & core::kHighBit ? magnitudes.high : magnitudes.low, bits);
}

MXOPS_DEVICE uint32_t two_bit_word(const LaneValues& x, int lane, float cut) {
  uint32_t word = 0;
  MXOPS_UNROLL
  for (int j = 0; j < kPerLane; ++j) {
    const uint32_t sign = bit_cast<uint32_t>(x[j]) & core::kNegativeBit;
    word |= (sign | (fabsf(x[j]) >= cut ? core::kHighBit : 0)) >> two_bit_shift(lane, j);
  }
  return word | from_partner(word, core::kBlockWords);
}

// Adds the block's `live` values, over `divisor`, to `sums`.
MXOPS_DEVICE void add_block(LaneCode coded, Code code, int lane, uint32_t live, float divisor,
                            LaneValues& sums) {
  if (coded.header == 0) return;
  const core::Magnitudes whole = core::read_header(coded.header, code == Code::adaptive);
  const core::Magnitudes shares{whole.high / divisor, whole.low / divisor};
  MXOPS_UNROLL
  for (int j = 0; j < kPerLane; ++j)
    sums[j] += live >> j & 1 ? two_bit_value(coded.word, lane, j, shares) : 0;
}

}  // namespace mxops::cuda
