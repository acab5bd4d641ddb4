// A few rows of inputs times a strip of weights, with an output in each lane. Each block is summed exactly,
// in integers, and then scaled and added. So a tile's height changes no result.
#pragma once

#include <array>

#include "cpu/product/tile.h"
#include "cpu/quantized/inputs.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

template <int Bits>
struct Strip {
  static constexpr int kPanelRows = QuantizedMatrix::kPanelRows, kBlockBytes = Bits * 4 * kPanelRows;
  static constexpr int kWidth = kLanes<float> < kPanelRows ? kPanelRows : 2 * kPanelRows;  // outputs
  static constexpr int kVectors = kWidth / kLanes<float>;
  static constexpr int kMostHeight =
      kVectors == 2 && kVectorRegisters == 32 ? 6 : kVectorRegisters / 2 / kVectors;
  // Of the codes as they are multiplied.
  static constexpr int kZero = Bits == 4 ? 8 : kUnsignedWeights ? 128 : 0;

  const uint8_t* codes;
  const BFloat16* scales;
  int64_t next_panel;  // in scales; 0 if a wide strip has only one panel left, which it then reads twice

  Strip(const QuantizedMatrix& matrix, int64_t first)
      : codes(matrix.codes_of(first)),
        scales(matrix.scales_of(first)),
        next_panel(first + kPanelRows < matrix.rows ? matrix.blocks() * kPanelRows : 0) {}

  MXOPS_INLINE const uint8_t* codes_at(int64_t block, int v) const {
    return codes + block * kBlockBytes + v * (kWidth > kPanelRows ? next_panel * Bits * 4 : kVectorBytes);
  }

  MXOPS_INLINE const BFloat16* scales_at(int64_t block, int v) const {
    return scales + block * kPanelRows + v * (kWidth > kPanelRows ? next_panel : kLanes<float>);
  }

  MXOPS_INLINE Quads quad(int64_t block, int v, int number) const {
    const Words raw = load_bytes<Words>(codes_at(block, v) + number % Bits * 4 * kPanelRows);
    if constexpr (Bits == 4) return Quads((number < 4 ? raw : raw >> 4) & 0x0F0F0F0Fu);
    return Quads(kUnsignedWeights ? raw : raw ^ 0x80808080u);
  }

  MXOPS_INLINE std::array<Quads, kVectors> quads(int64_t block, int number) const {
    std::array<Quads, kVectors> all;
    MXOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) all[v] = in_register(quad(block, v, number));
    return all;
  }

  template <int Height>
  static MXOPS_INLINE void for_each_sum(auto f) {
    MXOPS_UNROLL
    for (int r = 0; r < Height; ++r) {
      MXOPS_UNROLL
      for (int v = 0; v < kVectors; ++v) f(r, v);
    }
  }

  MXOPS_INLINE void fetch(int64_t block, int64_t bytes_ahead) const {
    MXOPS_UNROLL
    for (int v = 0; v < kWidth / kPanelRows; ++v) {
      MXOPS_UNROLL
      for (int line = 0; line < kBlockBytes; line += 64) prefetch(codes_at(block, v), bytes_ahead + line);
      prefetch(scales_at(block, v), bytes_ahead / (2 * Bits));
    }
  }

  // The exact sums of one block, for `Height` adjacent blocks of inputs.
  template <int Height>
  MXOPS_INLINE void sum_block(int64_t block, const InputBlock* inputs,
                              Quads (&sums)[Height][kVectors]) const {
    if constexpr (kHasDot) {
      for_each_sum<Height>([&](int r, int v) { sums[r][v] = kZero ? splat(inputs[r].offset) : Quads{}; });
      MXOPS_UNROLL
      for (int number = 0; number < 8; ++number) {
        const auto weights = quads(block, number);
        for_each_sum<Height>([&](int r, int v) {
          sums[r][v] = dot_bytes(weights[v], splat(inputs[r].quads[number]), sums[r][v]);
        });
      }
    } else if constexpr (Bits == 4) {  // the whole block fits 16 bits
      Shorts pairs[Height][kVectors] = {};
      MXOPS_UNROLL
      for (int number = 0; number < 8; ++number) {
        const auto weights = quads(block, number);
        for_each_sum<Height>([&](int r, int v) {
          keep_order(pairs[r][v] += dot_pairs(weights[v], splat(inputs[r].quads[number])));
        });
      }
      for_each_sum<Height>(
          [&](int r, int v) { sums[r][v] = add_pairs(pairs[r][v]) + splat(inputs[r].offset); });
    } else {  // two quads do, by the inputs' choice of scale
      MXOPS_UNROLL
      for (int number = 0; number < 4; ++number) {
        const auto low = quads(block, number), high = quads(block, number + 4);
        MXOPS_UNROLL
        for (int r = 0; r < Height; ++r) {
          Shorts pairs[kVectors];
          MXOPS_UNROLL
          for (int v = 0; v < kVectors; ++v)
            keep_order(pairs[v] = dot_pairs(low[v], splat(inputs[r].quads[number])));
          MXOPS_UNROLL
          for (int v = 0; v < kVectors; ++v)
            keep_order(pairs[v] += dot_pairs(high[v], splat(inputs[r].quads[number + 4])));
          MXOPS_UNROLL
          for (int v = 0; v < kVectors; ++v)
            keep_order(sums[r][v] = add_pairs(pairs[v]) + (number  ? sums[r][v]
                                                           : kZero ? splat(inputs[r].offset)
                                                                   : Quads{}));
        }
      }
    }
  }

  template <int Height>
  MXOPS_INLINE void add_block(int64_t block, const InputBlock* inputs, Rows<float> totals) const {
    Quads sums[Height][kVectors];
    sum_block<Height>(block, inputs, sums);
    Floats scale[kVectors];
    MXOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) scale[v] = load(scales_at(block, v));
    MXOPS_UNROLL
    for (int r = 0; r < Height; ++r) {
      const Floats input_scale = splat(inputs[r].scale);
      MXOPS_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        float* total = totals[r] + v * kLanes<float>;
        store(total, fma(__builtin_convertvector(sums[r][v], Floats), scale[v] * input_scale, load(total)));
      }
    }
  }
};

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
