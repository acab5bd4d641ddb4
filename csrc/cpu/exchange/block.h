// A block of 256 values: loading and storing it, and the hook's 2-bit codes. Sums are taken in one fixed
// order, so the bytes are the same for every instruction set.
#pragma once

#include <algorithm>

#include "core/exchange.h"
#include "cpu/simd/memory.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

using core::Block;
using core::kBlockValues;
using core::Magnitudes;
using core::Spread;

template <class T>
MXOPS_INLINE Floats load_floats(const T* from) {
  if constexpr (std::is_same_v<T, double>) {
    return from_doubles({load(from), load(from + kLanes<double>)});
  } else {
    return load(from);
  }
}

template <class T>
MXOPS_INLINE void store_floats(T* to, Floats v) {
  if constexpr (std::is_same_v<T, double>) {
    const DoublePair wide = to_doubles(v);
    store(to, wide.low);
    store(to + kLanes<double>, wide.high);
  } else {
    store(to, v);
  }
}

// Calls `f(i, v)` for each vector of a block, with `v` counting the vectors of each `Group` values.
template <int Group, class F>
MXOPS_INLINE void for_block(F f) {
  for (int first = 0; first < kBlockValues; first += Group) {
#pragma GCC unroll 8
    for (int v = 0; v < Group / kLanes<float>; ++v) f(first + v * kLanes<float>, v);
  }
}

inline constexpr int64_t kAhead = 2 * kBlockValues;

// Zeros follow the `count` values. Meanwhile it asks for a later block.
template <class T>
MXOPS_INLINE void load_block(const T* from, int count, float* to) {
  T padded[kBlockValues];
  if (count < kBlockValues) {
    std::fill(std::copy_n(from, count, padded), padded + kBlockValues, T{});
    from = padded;
  }
  for_block<16>([&](int i, int v) {
    if (v == 0) prefetch(from + i, kAhead * sizeof(T));
    store(to + i, load_floats(from + i));
  });
}

// `produce(sink)` calls `sink(i, values)` for each vector of a block, of which `count` values are stored.
template <class T, class F>
MXOPS_INLINE void store_block(int count, T* to, F produce) {
  T padded[kBlockValues];
  T* place = count < kBlockValues ? padded : to;
  produce([&](int i, Floats values) {
    if (i % 16 == 0) prefetch(to + i, 2 * kAhead * sizeof(T));
    store_floats(place + i, values);
  });
  if (count < kBlockValues) std::copy_n(padded, count, to);
}

// Value i goes to partial sum i % 32, and those are added as a tree.
struct BlockSum {
  static constexpr int kGroup = 32, kVectors = kGroup / kLanes<float>;
  Floats parts[kVectors] = {};

  MXOPS_INLINE float total() {
#pragma GCC unroll 8
    for (int i = kVectors - 1; i > 0; --i) parts[i - (1 << (31 - __builtin_clz(i)))] += parts[i];
    return sum_lanes(parts[0]);
  }
};

inline constexpr int kWordVectors = core::kBlockWords / kLanes<float>;

// Calls `f(i, values)` for each vector of the block's values.
template <class F>
MXOPS_INLINE void unpack(const Block& block, Magnitudes magnitudes, F f) {
  const Floats high = splat(magnitudes.high), low = splat(magnitudes.low);
  Words words[kWordVectors];
#pragma GCC unroll 4
  for (int v = 0; v < kWordVectors; ++v) words[v] = load(block.words + v * kLanes<float>);
  for_block<core::kBlockWords>([&](int i, int v) {
    const Floats magnitude = Mask<float>(words[v] << 1) < 0 ? high : low;
    f(i, Floats(Words(magnitude) ^ (words[v] & core::kNegativeBit)));
    words[v] <<= 2;
  });
}

// The bits of the largest size, where NaN is larger than inf.
MXOPS_INLINE uint32_t largest_bits(const float* x) {
  Mask<float> largest[2] = {};
  for_block<32>([&](int i, int v) { largest[v % 2] = max(largest[v % 2], Mask<float>(abs(load(x + i)))); });
  return max_lane(max(largest[0], largest[1]));
}

// Values of at least `cut` in size get the high magnitude. What is not sent joins the `withheld` share of the
// residual.
MXOPS_INLINE void pack(const float* x, float cut, Magnitudes magnitudes, float unscale, float withheld,
                       float* residual, Block& block) {
  const Floats high = splat(magnitudes.high), low = splat(magnitudes.low);
  Words words[kWordVectors] = {};
  for_block<core::kBlockWords>([&](int forward, int v) {
    // From the last values to the first, which end up in the top bits.
    const int i = kBlockValues - core::kBlockWords - forward + 2 * v * kLanes<float>;
    const Floats value = load(x + i);
    const auto is_high = abs(value) >= cut;
    const Words sign = Words(value) & core::kNegativeBit;
    const Floats unsent = value - Floats(Words(is_high ? high : low) | sign);
    store(residual + i, unsent * unscale + load(residual + i) * withheld);
    words[v] = words[v] >> 2 | sign | where(is_high, splat(core::kHighBit));
  });
#pragma GCC unroll 4
  for (int v = 0; v < kWordVectors; ++v) store(block.words + v * kLanes<float>, words[v]);
}

// All but `count` of the values are 0.
MXOPS_INLINE Spread spread_of(const float* x, int count) {
  return Spread::measure([&](float unit) {
    BlockSum squares;
    for_block<BlockSum::kGroup>([&](int i, int v) {
      const Floats value = load(x + i) * (1 / unit);
      squares.parts[v] += value * value;
    });
    return __builtin_sqrtf(squares.total() / count);
  });
}

MXOPS_INLINE uint32_t adaptive_header(const float* x, int count, Spread spread) {
  const float cut = spread.cut(), shrink = spread.shrink();
  BlockSum low;
  Mask<float> minus_highs{};
  for_block<BlockSum::kGroup>([&](int i, int v) {
    const Floats size = abs(load(x + i));
    const auto is_high = size >= cut;
    low.parts[v] += where(~is_high, size * shrink);
    minus_highs += is_high;
  });
  return core::adaptive_header(spread, low.total(), min(-sum_lanes(minus_highs), count), count);
}

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
