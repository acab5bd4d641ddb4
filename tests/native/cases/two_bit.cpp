#include "harness.h"

void test_two_bit() {
  const double threshold = 2;
  for (const DType dtype : kFloats) {
    for (const int64_t numel : {0, 1, 17, 64, 40'003}) {
      const Array grad = Array::random(dtype, numel, true, numel == 64), before = Array::random(dtype, numel);
      const Array residual = before, sent(DType::float32, numel);
      const auto owed = [&](int64_t i) { return rounded(accumulator(dtype), before[i] + grad[i]); };
      const auto step = [&](int64_t i) {
        return owed(i) >= threshold ? threshold : owed(i) <= -threshold ? -threshold : 0;
      };
      std::vector<uint8_t> want(4 * ceil_div(numel, 16)), packed(want.size(), 0x7B);
      for (int64_t i = 0; i < numel; ++i)
        want[i / 4] |= (step(i) > 0 ? 3 : step(i) < 0 ? 2 : 0) << (6 - i % 4 * 2);

      call(Quantize2Bit{dtype, numel, threshold, grad.data(), residual.data(), packed.data()});
      call(Dequantize2Bit{numel, float(threshold), packed.data(), static_cast<float*>(sent.data())});
      expect("packed bytes", packed == want);
      expect("residual", residual, [&](int64_t i) { return Want{owed(i) - step(i)}; });
      expect("sent", sent, [&](int64_t i) { return Want{step(i)}; });
      add_to_digest(packed.data(), packed.size());
    }
  }
}
