#include "harness.h"

void test_sort() {
  for (const DType dtype : kFloats) {
    for (const int64_t n : {1, 16, 17, 64, 65, 1000, 3001}) {
      const bool descending = n % 2;
      Array x = Array::random(dtype, n, true, true), values(dtype, n), indices(DType::int64, n);
      // Rising and then falling defeats the pivots.
      for (int64_t i = 0; n > 3000 && i < n; ++i) x.set(i, std::min(i, n - i));
      call(Sort{dtype, 1, n, descending, x.data(), values.data(), static_cast<int64_t*>(indices.data())});
      const std::vector<double> all = x.values();
      std::vector<int64_t> order(n);
      std::iota(order.begin(), order.end(), 0);
      std::sort(order.begin(), order.end(), [&](int64_t i, int64_t j) {
        const double low = all[descending ? j : i], high = all[descending ? i : j];
        return low < high || (std::isnan(high) && !std::isnan(low));
      });
      expect("sort's indices", indices, [&](int64_t i) { return Want{double(order[i])}; });
      expect("sort's values", values, [&](int64_t i) { return Want{all[order[i]]}; });
    }
  }
}
