// Rows of inputs, rounded to bytes in blocks.
#pragma once

#include "cpu/simd/bytes.h"
#include "cpu/simd/memory.h"
#include "kernel/quantized.h"

namespace mxops::cpu {
inline namespace MXOPS_TARGET {

struct InputBlock {
  int32_t quads[QuantizedMatrix::kBlock / 4];
  float scale;     // NaN if an input is not finite
  int32_t offset;  // takes the zero of the weights' codes out of the sum
};

// What rounding has left of a block that is far larger than the others in its row. Such a block has a huge
// channel, and its other values would drown.
struct Remainder {
  InputBlock inputs;
  int32_t block;
};

struct RoundedRow {
  float with_centres;  // its product with the columns' centres, which every output shares
  int remainders;
};

class InputRounder {
  static constexpr int kBlock = QuantizedMatrix::kBlock, kVectors = kBlock / kLanes<float>;
  static constexpr int kHugeDoublings = 3;  // above the geometric mean of the row's scales
  using Values = Floats[kVectors];

 public:
  InputRounder(const QuantizedMatrix& weights, int zero) : weights_(weights), zero_(zero) {}

  // The blocks go `step` apart. There are fewer remainders than blocks.
  template <class T>
  __attribute__((noinline, flatten)) RoundedRow round_row(const T* x, InputBlock* to, int64_t step,
                                                          Remainder* remainders) const {
    const int64_t blocks = weights_.blocks();
    Values values;
    Floats with_centres{};
    for (int64_t block = 0; block < blocks; ++block) {
      with_centres += read(x, block, values);
      round(values, to[block * step]);
    }
    // A float's bits are nearly its logarithm.
    const auto bits_of = [&](int64_t block) { return bit_cast<uint32_t>(to[block * step].scale); };
    uint64_t sum = 0, count = 0, most = 0;
    for (int64_t block = 0; block < blocks; ++block)
      sum += bits_of(block), count += bits_of(block) != 0, most = max<uint64_t>(most, bits_of(block));
    const uint64_t huge = sum + (count * kHugeDoublings << 23);
    int found = 0;
    for (int64_t block = 0; block < blocks && most * count > huge; ++block) {
      if (bits_of(block) * count <= huge) continue;
      read(x, block, values);
      round(values, remainders[found].inputs);
      round(values, remainders[found].inputs);
      remainders[found++].block = block;
    }
    return {sum_lanes(with_centres), found};
  }

 private:
  // `values` are the inputs times their columns' spreads. Returns their products with the centres.
  template <class T>
  MXOPS_INLINE Floats read(const T* x, int64_t block, Values& values) const {
    Floats with_centres{};
    MXOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int64_t at = block * kBlock + v * kLanes<float>, left = weights_.columns - at;
      const Floats input = left >= kLanes<float> ? load(x + at)
                           : left > 0            ? load(x + at, Partial{int(left)})
                                                 : Floats{};
      with_centres = fma(input, load(weights_.centres + at), with_centres);
      values[v] = input * load(weights_.spreads + at);
    }
    return with_centres;
  }

  // Leaves in `values` what it could not keep.
  MXOPS_INLINE void round(Values& values, InputBlock& to) const {
    Quads peaks{};  // as integers, among which NaN is the largest
    MXOPS_UNROLL
    for (const Floats v : values) peaks = max(peaks, Quads(abs(v)));
    // With 8-bit weights, each pair of inputs shares a 16-bit sum with the pair 16 places on. So the positive
    // ones among the four may come to 128 steps at most, and so may the negative ones. 124 leaves room for
    // rounding, and keeps four equal inputs exact.
    MXOPS_UNROLL
    for (int v = 0; v < kVectors / 2; ++v) {
      if (weights_.bits == 4) break;
      const auto with_partner = [](Floats each) { return each + shuffle<pick_partner<1>>(each, each); };
      const Floats low = values[v], high = values[v + kVectors / 2];
      const Floats twice_larger_side = with_partner(abs(low) + abs(high)) + abs(with_partner(low + high));
      peaks = max(peaks, Quads(twice_larger_side * (127 / (2 * 124.0f))));
    }
    const Floats peak = Floats(fold_lanes(peaks, [](Quads a, Quads b) { return max(a, b); }));
    if (!(peak[0] < __builtin_inff())) {
      to = {{}, __builtin_nanf(""), 0};
      return;
    }
    const Floats scale = peak * (1 / 127.0f), inverse = 127.0f / max(peak, splat(1e-36f));
    Quads codes[kVectors], sum{};
    MXOPS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sum += codes[v] = round_to_integers(values[v] * inverse);
      values[v] -= __builtin_convertvector(codes[v], Floats) * scale;
    }
    store_as_bytes(to.quads, codes);
    to.scale = scale[0], to.offset = -zero_ * sum_lanes(sum);
  }

  QuantizedMatrix weights_;
  int zero_;
};

}  // namespace MXOPS_TARGET
}  // namespace mxops::cpu
