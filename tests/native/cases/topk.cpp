#include <algorithm>
#include <numeric>

#include "harness.h"

namespace {

void check(const Array& x, AxisSplit shape, int64_t k, bool largest, bool sorted) {
  const auto [outer, n, inner] = shape;
  Array values(x.dtype, outer * k * inner), indices(DType::int64, values.size);
  call(TopK{x.dtype, shape, k, largest, sorted, x.data(), values.data(),
            static_cast<int64_t*>(indices.data())});
  bool right = true;
  for (int64_t row = 0; row < outer * inner; ++row) {
    const int64_t from = row / inner * n * inner + row % inner, to = row / inner * k * inner + row % inner;
    std::vector<std::pair<double, int>> ranked(n);
    for (int j = 0; j < n; ++j) {
      const double value = x[from + j * inner],
                   key = std::isnan(value) ? 1e301 : std::clamp(value, -1e300, 1e300);
      ranked[j] = {largest ? -key : key, j};
    }
    std::partial_sort(ranked.begin(), ranked.begin() + k, ranked.end());
    std::vector<int> got(k), want(k);
    for (int j = 0; j < k; ++j) got[j] = indices[to + j * inner], want[j] = ranked[j].second;
    for (int j = 0; j < k && right; ++j) {
      const double value = values[to + j * inner],
                   original = x[from + std::clamp<int>(got[j], 0, n - 1) * inner];
      right = value == original || (std::isnan(value) && std::isnan(original));
    }
    if (!sorted) std::sort(got.begin(), got.end()), std::sort(want.begin(), want.end());
    right &= got == want;
  }
  expect("topk", right);
}

}  // namespace

void test_topk() {
  for (const DType dtype : kNumbers) {
    for (const AxisSplit shape : {AxisSplit{1, 1, 1},
                                  {70, 3, 1},
                                  {35, 17, 1},
                                  {11, 100, 1},
                                  {3, 301, 1},
                                  {2, 1504, 1},
                                  {1, 33'001, 1},
                                  {2, 16'400, 1},
                                  {3, 21, 19},
                                  {2, 300, 3}}) {
      const Array x = Array::random(dtype, shape.outer * shape.n * shape.inner, true);
      check(x, shape, std::min<int64_t>(7, shape.n), true, true);
      check(x, shape, shape.n / 30 + 1, false, shape.n > 2000);
      if (shape.n < 2000) check(x, shape, shape.n, shape.n % 2, true);
      if (shape.n > 20'000) check(x, shape, 1100, true, true);
    }
  }
}
