#include "harness.h"

void test_exp() {
  for (const DType dtype : kFloats) {
    for (const int64_t numel : {0, 1, 19, 20'003}) {
      Array x = Array::random(dtype, numel, true, numel < 20), y(dtype, numel);
      for (int64_t i = 0; i < numel; i += 2) x.set(i, x[i] * 15);  // to both ends of float32's range
      call(Exp{dtype, numel, x.data(), y.data()});
      expect("exp", y,
             [&](int64_t i) { return Want{std::exp(x[i]), 4 * epsilon(dtype) * (std::exp(x[i]) + 1e-38)}; });
    }
  }
}
