#include "harness.h"

void test_multinomial() {
  constexpr int64_t kRows = 4, kCategories = 1001, kSamples = 5;
  for (const DType dtype : kFloats) {
    for (const bool replacement : {false, true}) {
      Array weights(dtype, kRows * kCategories, true);
      for (int64_t i = 0; i < weights.size; ++i) weights.set(i, random_below(3));
      weights.set(weights.size - 1, -1);
      std::vector<double> uniform(kRows * kSamples);
      for (double& u : uniform) u = random_below(1 << 20) * 0x1p-20;
      uniform[0] = 0, uniform[1] = 1 - 0x1p-53;
      const Array drawn(DType::int64, kRows * kSamples);
      call(Multinomial{dtype, kRows, kCategories, kSamples, replacement, weights.data(), uniform.data(),
                       static_cast<int64_t*>(drawn.data())});
      std::vector<double> left = weights.values();
      expect("multinomial", drawn, [&](int64_t i) {
        if (i / kSamples == kRows - 1) return Want{-1};
        double *row = &left[i / kSamples * kCategories],
               target = uniform[i] * std::accumulate(row, row + kCategories, 0.0);
        int place = 0;
        while (target >= row[place]) target -= row[place++];
        if (!replacement) row[place] = 0;
        return Want{double(place)};
      });
    }
  }
}
