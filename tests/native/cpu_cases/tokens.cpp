#include "harness.h"

void test_tokens() {
  constexpr int64_t kRows = 6, kColumns = 70;
  for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
    const Array x = Array::random(dtype, kRows * kColumns), a = Array::random(dtype, kColumns),
                b = Array::random(dtype, kColumns), y(dtype, x.size);
    for (const bool centres : {false, true}) {
      call(Normalize{dtype, kRows, kColumns, x.data(), a.data(), b.data(), 0.01, centres, y.data()});
      expect("normalize", y, [&](int64_t at) {
        const int64_t j = at % kColumns;
        double mean = 0, squares = 0;
        for (int64_t k = 0; k < kColumns; ++k) mean += centres * x[at - j + k] / kColumns;
        for (int64_t k = 0; k < kColumns; ++k) squares += std::pow(x[at - j + k] - mean, 2) / kColumns;
        return Want{(x[at] - mean) / std::sqrt(squares + 0.01) * a[j] + b[j], 64 * epsilon(dtype)};
      });
    }
    const auto heads = [](const Array& all) { return Heads{all.data(), 0, 3 * kColumns, kColumns}; };
    call(Rotate{dtype, 1, 2, 3, kColumns, heads(x), {a.data(), 0, 0, 0}, {b.data(), 0, 0, 0}, heads(y)});
    expect("rotate", y, [&](int64_t at) {
      const int64_t j = at % kColumns, half = kColumns / 2;
      return Want{x[at] * a[j] + (j < half ? -x[at + half] : x[at - half]) * b[j], 64 * epsilon(dtype)};
    });
  }
}
