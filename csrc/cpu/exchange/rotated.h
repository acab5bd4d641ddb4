// One block in and out of the hook's 4-bit code. Sums are taken in one fixed order, so the bytes are the same
// for every instruction set.
#pragma once

#include "core/rotated_code.h"
#include "cpu/exchange/block.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

using core::kGroups;
using core::kGroupValues;
using core::RotatedBlock;

inline constexpr int kGroupVectors = kGroupValues / kLanes<float>;

MXOPS_INLINE Floats flip(Floats values, Words top_bits) {
  return Floats(Words(values) ^ (top_bits & core::kNegativeBit));
}

template <int Count>
MXOPS_INLINE void butterflies(Floats (&parts)[Count]) {
#pragma GCC unroll 3
  for (int stage = 0; stage < __builtin_ctz(Count); ++stage) {
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) {
      if (i >> stage & 1) continue;
      const Floats lower = parts[i], upper = parts[i + (1 << stage)];
      parts[i] = lower + upper, parts[i + (1 << stage)] = lower - upper;
    }
  }
}

template <int Distance = 1>
MXOPS_INLINE Floats butterflies_in_lanes(Floats v) {
  if constexpr (Distance < kLanes<float>) {
    const Floats signs = (iota<int32_t>() & Distance) ? splat(-1.0f) : splat(1.0f);
    v = butterflies_in_lanes<2 * Distance>(fma(v, signs, shuffle<pick_partner<Distance>>(v, v)));
  }
  return v;
}

// The Hadamard transform, from the nearest pairs to the farthest, of `source(j, v)`: vector v of group j. It
// goes to `sink(j, v, vector)`.
template <class Source, class Sink>
MXOPS_INLINE void hadamard(Source source, Sink sink) {
  Floats groups[kGroups][kGroupVectors];
  for (int j = 0; j < kGroups; ++j) {
    Floats parts[kGroupVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kGroupVectors; ++v) parts[v] = butterflies_in_lanes(source(j, v));
    butterflies(parts);
#pragma GCC unroll 8
    for (int v = 0; v < kGroupVectors; ++v) groups[j][v] = parts[v];
  }
  for (int v = 0; v < kGroupVectors; ++v) {
    Floats parts[kGroups];
#pragma GCC unroll 8
    for (int j = 0; j < kGroups; ++j) parts[j] = groups[j][v];
    butterflies(parts);
#pragma GCC unroll 8
    for (int j = 0; j < kGroups; ++j) sink(j, v, parts[j]);
  }
}

struct SignFlips {
  Words words[kGroupVectors];

  MXOPS_INLINE explicit SignFlips(uint32_t header) {
    for (int v = 0; v < kGroupVectors; ++v)
      words[v] = core::sign_flips(header, Words(iota<int32_t>() + v * kLanes<float>));
  }
  MXOPS_INLINE Floats apply(int j, int v, Floats values) const { return flip(values, words[v] << j); }
};

// Of the rung in the last three bits.
MXOPS_INLINE Floats level_at(Mask<float> bits) {
  const auto levels = [](Mask<float> rungs) {
    return core::level_of(__builtin_convertvector(rungs & 7, Floats));
  };
  if constexpr (kLanes<float> >= 8) return __builtin_shuffle(levels(iota<int32_t>()), bits);
  return levels(bits);
}

// `largest` is the bits of the largest size among the values, which are finite.
MXOPS_HOT __attribute__((noinline)) inline void rotate_and_pack(const float* x, uint32_t largest,
                                                                uint32_t seed, RotatedBlock& block) {
  const int exponent = core::biased_exponent(largest);
  const float shrink = core::power_of_two(127 - exponent);
  const auto shrunk = [&](int j, int v) { return load(x + j * kGroupValues + v * kLanes<float>) * shrink; };
  float squares[kGroups], most_squares = 0;
  for (int j = 0; j < kGroups; ++j) {
    BlockSum sum;
#pragma GCC unroll 8
    for (int v = 0; v < kGroupVectors; ++v) sum.parts[v] = shrunk(j, v) * shrunk(j, v);
    squares[j] = sum.total();
    most_squares = std::max(most_squares, squares[j]);
  }
  float gains[kGroups], energy = 0;
  uint32_t boosts = 0;
  for (int j = 0; j < kGroups; ++j) {
    const uint32_t boost = core::boost_of(squares[j], most_squares);
    boosts |= boost << 4 * j;
    gains[j] = core::power_of_two(boost);
    energy += squares[j] * gains[j] * gains[j];
  }

  const SignFlips signs(seed);
  const float unit = 1 / __builtin_sqrtf(energy);
  BlockSum overlap;
  Words words[kGroupVectors] = {};
  hadamard([&](int j, int v) { return signs.apply(j, v, shrunk(j, v) * gains[j]); },
           [&](int j, int v, Floats rotated) {
             const Floats size = abs(rotated),
                          rungs = core::rung_of(min(size * unit, splat(core::kLargestSize)));
             const auto rung = __builtin_convertvector(rungs, Mask<float>);
             overlap.parts[v] += size * level_at(rung);
             words[v] |= ((Words(rotated) & core::kNegativeBit) | Words(rung) << 28) >> 4 * j;
           });
  block.header = core::rotated_header(exponent, energy / overlap.total(), seed);
  block.boosts = boosts;
  for (int v = 0; v < kGroupVectors; ++v) store(block.words + v * kLanes<float>, words[v]);
}

MXOPS_HOT __attribute__((noinline)) inline void unpack_and_rotate(const RotatedBlock& block, float divisor,
                                                                  float* values) {
  const SignFlips signs(block.header);
  const float factor = core::block_factor(block.header);
  float factors[kGroups];
  for (int j = 0; j < kGroups; ++j) factors[j] = core::group_factor(block.header, block.boosts, j, divisor);
  hadamard(
      [&](int j, int v) {
        const Words code = load(block.words + v * kLanes<float>) << 4 * j;
        return flip(level_at(Mask<float>(code >> 28)), code);
      },
      [&](int j, int v, Floats rotated) {
        store(values + j * kGroupValues + v * kLanes<float>,
              signs.apply(j, v, rotated * factors[j] * factor));
      });
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
