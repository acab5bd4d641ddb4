#include "harness.h"

namespace {

// As docs/operators.md defines it: all 64 digits of each element's number, then one comparison.
std::vector<bool> reference_mask(int64_t size, uint64_t seed, double p) {
  std::vector<bool> kept;
  for (uint32_t word = 0; word * 32 < size; ++word) {
    uint64_t numbers[32] = {};
    for (uint32_t draw = 0; draw < 16; ++draw) {
      std::array<uint32_t, 4> c{word, 0, draw, 0};
      for (uint32_t round = 0; round < 10; ++round) {
        const uint64_t first = uint64_t(c[0]) * 0xD2511F53u, second = uint64_t(c[2]) * 0xCD9E8D57u;
        c = {uint32_t(second >> 32) ^ c[1] ^ (uint32_t(seed) + round * 0x9E3779B9u), uint32_t(second),
             uint32_t(first >> 32) ^ c[3] ^ (uint32_t(seed >> 32) + round * 0xBB67AE85u), uint32_t(first)};
      }
      for (const uint32_t digits : c) {
        for (int bit = 0; bit < 32; ++bit) numbers[bit] = numbers[bit] << 1 | (digits >> bit & 1);
      }
    }
    for (const uint64_t number : numbers) kept.push_back(number >= uint64_t(p * 0x1p64));
  }
  return kept;
}

}  // namespace

void test_dropout() {
  const int64_t seed = 0x123456789ABCDEF;
  const double p = 0.3;
  const std::vector<bool> kept = reference_mask(41'000, seed, p);
  for (const DType dtype : kFloats) {
    const double factor = rounded(accumulator(dtype), 1 / (1 - p));
    for (const AxisSplit shape : kShapes) {
      for (const bool lacks_middle : {false, true}) {
        const Broadcasting shapes(shape, lacks_middle);
        const Array x = Array::random(dtype, shapes.single.numel, true, shape.n % 2), y(dtype, x.size);
        call(Dropout{dtype, x.data(), y.data(), &seed, p, shapes.single, shapes.size});
        expect("dropout", y, [&](int64_t i) {
          const bool dropped = y[i] == 0;
          add_to_digest(&dropped, 1);
          return Want{rounded(accumulator(dtype), x[i] * (kept[shapes.offset(i)] ? factor : 0))};
        });
      }
    }
  }
  for (const DType dtype : kFloats) {
    const double factor = rounded(accumulator(dtype), 1 / (1 - p));
    Layout<1> deep;  // with more axes than CUDA's quick indexer takes
    for (int axis = 0; axis < 6; ++axis) deep.add_outer_axis(2, {axis % 2 << axis / 2});
    const Array x = Array::random(dtype, deep.numel), y(dtype, x.size);
    call(Dropout{dtype, x.data(), y.data(), &seed, p, deep, 8});
    expect("dropout with many axes", y, [&](int64_t i) {
      const bool is_kept = kept[(i >> 1 & 1) | (i >> 2 & 2) | (i >> 3 & 4)];
      return Want{rounded(accumulator(dtype), x[i] * (is_kept ? factor : 0))};
    });
  }
}
