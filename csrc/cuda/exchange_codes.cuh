// A warp's block in and out of the DDP hook's codes. Sums are taken in the CPU's order, so the bytes are the
// CPU's.
#pragma once

#include "cuda/exchange_piece.cuh"

namespace mxops::cuda {

// What one lane holds of a coded block.
struct LaneCode {
  uint32_t header, boosts, word;

  static MXOPS_DEVICE LaneCode read(const Piece& piece, const uint8_t* message, Code code) {
    const uint8_t* place = message + piece.block_offset(code);
    if (code == Code::rotated) {
      const auto& block = *reinterpret_cast<const core::RotatedBlock*>(place);
      return {block.header, block.boosts, block.words[piece.lane]};
    }
    const auto& block = *reinterpret_cast<const core::Block*>(place);
    return {block.header, 0, block.words[piece.lane % core::kBlockWords]};
  }

  MXOPS_DEVICE void write(const Piece& piece, uint8_t* message, Code code) const {
    uint8_t* place = message + piece.block_offset(code);
    if (code == Code::rotated) {
      auto& block = *reinterpret_cast<core::RotatedBlock*>(place);
      block.words[piece.lane] = word;
      if (piece.lane == 0) block.header = header, block.boosts = boosts;
    } else {
      auto& block = *reinterpret_cast<core::Block*>(place);
      if (piece.lane < core::kBlockWords) block.words[piece.lane] = word;
      if (piece.lane == core::kBlockWords) block.header = header;
    }
  }
};

// How far this lane's value j lies from the top of its word, in the 2-bit codes.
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

MXOPS_DEVICE void hadamard(LaneValues& x, int lane) {
  MXOPS_UNROLL
  for (int distance = 1; distance < kWarp; distance *= 2) {
    MXOPS_UNROLL
    for (float& value : x) value = from_partner(value, distance) + (lane & distance ? -value : value);
  }
  MXOPS_UNROLL
  for (int distance = 1; distance < kPerLane; distance *= 2) {
    MXOPS_UNROLL
    for (int j = 0; j < kPerLane; ++j) {
      if (j & distance) continue;
      const float lower = x[j], upper = x[j | distance];
      x[j] = lower + upper, x[j | distance] = lower - upper;
    }
  }
}

// `x` is finite, and is used up.
MXOPS_DEVICE LaneCode rotate_and_pack(LaneValues& x, int lane, uint32_t largest, uint32_t seed) {
  const int exponent = core::biased_exponent(largest);
  float squares[kPerLane], most_squares = 0, energy = 0, overlap = 0;
  MXOPS_UNROLL
  for (int j = 0; j < kPerLane; ++j) {
    x[j] *= core::power_of_two(127 - exponent);
    squares[j] = fold_in_warp(x[j] * x[j], Plus{});
    most_squares = fmaxf(most_squares, squares[j]);
  }
  LaneCode coded{};
  const uint32_t flips = core::sign_flips<uint32_t>(seed, lane);
  MXOPS_UNROLL
  for (int j = 0; j < kPerLane; ++j) {
    const uint32_t boost = core::boost_of(squares[j], most_squares);
    const float gain = core::power_of_two(boost);
    coded.boosts |= boost << 4 * j;
    energy += squares[j] * gain * gain;
    x[j] = flip(x[j] * gain, flips << j);
  }
  hadamard(x, lane);
  const float unit = 1 / sqrtf(energy);
  MXOPS_UNROLL
  for (int j = 0; j < kPerLane; ++j) {
    const uint32_t rung = core::rung_of(fminf(fabsf(x[j]) * unit, core::kLargestSize));
    overlap += fabsf(x[j]) * core::level_of(float(rung));
    coded.word |= ((bit_cast<uint32_t>(x[j]) & core::kNegativeBit) | rung << 28) >> 4 * j;
  }
  coded.header = core::rotated_header(exponent, energy / fold_in_warp(overlap, Plus{}), seed);
  return coded;
}

// Adds the block's `live` values, over `divisor`, to `sums`.
MXOPS_DEVICE void add_block(LaneCode coded, Code code, int lane, uint32_t live, float divisor,
                            LaneValues& sums) {
  if (coded.header == 0) return;
  LaneValues values;
  if (code == Code::rotated) {
    MXOPS_UNROLL
    for (int j = 0; j < kPerLane; ++j) {
      const uint32_t bits = coded.word << 4 * j;
      values[j] = flip(core::level_of(float(bits >> 28 & 7)), bits);
    }
    hadamard(values, lane);
    const uint32_t flips = core::sign_flips<uint32_t>(coded.header, lane);
    MXOPS_UNROLL
    for (int j = 0; j < kPerLane; ++j) {
      const float factor = core::group_factor(coded.header, coded.boosts, j, divisor);
      values[j] = flip(values[j] * factor * core::block_factor(coded.header), flips << j);
    }
  } else {
    const core::Magnitudes whole = core::read_header(coded.header, code == Code::adaptive);
    MXOPS_UNROLL
    for (int j = 0; j < kPerLane; ++j)
      values[j] = two_bit_value(coded.word, lane, j, {whole.high / divisor, whole.low / divisor});
  }
  MXOPS_UNROLL
  for (int j = 0; j < kPerLane; ++j) sums[j] += live >> j & 1 ? values[j] : 0;
}

}  // namespace mxops::cuda
